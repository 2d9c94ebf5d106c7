"""Run this node's processes under torchrun, and recover their exit codes, which it hides."""

import logging
import os
import signal
from collections.abc import Sequence
from concurrent import futures
from contextlib import suppress
from pathlib import Path

import psutil
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from tuneup_trainer.runtime.endings import INTERRUPTED, failure_of, most_telling
from tuneup_trainer.runtime.machine import threads_per_process
from tuneup_trainer.runtime.meeting import Meeting, choose_interface
from tuneup_trainer.runtime.placement import NodePlacement
from tuneup_trainer.runtime.process import SHARED_SCRATCH, ending_file
from tuneup_trainer.spec import RunFailure
from tuneup_trainer.storage.threads import in_background


class Workers:
    """Starts torchrun on a thread, since it can block for minutes on a node that has gone."""

    def __init__(
        self,
        placement: NodePlacement,
        meeting: Meeting | None,
        arguments: Sequence[str],
        scratch: Path,
    ) -> None:
        options = [f"--nnodes={placement.nodes}", f"--nproc-per-node={placement.processes}"]
        if meeting:
            options += [f"--node-rank={placement.node_rank}"]
            options += [f"--rdzv-endpoint={meeting.rendezvous}"]
            choose_interface(meeting.own_address)
        else:
            options += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
            options += ["--local-addr=127.0.0.1"]
        options += [f"--log-dir={scratch / 'torchrun'}", "--module", "tuneup_trainer"]
        parsed = torchrun.parse_args(options)
        parsed.training_script_args = list(arguments)
        self._files = [ending_file(scratch, rank) for rank in range(placement.processes)]
        os.environ[SHARED_SCRATCH] = str(scratch)
        os.environ["OMP_NUM_THREADS"] = str(threads_per_process(placement.processes))
        logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
        self._torchrun = in_background(lambda: torchrun.run(parsed))

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds`, and return whether the workers have ended."""
        futures.wait([self._torchrun], seconds)
        if any(file.exists() for file in self._files):
            _wake_children()
        return self._torchrun.done()

    def stop(self) -> None:
        """Send each worker SIGTERM and wait. Each saves what it can, and has its own deadline."""
        asked: set[psutil.Process] = set()
        while running := set(psutil.Process().children()):
            for child in running - asked:
                with suppress(psutil.NoSuchProcess):
                    child.terminate()
            asked |= running
            _wake_children()
            if self.wait(0.05):
                return
        self.wait(1 if asked else 0)  # For torchrun's account of how they ended.

    def ending(self) -> RunFailure | None:
        contents = [file.read_bytes() for file in self._files if file.exists()]
        failures = [RunFailure.model_validate_json(content) for content in contents if content]
        if len(contents) == len(self._files) and not failures:
            return None
        return most_telling(failures) or self._unreported_failure() or INTERRUPTED

    def _unreported_failure(self) -> RunFailure | None:
        error = self._torchrun.exception() if self._torchrun.done() else None
        if not isinstance(error, ChildFailedError):
            return failure_of(error) if error else None
        # A worker died without a report. Its peers call that an interruption, but it may recur.
        for rank, death in error.failures.items():
            if not self._files[death.local_rank].exists() and death.exitcode != -signal.SIGTERM:
                how = death.signal_name() if death.exitcode < 0 else f"exit code {death.exitcode}"
                hint = ", perhaps for lack of memory" if how == "SIGKILL" else ""
                return RunFailure(cause="crash", message=f"Process {rank} ended with {how}{hint}.")
        return None


def _wake_children() -> None:
    """Resume suspended workers, which handle no other signal and may hold the step to save."""
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            child.resume()
