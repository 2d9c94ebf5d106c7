"""End the process exactly once, whether the work ended or a signal came.

Other threads cannot be stopped, so the ending first shuts them out of the output. From then on it
is the only writer, and nothing that it does, such as removing the scratch folder, can lead
another thread to publish or discard anything.
"""

import logging
import os
import select
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tuneup_trainer.runtime.endings import INTERRUPTED, failure_of
from tuneup_trainer.runtime.machine import in_pod, is_worker
from tuneup_trainer.runtime.start import Start
from tuneup_trainer.spec import EXIT_INTERRUPTED, RunFailure

log = logging.getLogger(__name__)

SHARED_SCRATCH = "TUNEUP_SCRATCH"
"""Set by the launcher for its workers, which leave their endings there."""
GRACE_SECONDS = 25  # Kubernetes and torchrun both kill after 30.
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_TERMINATION_LOG_BYTES = 4096
_EXIT_ABORTED = 134


class Process:
    def __init__(self) -> None:
        self.start: Start | None = None
        self.workers_running = False
        """While True, a signal is the launcher's to pass on."""
        self.signalled = threading.Event()
        self.linger_seconds = 0
        """How long to put off exiting, unless a signal comes."""
        self._shared = os.environ.get(SHARED_SCRATCH) if is_worker() else None
        self._scratch = Path(self._shared) if self._shared else None
        self.ending = threading.Event()
        self._only_ending = threading.Lock()

    @property
    def scratch(self) -> Path:
        self._scratch = self._scratch or Path(tempfile.mkdtemp(prefix="tuneup-"))
        return self._scratch

    def watch_signals(self) -> None:
        """Handle signals on a thread. A Python handler would wait for a long `backward()`."""
        readable, writable = os.pipe()
        os.set_blocking(writable, False)
        signal.set_wakeup_fd(writable)
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        threading.Thread(target=self._watch, args=(readable,), name="signals", daemon=True).start()

    def _watch(self, pipe: int) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        launcher = os.getppid()
        while True:
            if select.select([pipe], [], [], 1)[0] and os.read(pipe, 1)[0] in _SIGNALS:
                break
            if self._shared and os.getppid() != launcher:
                break  # The launcher was killed, and nobody else would stop this worker.
        deadline = threading.Timer(GRACE_SECONDS, _exit, [EXIT_INTERRUPTED])
        deadline.start()
        self.signalled.set()
        if not self.workers_running:
            try:
                self.end(INTERRUPTED)
            except Exception:  # No other thread may end the process now, so this one still must.
                log.exception("The ending was cut short.")
            leave(EXIT_INTERRUPTED)

    def fail(self, error: BaseException) -> int:
        failure = failure_of(error)
        return self.end(failure, error if failure.cause == "crash" else None)

    def end(self, failure: RunFailure | None, crash: BaseException | None = None) -> int:
        """Report the ending and return the exit code. A second caller never returns."""
        self._only_ending.acquire()
        self.ending.set()
        if self._shared:
            with suppress(OSError):
                ending = ending_file(self.scratch, int(os.environ["LOCAL_RANK"]))
                ending.write_bytes(failure.to_bytes() if failure else b"")
        if failure:
            if self.start:
                self.start.report(failure)
            if crash or not self._shared:  # The launcher speaks for its workers.
                level = logging.WARNING if failure.exit_code == EXIT_INTERRUPTED else logging.ERROR
                fields = {"fields": {"cause": failure.cause}}
                log.log(level, "%s", failure.message, exc_info=crash, extra=fields)
            if in_pod() and not self._shared:
                _write_termination_log(failure.message)
        if self.linger_seconds:
            log.info("Waiting up to %d s, so that the cause is seen first.", self.linger_seconds)
            self.signalled.wait(self.linger_seconds)
        if self.start:
            cannot_wait = bool(failure and failure.cause in ("interrupted", "storage"))
            self.start.log.finish(in_a_hurry=cannot_wait)
        if self._scratch and not self._shared:
            shutil.rmtree(self._scratch, ignore_errors=True)
        return failure.exit_code if failure else 0


def ending_file(scratch: Path, local_rank: int) -> Path:
    """The file in which a worker leaves its failure. It is empty if the worker succeeded."""
    return scratch / f"ending-{local_rank}.json"


def _write_termination_log(message: str) -> None:
    path = Path(os.environ.get("TUNEUP_TERMINATION_LOG", "/dev/termination-log"))
    fitting = message.encode()[:_TERMINATION_LOG_BYTES].decode(errors="ignore")
    with suppress(OSError):
        path.write_text(fitting, encoding="utf-8")


def leave(code: int) -> NoReturn:
    """Exit without waiting for threads, which may be inside a step or a dead connection."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    _exit(code)


def _exit(code: int) -> NoReturn:
    # Vertex AI takes 143 for a final failure, but starts a job again after an abort.
    asks_vertex = code == EXIT_INTERRUPTED and "CLOUD_ML_PROJECT_ID" in os.environ
    os._exit(_EXIT_ABORTED if asks_vertex else code)
