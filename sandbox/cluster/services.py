"""Start the sandbox's servers and wait for them."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

START_SECONDS = 180


class ServiceError(Exception):
    pass


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise ServiceError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout.strip()


def mount(*arguments: str | Path) -> None:
    run("mount", "--no-mtab", *arguments)


class Services:
    """The servers of one sandbox. Each logs to `logs/NAME.log` in its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        (folder / "logs").mkdir(exist_ok=True)

    def write(self, name: str, content: object) -> Path:
        """Write a settings file. JSON serves wherever YAML is wanted."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def start(self, name: str, *arguments: str | Path, through: Sequence[str | Path] = ()) -> None:
        with self._log(name).open("ab") as log:
            self._running[name] = subprocess.Popen(
                [*through, name, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def wait_for(self, name: str, ready: Callable[[], object]) -> None:
        """Wait until `ready` returns something true, without an error."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            for other, process in self._running.items():
                if process.poll() is not None:
                    raise self._failure(other, f"exited with status {process.returncode}")
            try:
                if ready():
                    return
            except (OSError, ServiceError):
                pass
            time.sleep(0.3)
        raise self._failure(name, f"was not ready after {START_SECONDS} s")

    def _failure(self, name: str, what: str) -> ServiceError:
        tail = "\n".join(self._log(name).read_text(errors="replace").splitlines()[-20:])
        return ServiceError(f"The sandbox's {name} {what}. Its log ends:\n{tail}")

    def _log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"
