"""Runs on this machine: where their outputs go, and how the trainer is started."""

import importlib.metadata
import importlib.util
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tuneup_trainer.spec import BadInput

OUTPUTS = Path("outputs")
LOCAL_VERSION = "local copy of "
"""The start of the `version` of a run that `tuneup train` made. The deployed run's id follows."""


def local_folder(given: str) -> Path:
    if "://" in given or given.startswith("gs:"):
        raise BadInput.of("--out", given, "is not on this machine", "name a folder")
    folder = Path(given).expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise BadInput.of("--out", given, "is a file", "name a folder")
    return folder


def require_libraries(recipe: Mapping[str, Any]) -> None:
    """Raise BadInput unless the recipe's libraries are here. Deploying installs no torch."""
    quantized = recipe.get("train", {}).get("quantize")
    needed = ["torch", "peft", *(["bitsandbytes"] if quantized else [])]
    missing = [name for name in needed if importlib.util.find_spec(name) is None]
    if not missing:
        return
    # Spelled out, because `tuneup[train]` could fetch someone else's tuneup from the index.
    declared = (each.partition(";") for each in importlib.metadata.requires("tuneup") or [])
    extra = [name.strip() for name, _, marker in declared if re.search(r"\btrain\b", marker)]
    install = [sys.executable, "-m", "pip", "install"]
    if importlib.util.find_spec("pip") is None:  # as in an environment that uv made
        install = ["uv", "pip", "install", "--python", sys.executable]
    problem = f"This needs {' and '.join(missing)}, which deploying does without"
    remedy = f"add tuneup's `train` extra with `{shlex.join([*install, *(extra or missing)])}`"
    raise BadInput.of("", None, problem, remedy)


def call_trainer(
    arguments: Sequence[str],
    emulator: str | None,
    *,
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> int:
    """Returns its exit code, as a shell would give it."""
    environment = {**os.environ, **(variables or {})}
    if emulator:
        environment["STORAGE_EMULATOR_HOST"] = emulator
    command = [sys.executable, "-P", "-m", "tuneup_trainer", *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment) as trainer, ExitStack() as after:
        # It saves its last step when it is told to stop, so wait for it.
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier = signal.signal(number, lambda *_: trainer.terminate())
            after.callback(signal.signal, number, earlier)
        code = trainer.wait()
    return code if code >= 0 else 128 - code
