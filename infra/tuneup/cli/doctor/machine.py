"""The programs that deploying runs on this machine."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tuneup.cli.doctor.diagnosis import Diagnosis
from tuneup.config.stack import Image
from tuneup.image.builders import find_builder
from tuneup.image.errors import ImageError

OLDEST_PULUMI = (3, 125)
_INSTALL_PULUMI = "Install a current one: https://www.pulumi.com/docs/install/"
_AUTH_PLUGIN = "gke-gcloud-auth-plugin"
_LONGEST_SECONDS = 30


class _Failed(Exception):
    """Has a program's last words."""


def _output(*command: str, folder: Path | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_LONGEST_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Failed(error) from None
    if done.returncode != 0:
        raise _Failed(" ".join(done.stderr.split())[:300] or f"it exited with {done.returncode}")
    return done.stdout


def pulumi_cli(stack: str | None, folder: Path | None) -> Iterator[Diagnosis]:
    try:
        version = _output("pulumi", "version").strip()
    except _Failed as error:
        problem = f"does not run ({error})" if shutil.which("pulumi") else "is not on PATH"
        yield Diagnosis("pulumi", "failed", f"The Pulumi CLI {problem}.", _INSTALL_PULUMI)
        return
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_PULUMI:
        problem = f"Pulumi {version} is older than {'.'.join(map(str, OLDEST_PULUMI))}."
        yield Diagnosis("pulumi", "failed", problem, _INSTALL_PULUMI)
        return
    yield Diagnosis("pulumi", "ok", version)
    yield _state(stack, folder)


def _state(stack: str | None, folder: Path | None) -> Diagnosis:
    def ask(*words: str) -> str:
        return _output("pulumi", *words, "--json", "--non-interactive", folder=folder)

    try:
        backend = json.loads(ask("whoami"))["url"]
        known = [each["name"] for each in json.loads(ask("stack", "ls"))] if stack else []
    except (_Failed, ValueError, KeyError) as error:
        fix = "Run `pulumi login`, or `pulumi login --local` to keep state on this machine."
        return Diagnosis("state", "failed", f"Pulumi cannot read its state ({error}).", fix)
    if stack and stack.rpartition("/")[2] not in [name.rpartition("/")[2] for name in known]:
        fix = f"Run `pulumi stack init {stack}`, or log in to the backend that has it."
        return Diagnosis("state", "warning", f"{backend} has no stack {stack} yet.", fix)
    return Diagnosis("state", "ok", backend)


def auth_plugin() -> Diagnosis:
    if not shutil.which(_AUTH_PLUGIN):
        fix = f"Run `gcloud components install {_AUTH_PLUGIN}`."
        return Diagnosis("auth plugin", "failed", f"{_AUTH_PLUGIN} is not on PATH.", fix)
    try:
        _output(_AUTH_PLUGIN)  # which prints a token
    except _Failed as error:
        problem = f"{_AUTH_PLUGIN} gives no token ({error})."
        return Diagnosis("auth plugin", "failed", problem, "Run `gcloud auth login`.")
    return Diagnosis("auth plugin", "ok", f"{_AUTH_PLUGIN} gives a token.")


def builder(settings: Image) -> Diagnosis:
    if settings.prebuilt or settings.on_cloud_build:
        reason = "the image is prebuilt" if settings.prebuilt else "Cloud Build builds the image"
        return Diagnosis("builder", "ok", f"None is needed here: {reason}.")
    try:
        return Diagnosis("builder", "ok", find_builder(settings.builder))
    except ImageError as error:
        problem, _, fix = str(error).partition(". ")
        return Diagnosis("builder", "failed", f"{problem}.", fix)
