"""Readers that meet after every step, over gloo."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as dist

from tuneup_trainer.runtime.endings import INTERRUPTED, most_telling
from tuneup_trainer.runtime.machine import number_from_environment
from tuneup_trainer.runtime.meeting import Meeting, choose_interface
from tuneup_trainer.runtime.process import leave
from tuneup_trainer.spec import RunFailure
from tuneup_trainer.storagebench.process import ANOTHER_READER, ReaderProcess

# A slow reader is a result, not a fault. One that has gone is noticed through `Peers`.
_LONGEST_WAIT = timedelta(hours=24)
_SECONDS_TO_HEAR_OF_A_LOSS = 20
_TICK = 0.05
_LOST = INTERRUPTED.model_copy(update={"message": "Lost another reader of this benchmark."})


class Barrier:
    def __init__(self, meeting: Meeting, rank: int, ranks: int, process: ReaderProcess) -> None:
        self._rank, self._process, self._peers = rank, process, meeting.peers
        process.linger_on_loss = number_from_environment("TUNEUP_LINGER_SECONDS", 0, least=0)
        process.peers = meeting.peers
        threading.Thread(target=self._watch, name="peers", daemon=True).start()
        choose_interface(meeting.own_address)
        with _unless_a_peer_is_lost():
            dist.init_process_group(
                "gloo", f"tcp://{meeting.rendezvous}", _LONGEST_WAIT, world_size=ranks, rank=rank
            )

    def __call__(self) -> None:
        with _unless_a_peer_is_lost():
            dist.barrier()

    def part(self) -> None:
        """Stay until all have passed the last barrier, which an exit could break for them."""
        if self._rank:
            self._peers.conclude(None)
        while not self._peers.have_ended or self._peers.failures:  # `_watch` acts on a failure.
            time.sleep(_TICK)
        self._peers.conclude(None)

    def _watch(self) -> None:
        """End the process if a peer fails. The main thread may be in gloo or a read for minutes."""
        while not self._peers.failures:
            time.sleep(_TICK)
        # Every reader exits with the fault, so that it is never mistaken for an interruption.
        cause = most_telling(self._peers.failures.values())
        leave(self._process.end(_of_another(cause) if cause else _LOST))


def _of_another(cause: RunFailure) -> RunFailure:
    if cause.cause == ANOTHER_READER:  # Passed on by rank 0.
        return cause
    message = f"Another reader failed: {cause.message}"
    return RunFailure(cause=ANOTHER_READER, message=message, exit_code=cause.exit_code)


@contextmanager
def _unless_a_peer_is_lost() -> Iterator[None]:
    """Delay gloo's error, which tells no cause, so that `_watch` can report a lost peer first."""
    try:
        yield
    except RuntimeError:
        time.sleep(_SECONDS_TO_HEAR_OF_A_LOSS)
        raise
