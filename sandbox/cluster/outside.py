"""Start a sandbox around a command, and leave nothing behind.

Each pytest-xdist worker starts as `python -m sandbox.cluster.outside [--node] -- COMMAND`. xdist
talks to it over standard input and output, so nothing else in a sandbox may read or write those.
"""

import argparse
import fcntl
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sandbox import tools
from sandbox.cache import CACHE, ROOT
from sandbox.cluster import base_image
from sandbox.controllers import files

RUNNING = CACHE / "running"
NAMESPACES = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def obstacle(*, node: bool) -> str | None:
    """Say why the sandbox cannot run here, if it cannot. Only a node needs real root."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the sandbox needs Linux on x86-64"
    if node and os.geteuid() != 0:
        return "the sandbox's node needs root"
    tools.use("util-linux")
    tried = subprocess.run([*_unshare(), "true"], capture_output=True, text=True)
    if tried.returncode != 0:
        return f"this system does not let the sandbox make namespaces ({tried.stderr.strip()})"
    return None


def set_up(*, node: bool, controllers: Sequence[str] = ()) -> None:
    """Install what a sandbox needs, and put it on PATH."""
    tools.use("pulumi", "kubernetes", "fake-gcs-server", "registry", "pulumi-resource-kubernetes")
    if node:
        tools.use("node", "containerd")
        base_image.root_filesystem()
    files.prepare(*controllers)


def run_in_sandbox(command: Sequence[str], *, node: bool, controllers: Sequence[str] = ()) -> int:
    """Run `command` beside a fresh cluster. Without a node, pods are admitted but never start."""
    set_up(node=node, controllers=controllers)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    options = [f"--controller={name}" for name in controllers]
    if node:
        options += ["--base", str(base_image.root_filesystem())]
    with _own_folder() as folder, Path("/proc/self/ns/net").open() as network:
        inside = [sys.executable, "-m", "sandbox.cluster.inside", str(folder), *options, "--"]
        # --pdeathsig ends the sandbox even when this process is killed outright.
        sandbox = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *_unshare(), *inside, *command],
            env={
                **os.environ,
                "PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', '')}",
                "TUNEUP_SANDBOX_MACHINE_NETWORK": str(network.fileno()),
            },
            pass_fds=[network.fileno()],  # for image builds: see shims/buildah
        )
        try:
            return sandbox.wait()
        finally:
            sandbox.kill()
            sandbox.wait()


@contextmanager
def _own_folder() -> Iterator[Path]:
    RUNNING.mkdir(exist_ok=True)
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(dir=RUNNING))
    with (folder / "unlocked").open("w") as in_use:
        fcntl.flock(in_use, fcntl.LOCK_EX)
        # Named only once locked, or a sandbox starting beside this one would remove the folder.
        (folder / "unlocked").rename(folder / "in-use")
        try:
            yield folder
        finally:
            _remove(folder)


def _unshare() -> list[str]:
    return ["unshare", *NAMESPACES, *([] if os.geteuid() == 0 else ["--map-root-user"])]


def _remove_abandoned() -> None:
    for marker in RUNNING.glob("*/in-use"):
        with suppress(BlockingIOError, FileNotFoundError), marker.open() as in_use:
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(marker.parent)


def _remove(folder: Path) -> None:
    """Remove a sandbox's files, and its containers' control groups, which no namespace holds."""
    containers = [path.name for path in folder.glob("containerd/io.containerd.grpc.v1.cri/*/*")]
    hierarchies = [Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").iterdir()]
    groups = [root / "k8s.io" / name for root in hierarchies for name in containers]
    for _ in range(50):  # the kernel needs a moment to end the processes
        shutil.rmtree(folder, ignore_errors=True)
        for group in groups:
            with suppress(OSError):
                group.rmdir()
        if not any(path.exists() for path in [folder, *groups]):
            break
        time.sleep(0.2)
    for parent in {group.parent for group in groups}:
        with suppress(OSError):  # another sandbox may still use it
            parent.rmdir()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--node", action="store_true")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    # On Ctrl-C, `./dev test` ends this process. A second signal would cut the clean-up short.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(run_in_sandbox(arguments.command, node=arguments.node))
