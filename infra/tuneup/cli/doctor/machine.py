"""The programs that deploying runs on this machine."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuneup.cli.doctor.diagnosis import Diagnosis
from tuneup.clients.programs import ProgramFailed, output_of
from tuneup.clients.pulumi_cli import ask
from tuneup.config.stack import ImageSettings
from tuneup.image.builders import find_builder
from tuneup.image.errors import ImageError

OLDEST_PULUMI = (3, 125)
_INSTALL_PULUMI = "Install a current one: https://www.pulumi.com/docs/install/"
_AUTH_PLUGIN = "gke-gcloud-auth-plugin"
_LONGEST_SECONDS = 30


def pulumi_cli(stack: str | None, folder: Path | None) -> Iterator[Diagnosis]:
    try:
        version = output_of("pulumi", "version", seconds=_LONGEST_SECONDS).strip()
    except ProgramFailed as error:
        problem = f"does not run ({_brief(error)})" if shutil.which("pulumi") else "is not on PATH"
        yield Diagnosis("pulumi", "failed", f"The Pulumi CLI {problem}.", _INSTALL_PULUMI)
        return
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_PULUMI:
        problem = f"Pulumi {version} is older than {'.'.join(map(str, OLDEST_PULUMI))}."
        yield Diagnosis("pulumi", "failed", problem, _INSTALL_PULUMI)
        return
    yield Diagnosis("pulumi", "ok", version)
    yield _state(stack, folder)


def _state(stack: str | None, folder: Path | None) -> Diagnosis:
    def read(*words: str) -> Any:
        return json.loads(ask(*words, "--json", folder=folder, seconds=_LONGEST_SECONDS))

    try:
        backend = read("whoami")["url"]
        known = [each["name"] for each in read("stack", "ls")] if stack else []
    except (ProgramFailed, ValueError, KeyError) as error:
        fix = "Run `pulumi login`, or `pulumi login --local` to keep state on this machine."
        problem = f"Pulumi cannot read its state ({_brief(error)})."
        return Diagnosis("state", "failed", problem, fix)
    if stack and stack.rpartition("/")[2] not in [name.rpartition("/")[2] for name in known]:
        fix = f"Run `pulumi stack init {stack}`, or log in to the backend that has it."
        return Diagnosis("state", "warning", f"{backend} has no stack {stack} yet.", fix)
    return Diagnosis("state", "ok", backend)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def auth_plugin() -> Diagnosis:
    if not shutil.which(_AUTH_PLUGIN):
        fix = f"Run `gcloud components install {_AUTH_PLUGIN}`."
        return Diagnosis("auth plugin", "failed", f"{_AUTH_PLUGIN} is not on PATH.", fix)
    try:
        output_of(_AUTH_PLUGIN, seconds=_LONGEST_SECONDS)  # which prints a token
    except ProgramFailed as error:
        problem = f"{_AUTH_PLUGIN} gives no token ({_brief(error)})."
        return Diagnosis("auth plugin", "failed", problem, "Run `gcloud auth login`.")
    return Diagnosis("auth plugin", "ok", f"{_AUTH_PLUGIN} gives a token.")


def builder(settings: ImageSettings) -> Diagnosis:
    if settings.prebuilt or settings.on_cloud_build:
        reason = "the image is prebuilt" if settings.prebuilt else "Cloud Build builds the image"
        return Diagnosis("builder", "ok", f"None is needed here: {reason}.")
    try:
        return Diagnosis("builder", "ok", find_builder(settings.builder))
    except ImageError as error:
        return Diagnosis("builder", "failed", f"{error.problem}.", error.remedy)
