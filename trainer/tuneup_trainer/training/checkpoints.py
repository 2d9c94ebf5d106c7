"""Save progress in the background, rescue it when the start ends early, and find it again."""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from tuneup_trainer.spec.run import Checkpoint
from tuneup_trainer.storage.output import Output, SavedCheckpoint, Superseded
from tuneup_trainer.storage.threads import first_to_succeed, in_background
from tuneup_trainer.storage.verified import fetch_verified
from tuneup_trainer.training.chores import Chores
from tuneup_trainer.training.state import Snapshot, TrainingState

log = logging.getLogger(__name__)

_RESCUABLE_BYTES = 400_000_000  # What 50 MB/s moves in the time that Spot leaves.
# In a rescue, a request that is slower than this gets a second one beside it.
_SLOW_SECONDS = 3
_SLOW_BYTES_PER_SECOND = 5e6


def newest_intact(output: Output, path: Path) -> SavedCheckpoint | None:
    assert output.ledger is not None
    for saved in reversed(output.ledger.checkpoints):
        if fetch_verified(output.store, saved.name, saved.sha256, path):
            return saved
        log.warning("Skipping the checkpoint of step %d: %s is damaged.", saved.step, saved.name)
        output.discard(saved)
    return None


@dataclass
class _Upload:
    snapshot: Snapshot
    abandon: threading.Event = field(default_factory=threading.Event)
    under_way: Future[SavedCheckpoint] | None = None

    def name_in(self, output: Output) -> str:
        """The checkpoint's file name. It holds the start's number, so two starts never clash."""
        assert output.ledger is not None
        return f"checkpoints/step-{self.snapshot.step:06}-start-{output.ledger.epoch}.safetensors"

    def send(self, output: Output) -> SavedCheckpoint:
        step, name = self.snapshot.step, self.name_in(output)
        stream = self.snapshot.stream(self.abandon)
        sha256 = in_background(stream.sha256)
        output.add(name, stream)
        return SavedCheckpoint(step=step, name=name, sha256=sha256.result())


class Checkpointer:
    """The leader's writer. Training never waits for it: a newer snapshot replaces a queued one."""

    def __init__(
        self, output: Output, state: TrainingState, policy: Checkpoint, chores: Chores
    ) -> None:
        self._output, self._state, self._policy, self._chores = output, state, policy, chores
        self._last_saved, self._committed = time.monotonic(), state.step
        self._queued: Snapshot | None = None
        self._uncommitted: _Upload | None = None
        self._abandoned: list[str] = []
        self._closed = False
        self._changed = threading.Condition()
        self._work = in_background(self._keep_saving)

    def due(self, step: int) -> bool:
        by_steps = self._policy.every_steps and step % self._policy.every_steps == 0
        return bool(by_steps) or time.monotonic() - self._last_saved >= self._policy.every_seconds

    def after_step(self, snapshot: Snapshot | None) -> None:
        """Raises whatever went wrong in the background since the last step."""
        if self._work.done():
            self._work.result()
        with self._changed:
            if snapshot and not self._closed:
                self._queued, self._last_saved = snapshot, time.monotonic()
                self._changed.notify_all()
        try:
            self._chores.after_step()
        except Superseded:
            self.close()  # An upload that is under way then finds out too, and deletes its file.
            raise

    def close(self) -> None:
        """Wait until everything that was handed over is stored."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._work.result()

    def rescue(self, output: Output) -> None:
        """Store the last finished step through the ending's `output`. Training cannot go on."""
        newest = self._state.last_snapshot()
        with self._changed:
            newest, older = newest or self._queued, self._uncommitted
            self._queued, self._closed = None, True
            self._changed.notify_all()
        try:
            # An upload of an older step would take half the bandwidth. But if there is no time
            # for a new one, it is the best that can be had.
            if older and newest and older.snapshot.step < newest.step:
                if newest.size > _RESCUABLE_BYTES:
                    self._hurry(older, output)
                older.abandon.set()
                self._abandoned.append(older.name_in(output))
            elif older:
                self._hurry(older, output)
            if newest and newest.step > self._committed:
                self._hurry(_Upload(newest), output)
        finally:
            self._chores.hurry(output)

    def _hurry(self, upload: _Upload, output: Output) -> None:
        seconds = _SLOW_SECONDS + upload.snapshot.size / _SLOW_BYTES_PER_SECOND
        saved = first_to_succeed(lambda: upload.send(output), seconds, upload.under_way)
        first_to_succeed(lambda: self._commit(saved, output), _SLOW_SECONDS)

    def _keep_saving(self) -> None:
        while under_way := self._start_next_upload():
            self._commit(under_way.result(), self._output)
            self._uncommitted = None
            self._chores.do_soon()

    def _start_next_upload(self) -> Future[SavedCheckpoint] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queued or self._closed)
            if self._queued is None:
                return None
            upload = self._uncommitted = _Upload(self._queued)
            upload.under_way = in_background(lambda: upload.send(self._output))
            self._queued = None
            self._changed.notify_all()
            return upload.under_way

    def _commit(self, saved: SavedCheckpoint, output: Output) -> None:
        deleted = self._chores.deleted
        output.commit(saved, self._policy.keep, abandoned=self._abandoned, deleted=deleted)
        self._committed = max(self._committed, saved.step)
        log.info("Saved the checkpoint of step %d.", saved.step)
