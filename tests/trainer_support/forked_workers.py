"""Give a launcher's torchrun forks for workers, where it would start interpreters.

A new interpreter spends seconds on imports, and a fork none. A process that has threads cannot
be forked safely, so the forks are made before the launcher runs, and wait to be called.
"""

import multiprocessing
import os
import subprocess
from pathlib import Path

import psutil


def fork_workers(count, run_trainer):
    """Call it in the launcher. A worker calls `run_trainer(arguments, environment)`."""
    from torch.distributed.elastic.multiprocessing.subprocess_handler import SubprocessHandler

    waiting = [_Worker(run_trainer) for _ in range(count)]
    children = psutil.Process.children

    def start(_handler, command, environment):
        return waiting.pop(0).start(command[command.index("tuneup_trainer") + 1 :], environment)

    def started_children(process):
        """The launcher stops its children, and must not take a waiting fork for a worker."""
        return [each for each in children(process) if each.pid not in {w.pid for w in waiting}]

    SubprocessHandler._popen = start
    psutil.Process.children = started_children


def worker_of(launcher, rank):
    """The forked worker that has this rank."""
    workers = psutil.Process(launcher.pid).children()
    return next(worker for worker in workers if worker.name() == f"rank-{rank}")


class _Worker:
    """As much of `subprocess.Popen` as torchrun uses."""

    def __init__(self, run_trainer):
        orders, self._orders = multiprocessing.Pipe(duplex=False)

        def wait_and_run():
            os.setsid()
            self._orders.close()
            try:
                arguments, environment = orders.recv()
            except EOFError:  # The launcher ended without calling this worker.
                return
            Path("/proc/self/comm").write_text(f"rank-{environment['RANK']}")
            run_trainer(arguments, environment)

        self._process = multiprocessing.get_context("fork").Process(target=wait_and_run)
        self._process.start()
        self.pid = self._process.pid

    def start(self, arguments, environment):
        self._orders.send((arguments, environment))
        return self

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("tuneup_trainer", timeout)
        return self.poll()
