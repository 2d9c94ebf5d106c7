"""Keep a trainer from taking a core, or from finishing, while a test does something else."""

import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.project import items, uid

_paced = set()


def running_pod(scene):
    pods = items("pods", scene.namespace, "--field-selector=status.phase=Running")
    return next((pod for pod in pods if "deletionTimestamp" not in pod["metadata"]), None)


def process_of(pod):
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    task = Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io", container)
    return psutil.Process(int((task / "init.pid").read_text()))


def slow_down(pod):
    """Let a running pod's trainer work a fifth of the time, until the pod is told to end."""
    first = process_of(pod)
    trainer, *_ = first.children() or [first]  # in a group, the first process is only a launcher
    if uid(pod) not in _paced:
        _paced.add(uid(pod))
        threading.Thread(target=_pace, args=[pod, trainer], daemon=True).start()


def _pace(pod, trainer):
    with suppress(psutil.NoSuchProcess):
        while _stays(pod):
            time.sleep(0.05)
            trainer.suspend()
            time.sleep(0.2)
            trainer.resume()


def _stays(pod):
    pods = items("pods", pod["metadata"]["namespace"])
    return any(uid(x) == uid(pod) and "deletionTimestamp" not in x["metadata"] for x in pods)
