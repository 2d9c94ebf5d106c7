"""How a reader ends. It does as the trainer does, but only an interruption is tried again."""

import tempfile
import threading

from tuneup_trainer.runtime.endings import INTERRUPTED
from tuneup_trainer.runtime.peers import Peers
from tuneup_trainer.runtime.process import Process
from tuneup_trainer.spec import EXIT_BAD_INPUT, EXIT_FINAL, EXIT_INTERRUPTED, RunFailure
from tuneup_trainer.storagebench.results import Results

ANOTHER_READER = "another_reader"
"""The cause of a failure that its own reader has already stored."""


class ReaderProcess(Process):
    def __init__(self) -> None:
        super().__init__()
        self.results: Results | None = None
        """Set once the output is known to be this benchmark's."""
        self.peers = Peers({})
        self.linger_on_loss = 0
        """Seconds to stay after losing a peer, as a controller reports the first exit it sees."""
        self._deciding = threading.Lock()

    def end(self, failure: RunFailure | None, crash: BaseException | None = None) -> int:
        self._deciding.acquire()  # A failure, a signal and a lost peer may come at once.
        if failure:
            failure = _for_a_benchmark(failure)
            if failure.exit_code != EXIT_INTERRUPTED:
                if self.results and failure.cause != ANOTHER_READER:
                    self.results.store_failure(failure)
            elif not self.signalled.is_set():
                self.linger_seconds = self.linger_on_loss
            self.peers.conclude(failure)
        return super().end(failure, crash)


def _for_a_benchmark(failure: RunFailure) -> RunFailure:
    """Reword a failure, since the trainer's remedies speak of checkpoints and GPUs."""
    messages = {
        "out_of_memory": "Out of memory. Lower background_threads, batch_size or queue_size.",
        "disk_full": (
            f"The disk is full. Free some space in {tempfile.gettempdir()} and in the folders "
            "that are written, or raise compute.disk."
        ),
    }
    message = messages.get(failure.cause, failure.message)
    if failure == INTERRUPTED:
        message = "Interrupted. The next start measures from the beginning."
    kept = failure.exit_code in (EXIT_BAD_INPUT, EXIT_INTERRUPTED)
    code = failure.exit_code if kept else EXIT_FINAL
    return RunFailure(cause=failure.cause, message=message, exit_code=code)
