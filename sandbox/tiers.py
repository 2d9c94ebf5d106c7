"""`./dev test`: the three tiers of tests."""

import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from sandbox import tools
from sandbox.cache import ROOT, say
from sandbox.cluster.outside import obstacle, run_in_sandbox, set_up
from sandbox.controllers.needed import needed_by
from sandbox.local_stack import fetch_model
from sandbox.older_transformers import older_transformers

TIERS = ["unit", "engine", "cluster"]
# Unit tests run while the other tiers' tools compile. The engine tier's many short files come last,
# to fill the cores while the cluster tier's long ones end.
_STARTING_ORDER = ["unit", "cluster", "engine"]
_NOTHING_SELECTED = 5  # pytest's status
_MOST_JOBS = 6  # each takes about 2 GB of memory
# The idle threads of PyTorch, NumPy and Go would otherwise spin on cores that other workers need.
_SHARING_CORES = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1", "GOMAXPROCS": "1"}
_LESS_GARBAGE_COLLECTION = {"GOGC": "300"}  # The sandbox's servers are small, and soon end.


def run_tiers(
    chosen: list[str] | None, pytest_arguments: list[str], jobs: int | None = None
) -> int:
    """Run the chosen tiers. Paths among the arguments narrow that to the tests under them."""
    paths = [Path(word).resolve() for word in pytest_arguments if _is_path(word)]
    options = [word for word in pytest_arguments if not _is_path(word)]
    if jobs is None:  # one more than the cores, since a worker often waits
        jobs = 1 if pytest_arguments else min((os.cpu_count() or 1) + 1, _MOST_JOBS)
    os.chdir(ROOT)
    verdicts: dict[str, str] = {}
    with _Relay() as relay:
        for tier in [tier for tier in _STARTING_ORDER if tier in (chosen or TIERS)]:
            folder = ROOT / "tests" / tier
            targets = [p for p in paths if p.is_relative_to(folder)] if paths else [folder]
            if not targets:
                continue
            with patch.dict(os.environ):  # so that no tier finds another's tools on PATH
                if tier != "unit" and (reason := obstacle(node=tier == "cluster")):
                    verdicts[tier] = _not_run(reason)
                    continue
                command = [sys.executable, "-m", "pytest", *map(str, targets), *options]
                files = _test_files(targets)
                _set_up(tier, files)
                if jobs == 1:
                    verdicts[tier] = _run_alone(tier, command)
                else:
                    relay.start(tier, [*command, *_xdist_options(tier, min(jobs, len(files) or 1))])
        verdicts |= {tier: verdict.result() for tier, verdict in relay.verdicts.items()}
    for tier in sorted(verdicts, key=TIERS.index):
        say(f"{tier} tier: {verdicts[tier]}")
    failed = any(verdict.startswith("failed") for verdict in verdicts.values())
    return int(failed or all(verdict == "no tests selected" for verdict in verdicts.values()))


def _is_path(word: str) -> bool:
    return "tests/" in word and not word.startswith("-")


def _test_files(targets: list[Path]) -> set[Path]:
    paths = [Path(str(target).partition("::")[0]) for target in targets]
    return {file for p in paths for file in (p.rglob("test_*.py") if p.is_dir() else [p])}


def _set_up(tier: str, files: set[Path]) -> None:
    if tier == "unit":
        tools.use("actionlint")
        older_transformers()
    if tier == "engine":
        tools.use("opentofu")
    if tier == "cluster":
        os.environ["TUNEUP_SANDBOX_MODEL"] = str(fetch_model())
    if tier != "unit":
        set_up(node=tier == "cluster", controllers=needed_by(files))


def _run_alone(tier: str, command: list[str]) -> str:
    say(f"==> The {tier} tier")
    began = time.monotonic()
    if tier == "unit":
        return _verdict(subprocess.call(command), began)
    return _verdict(run_in_sandbox(command, node=tier == "cluster"), began)


def _xdist_options(tier: str, workers: int) -> list[str]:
    """Whole files go to each worker, whose Python starts in a sandbox if the tier needs one."""
    python = [sys.executable]
    if tier != "unit":
        node = ["--node"] if tier == "cluster" else []
        python = [sys.executable, "-m", "sandbox.cluster.outside", *node, "--", *python]
    return [
        f"--tx={workers}*popen//python={shlex.join(python)}",
        "--dist=loadfile",
        "--no-loadscope-reorder",
        "--max-worker-restart=0",  # a new worker would be given the test that crashed, for ever
        "-psandbox.xdist_plugin",
    ]


class _Relay(ExitStack):
    """Starts each tier's pytest as soon as the one before it has a worker with nothing to do."""

    def __init__(self) -> None:
        super().__init__()
        self.verdicts: dict[str, Future[str]] = {}
        self._waiters = self.enter_context(ThreadPoolExecutor())
        self._busy: int | None = None
        before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        self.callback(signal.signal, signal.SIGTERM, before)

    def start(self, tier: str, command: list[str]) -> None:
        if self._busy is not None:
            os.read(self._busy, 1)  # returns when the plugin closes its end, or its pytest exits
        say(f"==> Starting the {tier} tier")
        self._busy, plugins_end = os.pipe()
        self.callback(os.close, self._busy)
        pytest = subprocess.Popen(
            [*command, f"--busy-fd={plugins_end}"],
            env=_SHARING_CORES | _LESS_GARBAGE_COLLECTION | os.environ,
            pass_fds=[plugins_end],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        os.close(plugins_end)
        self.callback(_end_with_its_workers, psutil.Process(pytest.pid))
        self.verdicts[tier] = self._waiters.submit(_report, tier, pytest)


def _report(tier: str, pytest: subprocess.Popen[bytes]) -> str:
    """Print pytest's output in one piece when it ends, since two tiers can run at once."""
    began = time.monotonic()
    output = pytest.communicate()[0].decode(errors="replace")
    say(f"\n==> The {tier} tier ended with status {pytest.returncode}\n{output}")
    return _verdict(pytest.returncode, began)


def _end_with_its_workers(pytest: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        workers = pytest.children()
        pytest.terminate()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.terminate()
        psutil.wait_procs(workers, timeout=60)


def _not_run(reason: str) -> str:
    in_ci = os.environ.get("CI", "").lower() not in ("", "false", "0")
    return f"failed, because CI may skip nothing and {reason}" if in_ci else f"skipped: {reason}"


def _verdict(status: int, began: float) -> str:
    if status == _NOTHING_SELECTED:
        return "no tests selected"
    return f"{'failed' if status else 'passed'} in {time.monotonic() - began:.0f} s"
