"""The trainer as a real process, forked from a server that has imported torch once."""

import functools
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
from contextlib import suppress
from pathlib import Path

from tests.trainer_support.forked_workers import fork_workers

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.trainer_support.preloaded"])
TIMEOUT = 180
"""Only there so that a hang ends. No test measures time."""


def wait_until(condition, *, while_alive=None):
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < TIMEOUT, "gave up waiting"
        assert while_alive is None or while_alive.alive or condition(), while_alive.log
        time.sleep(min(0.005 + waited / 20, 0.05))  # Asking takes a core from what is awaited.
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _become(module, arguments, environment, log, prepare, forked_workers):
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    if forked_workers:
        fork_workers(forked_workers, functools.partial(_run, module))
    _run(module, arguments, environment, prepare)


def _run(module, arguments, environment, prepare=None):
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    if prepare:
        prepare()
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


class Program:
    """`python -m module`, with its output in the file `log`.

    `fresh` starts a new interpreter instead of forking. `prepare` runs first in a fork.
    `forked_workers` is how many processes its torchrun will start, to have those forked too.
    """

    def __init__(
        self, module, arguments, log, *, fresh=False, prepare=None, forked_workers=0, **variables
    ):
        self._log = log
        log.touch()
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        environment.pop("KUBERNETES_SERVICE_HOST", None)
        environment |= {name: str(value) for name, value in variables.items()}
        if fresh:
            with log.open("ab") as output:
                command = [sys.executable, "-m", module, *arguments]
                child = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
            self._code, self._join = child.poll, child.wait
        else:
            child = _FORKS.Process(
                target=_become, args=(module, arguments, environment, log, prepare, forked_workers)
            )
            child.start()
            self._code, self._join = lambda: child.exitcode, child.join
        self.pid = child.pid

    @property
    def alive(self):
        return self._code() is None

    @property
    def log(self):
        return self._log.read_text()

    def wait(self):
        with suppress(subprocess.TimeoutExpired):
            self._join(TIMEOUT)
        assert not self.alive, f"gave up waiting\n{self.log}"
        return self._code()

    def finish(self):
        assert self.wait() == 0, self.log
        return self

    def send(self, number=signal.SIGKILL):
        if self.alive:
            os.kill(self.pid, number)
        return self


class Trainer(Program):
    def __init__(self, run, *, arguments=None, **options):
        number = len(list(run.file.parent.glob("trainer-*")))
        self.scratch = run.file.parent / f"trainer-{number}"
        self.scratch.mkdir()
        arguments = ["train", str(run.file)] if arguments is None else arguments
        log = run.file.parent / f"log-{number}"
        super().__init__("tuneup_trainer", arguments, log, TMPDIR=self.scratch, **options)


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


def break_the_ending(marker: Path):
    """Stall in the first step, and fail in the report that a signal leads to."""
    from tuneup_trainer.runtime.start import Start

    Start.report = None
    stall_in_step(1, marker)


def break_the_fast_path():
    from tuneup_trainer.fast import elementwise

    elementwise._gated = None


def break_the_fast_backward():
    from tuneup_trainer.fast import elementwise

    elementwise._gated_backward = None
