"""The trainer as a real process, forked from a server that has imported torch once."""

import multiprocessing
import os
import resource
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.trainer_support.forked_workers import fork_workers

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.trainer_support.preloaded"])
TIMEOUT = 180
"""Only there so that a hang ends. No test measures time."""


def wait_until(condition, *, while_alive=None):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        assert while_alive is None or while_alive.alive or condition(), while_alive.log
        time.sleep(0.005)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _become_the_trainer(arguments, environment, log, prepare, forked_workers):
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    if forked_workers:
        fork_workers(forked_workers, _run_trainer)
    _run_trainer(arguments, environment, prepare)


def _run_trainer(arguments, environment, prepare=None):
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    if prepare:
        prepare()
    sys.argv = ["tuneup_trainer", *arguments]
    runpy.run_module("tuneup_trainer", run_name="__main__")


class Trainer:
    """`fresh` starts a new interpreter instead of forking. `prepare` runs first in a fork.

    `forked_workers` is how many processes its torchrun will start, to have those forked too.
    """

    def __init__(
        self, run, *, fresh=False, prepare=None, arguments=None, forked_workers=0, **variables
    ):
        number = len(list(run.file.parent.glob("trainer-*")))
        self.scratch = run.file.parent / f"trainer-{number}"
        self.scratch.mkdir()
        self._log = run.file.parent / f"log-{number}"
        self._log.touch()
        environment = os.environ | {"OMP_NUM_THREADS": "1", "TMPDIR": str(self.scratch)}
        environment.pop("KUBERNETES_SERVICE_HOST", None)
        environment |= {name: str(value) for name, value in variables.items()}
        arguments = ["train", str(run.file)] if arguments is None else arguments
        if fresh:
            with self._log.open("ab") as log:
                command = [sys.executable, "-m", "tuneup_trainer", *arguments]
                child = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            self._code = child.poll
        else:
            child = _FORKS.Process(
                target=_become_the_trainer,
                args=(arguments, environment, self._log, prepare, forked_workers),
            )
            child.start()
            self._code = lambda: child.exitcode
        self.pid = child.pid

    @property
    def alive(self):
        return self._code() is None

    @property
    def log(self):
        return self._log.read_text()

    def wait(self):
        wait_until(lambda: not self.alive)
        return self._code()

    def finish(self):
        assert self.wait() == 0, self.log
        return self

    def send(self, number=signal.SIGKILL):
        if self.alive:
            os.kill(self.pid, number)
        return self


def limit_file_size(size):
    """Makes larger writes fail, as a full disk does, without needing a small disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def write_errors_to(terminal):
    os.dup2(os.open(terminal, os.O_WRONLY | os.O_NOCTTY), 2)


def stall_in_step(step, marker: Path):
    """Spend for ever in native code, where Python runs no signal handler, in a backward pass."""
    import ctypes

    from tuneup_trainer.training.parallel import ParallelModel

    accumulate, calls = ParallelModel.accumulate, []

    def stall(gradient):
        if os.environ.get("RANK", "0") == "0":
            marker.touch()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
        ctypes.CDLL(None).pause()

    def stalling(model, *arguments):
        calls.append(None)
        if len(calls) == step:
            first = next(p for p in model.objective.parameters() if p.requires_grad)
            first.register_post_accumulate_grad_hook(stall)
        return accumulate(model, *arguments)

    ParallelModel.accumulate = stalling


def run_out_of_memory_in_step(step, rank):
    """A stand-in for one full GPU among several."""
    import torch

    from tuneup_trainer.training.parallel import ParallelModel

    accumulate, calls = ParallelModel.accumulate, []

    def failing(model, *arguments):
        calls.append(None)
        if len(calls) == step and model.ranks.rank == rank:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return accumulate(model, *arguments)

    ParallelModel.accumulate = failing


def break_the_fast_path():
    from tuneup_trainer.fast import elementwise

    elementwise._gated = None
