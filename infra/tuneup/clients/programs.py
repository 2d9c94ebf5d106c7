"""Run a program on this machine, such as the Pulumi CLI, and read what it prints."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class ProgramFailed(Exception):
    """Its text is what the program said, or why it did not run."""

    @property
    def in_one_line(self) -> str:
        return " ".join(str(self).removeprefix("error:").split()).rstrip(".")


def run(
    *command: str,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    seconds: float | None = None,
    given: str = "",
) -> subprocess.CompletedProcess[str]:
    """Raises ProgramFailed if it does not start, or end within `seconds`. `given` is its input."""
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env=environment,
            input=given,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except FileNotFoundError:
        raise ProgramFailed(f"{command[0]} is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise ProgramFailed(f"`{' '.join(command[:3])}` did not end") from None
    except OSError as error:
        raise ProgramFailed(error) from None


def output_of(*command: str, **options: Any) -> str:
    """What a program printed, if it succeeded. The options are those of `run`."""
    done = run(*command, **options)
    if done.returncode:
        raise ProgramFailed(done.stderr.strip() or f"{command[0]} exited with {done.returncode}")
    return done.stdout
