"""A second sandbox, started inside this one, where nothing else can disturb the counts."""

import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from sandbox.cluster.outside import RUNNING
from tests.support.project import eventually, needs_sandbox

pytestmark = needs_sandbox
START = """
import sys
from sandbox.cluster.outside import run_in_sandbox
sys.exit(run_in_sandbox(["sh", "-c", sys.argv[1]], node=False))
"""


def traces():
    mounts = Path("/proc/self/mounts").read_text().splitlines()
    return {m for m in mounts if "/running/" in m and "kubelet" not in m and "containerd" not in m}


def start(script):
    command = [sys.executable, "-c", START, script]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_killing_the_caller_ends_every_process_and_the_next_start_removes_the_files():
    mounts = traces()
    with start('echo "$TUNEUP_SANDBOX"; sleep 999') as caller:
        folder = Path(caller.stdout.readline().strip())
        started = psutil.Process(caller.pid).children(recursive=True)
        assert "kube-apiserver" in [process.name() for process in started]
        caller.kill()
    eventually(lambda: not any(process.is_running() for process in started))
    assert traces() == mounts
    assert folder.parent == RUNNING

    script = 'echo "$TUNEUP_SANDBOX"; ls -Ad /dev/shm {} | xargs; cat /proc/net/route; exit 7'
    with (
        tempfile.NamedTemporaryFile(dir="/dev/shm") as ours,
        start(script.format(ours.name)) as caller,
    ):
        second, in_memory, _, *routes = caller.stdout.read().splitlines()
    assert in_memory == "/dev/shm"  # two sandboxes share no file there
    assert caller.returncode == 7
    assert [route.split()[0] for route in routes] == ["pods"]  # there is no way out
    assert not folder.exists()
    assert not Path(second).exists()
