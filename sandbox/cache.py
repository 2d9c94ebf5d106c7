"""Folders in the user's cache, keyed by their pins, so that a second clone starts warm."""

import fcntl
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tuneup"


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def step(title: str) -> Iterator[None]:
    say(f"==> {title}")
    started = time.monotonic()
    yield
    say(f"    done in {time.monotonic() - started:.0f} s")


def folder_for(name: str, pins: Iterable[str]) -> Path:
    key = hashlib.sha256("\0".join(pins).encode()).hexdigest()[:12]
    return CACHE / f"{name}-{key}"


def is_finished(folder: Path) -> bool:
    return (folder / ".finished").exists()


@contextmanager
def one_at_a_time(name: str) -> Iterator[None]:
    """Wait for any other `./dev` that is setting up the same thing."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, pins: Iterable[str], make: Callable[[Path], None]) -> Path:
    """Return the folder that `make` fills, making it unless a finished one exists.

    It is made in place, because environments cannot be moved. A marker written last tells a
    finished folder from one whose set-up was interrupted.
    """
    folder = folder_for(name, pins)
    if is_finished(folder):
        return folder
    with one_at_a_time(name):
        if not is_finished(folder):
            with step(f"Setting up {name}"):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
            (folder / ".finished").touch()
    return folder
