"""A run's output folder, shared safely by every start of the run.

`ledger.json` says which start may write and which checkpoints count. It changes only by
compare-and-swap, so a start that was superseded finds out before it commits anything.
"""

import io
import logging
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tuneup_trainer.spec.outputs import Document, Stored
from tuneup_trainer.storage.store import ABSENT, Conflict, StorageError, Store

log = logging.getLogger(__name__)

LEDGER = "ledger.json"

D = TypeVar("D", bound=Document)


class Superseded(Exception):
    """A newer start of the same run has taken over."""


class Ended(Exception):
    """This start has begun to end, and only its ending may still change the output."""


class SavedCheckpoint(Stored):
    step: int
    name: str
    sha256: str


class Ledger(Document):
    epoch: int
    """Counts the starts."""
    writer: str
    checkpoints: list[SavedCheckpoint] = []  # noqa: RUF012 - pydantic copies defaults
    """Oldest first. The trainer does not list its folder, so this is how it finds them."""
    retired: list[str] = []  # noqa: RUF012
    """Pruned files that may not have been deleted yet."""
    exports: list[str] | None = None
    """The folders, such as `merged`, that the run writes weights to. None in an older ledger."""


class Output:
    """Every change to the output goes through here, and raises Ended once `ending` is set.

    A request that is already on its way may still land. That is safe: it either carries a
    precondition, or names a file that nothing counts on.
    """

    def __init__(
        self, store: Store, ledger: Ledger | None = None, ending: threading.Event | None = None
    ) -> None:
        self.store = store
        self.ledger = ledger
        """The ledger as this start last wrote it. None until it claims the folder."""
        self._ending = ending or threading.Event()

    def read(self, name: str, kind: type[D]) -> D | None:
        content = self.store.read(name)
        if content is None:
            return None
        return kind.from_bytes(content, f"{self.store.address}/{name}", "choose another output")

    def claim(self, exports: Iterable[str] = ()) -> Ledger:
        """Become the only writer."""
        writer = uuid.uuid4().hex

        def ours(old: Ledger) -> Ledger:
            taken = sorted({*(old.exports or ()), *exports})
            changes = {"epoch": old.epoch + 1, "writer": writer, "exports": taken}
            return old.model_copy(update=changes)

        return self._swap(ours)

    def confirm(self) -> None:
        self._still_ours(self._stored_ledger())

    def add(self, name: str, source: io.BufferedIOBase) -> None:
        """Write a file whose name only this start uses, and always for the same content."""
        with suppress(Conflict):  # An earlier try has stored it.
            self._changeable().put(name, source, if_generation=ABSENT)

    def commit(
        self,
        checkpoint: SavedCheckpoint,
        keep: int,
        *,
        abandoned: Iterable[str] = (),
        deleted: Iterable[str] = (),
    ) -> None:
        """Make an uploaded checkpoint count, and retire the oldest.

        `abandoned` are uploads that were given up, and `deleted` are retired files that are gone.
        """

        def with_checkpoint(ledger: Ledger) -> Ledger:
            self._still_ours(ledger)
            others = [saved for saved in ledger.checkpoints if saved.name != checkpoint.name]
            ordered = sorted([*others, checkpoint], key=lambda saved: saved.step)
            retired = {*ledger.retired, *abandoned}.difference(deleted)
            return _keeping(ledger, ordered[-keep:], [*retired, *(x.name for x in ordered)])

        try:
            self._swap(with_checkpoint)
        except Superseded:
            # A commit whose reply was lost has landed, and the newer start may resume from it.
            with housekeeping(f"delete {checkpoint.name}"):
                if checkpoint not in self._stored_ledger().checkpoints:
                    self.delete(checkpoint.name)
            raise

    def discard(self, damaged: SavedCheckpoint) -> None:
        def without(ledger: Ledger) -> Ledger:
            self._still_ours(ledger)
            others = [saved for saved in ledger.checkpoints if saved != damaged]
            return _keeping(ledger, others, [*ledger.retired, damaged.name])

        self._swap(without)

    def publish(self, name: str, content: bytes | Path) -> None:
        """Write a file that every start would write under the same name."""
        source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
        with source:
            while True:
                # In this order: a newer start that writes after the check fails our precondition.
                generation = self.store.generation(name)
                self.confirm()
                source.seek(0)
                with suppress(Conflict):
                    return self._changeable().put(name, source, if_generation=generation)

    def note(self, name: str, advice: Document) -> None:
        """Write a file that does no harm if it comes from a start that was superseded."""
        self._changeable().write(name, advice.to_bytes())

    def append(self, name: str, content: bytes, size: int) -> None:
        """Add to a published file. Raises Conflict unless it is `size` bytes long."""
        self.confirm()
        self._changeable().append(name, content, size)

    def delete(self, name: str) -> None:
        self._changeable().delete(name)

    def _changeable(self) -> Store:
        if self._ending.is_set():
            raise Ended
        return self.store

    def _stored_ledger(self) -> Ledger:
        return self.read(LEDGER, Ledger) or Ledger(epoch=0, writer="")

    def _swap(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        # No lock guards this, so a write that hangs on one thread holds up no other.
        while True:
            generation = self.store.generation(LEDGER)
            ledger = change(self._stored_ledger())
            with suppress(Conflict):
                self._changeable().write(LEDGER, ledger.to_bytes(), if_generation=generation)
                self.ledger = ledger
                return ledger

    def _still_ours(self, ledger: Ledger) -> None:
        if self.ledger is None or ledger.writer != self.ledger.writer:
            raise Superseded(f"A newer start of this run has taken over {self.store.address}.")


@contextmanager
def housekeeping(what: str) -> Iterator[None]:
    """For work that the run can do without: if storage fails, warn and go on."""
    try:
        yield
    except StorageError as error:
        log.warning("Could not %s, which does not stop the run. %s", what, error)


def _keeping(ledger: Ledger, kept: list[SavedCheckpoint], files: Iterable[str]) -> Ledger:
    """The ledger with only the checkpoints `kept`, and the rest of `files` marked as retired."""
    retired = set(files).difference(saved.name for saved in kept)
    return ledger.model_copy(update={"checkpoints": kept, "retired": sorted(retired)})
