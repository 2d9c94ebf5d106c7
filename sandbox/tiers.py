"""`./dev test`: the three tiers of tests."""

import os
import subprocess
import sys
import time
from pathlib import Path

from sandbox import tools
from sandbox.cache import ROOT, say
from sandbox.cluster.outside import obstacle, run_in_sandbox
from sandbox.local_stack import fetch_model

TIERS = ["unit", "engine", "cluster"]
_NOTHING_SELECTED = 5  # pytest's status


def run_tiers(chosen: list[str] | None, pytest_arguments: list[str]) -> int:
    """Paths among the arguments choose tests, and so tiers, themselves."""
    paths = [Path(word).resolve() for word in pytest_arguments if _is_path(word)]
    options = [word for word in pytest_arguments if not _is_path(word)]
    os.chdir(ROOT)
    verdicts = {}
    for tier in chosen or TIERS:
        folder = ROOT / "tests" / tier
        if targets := [p for p in paths if p.is_relative_to(folder)] if paths else [folder]:
            verdicts[tier] = _run(
                tier, [sys.executable, "-m", "pytest", *map(str, targets), *options]
            )
    for tier, verdict in verdicts.items():
        say(f"{tier} tier: {verdict}")
    failed = any(verdict.startswith("failed") for verdict in verdicts.values())
    return int(failed or all(verdict == "no tests selected" for verdict in verdicts.values()))


def _is_path(word: str) -> bool:
    return "tests/" in word and not word.startswith("-")


def _run(tier: str, command: list[str]) -> str:
    say(f"==> The {tier} tier")
    started = time.monotonic()
    if tier == "unit":
        status = subprocess.call(command)
    elif reason := obstacle(node=tier == "cluster"):
        in_ci = os.environ.get("CI", "").lower() not in ("", "false", "0")
        return (
            f"failed, because CI may skip nothing and {reason}" if in_ci else f"skipped: {reason}"
        )
    else:
        if tier == "engine":
            tools.use("opentofu")
        else:
            os.environ["TUNEUP_SANDBOX_MODEL"] = str(fetch_model())
        status = run_in_sandbox(command, node=tier == "cluster")
    if status == _NOTHING_SELECTED:
        return "no tests selected"
    return f"{'failed' if status else 'passed'} in {time.monotonic() - started:.0f} s"
