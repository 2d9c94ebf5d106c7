"""What a run's output holds, whether the run has finished, failed or is on its way."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar

from tuneup.plan.stack import RunPlan
from tuneup_trainer.spec import FAILURE, RECORD, RESULT, BadInput, Fault, RunFailure, RunResult
from tuneup_trainer.spec.outputs import Document
from tuneup_trainer.storage import StorageError, Store, open_store
from tuneup_trainer.storage.exports import BEYOND_REPAIR, shortfall_of
from tuneup_trainer.storage.output import LEDGER

D = TypeVar("D", bound=Document)

_PATIENCE_SECONDS = 20
_SIGNS_OF_A_RUN = (RESULT, RECORD, FAILURE, LEDGER)


@dataclass(frozen=True)
class StoredRun:
    store: Store
    emulator: str | None = None
    planned: RunPlan | None = None
    """If a stack named it."""
    gone: str = ""
    """What to say of it, if the stack knows that it had finished and its output was removed."""

    @classmethod
    def at(
        cls, address: str, emulator: str | None = None, planned: RunPlan | None = None
    ) -> "StoredRun":
        if not address.startswith("gs://"):
            if "://" in address or address.startswith("gs:"):
                raise BadInput.of(address, None, "cannot be read", "name a folder or gs://BUCKET/")
            if not Path(address).expanduser().exists():
                remedy = "check the path; the name of a stack's run needs --stack"
                raise BadInput.of(address, None, "does not exist", remedy)
            address = str(Path(address).expanduser().resolve())
        store = open_store(address, emulator=emulator, patience=_PATIENCE_SECONDS)
        return cls(store, emulator, planned)

    @property
    def address(self) -> str:
        return self.store.address

    @property
    def folder_name(self) -> str:
        return self.address.rpartition("/")[2]

    def whole(self) -> "StoredRun":
        """A stack exports the address of `adapter/`, and a shell completes to `result.json`."""
        if self.folder_name in ("adapter", "model", "merged", RESULT):
            above = StoredRun.at(self.address.rpartition("/")[0], self.emulator)
            if above.store.exists(RESULT):
                return above
        return self

    def lacks_its_last_file(self) -> bool:
        """False unless a stack named the run. Whatever reads it next reports a storage error."""
        with suppress(StorageError):
            return self.planned is not None and not self.store.exists(self.planned.last_file)
        return False

    def runs_within(self) -> list["StoredRun"]:
        """Itself if it is a run's output, and otherwise every run below it."""
        if any(map(self.store.exists, _SIGNS_OF_A_RUN)):
            return [self]
        files = map(PurePosixPath, self.store.list())
        folders = sorted({file.parent for file in files if file.name in _SIGNS_OF_A_RUN})
        if not folders:
            remedy = "name a run's output, or a folder of them"
            raise BadInput.of(self.address, None, "holds no run", remedy)
        return [StoredRun.at(f"{self.address}/{folder}", self.emulator) for folder in folders]

    def read(self, name: str, kind: type[D]) -> D | None:
        content, where = self.store.read(name), f"{self.address}/{name}"
        remedy = "check that this is a run's output"
        document = None if content is None else kind.from_bytes(content, where, remedy)
        if document and "format_version" not in document.model_fields_set:
            raise BadInput.of(where, None, "was not written by tuneup", remedy)
        return document

    def damage(self, result: RunResult) -> Fault | None:
        """A folder that the stack no longer asks for may have been deleted on purpose."""
        asked = self.planned.recipe.artifacts if self.planned and self.planned.recipe else None
        wanted = [each for each in result.artifacts if asked is None or each in asked]
        if not (wanted and (shortfall := shortfall_of(self.store, result, wanted))):
            return None
        remedy = "run `pulumi up`, or start the trainer again: it exports that with no training"
        if shortfall.is_beyond_repair:
            remedy = f"its last checkpoint is gone too, so {BEYOND_REPAIR}"
        return Fault(self.address, None, f"has finished, but {shortfall}", remedy)

    def result(self) -> RunResult:
        """Raises BadInput if it has none, with how far the run is, or if its files are damaged."""
        if result := self.read(RESULT, RunResult):
            if damage := self.damage(result):
                raise BadInput([damage])
            return result
        if self.gone:
            problem, remedy = self.gone, ""
        elif self.planned and not self.planned.recipe:
            problem = f"has no {RESULT}, as {self.planned.name} is a command of your own"
            remedy = "its files can be fetched once it has finished"
        elif failure := self.read(FAILURE, RunFailure):
            problem, remedy = "has no result, as the run failed", failure.message
        elif self.store.exists(LEDGER):
            problem, remedy = "has no result yet", "`tuneup report` shows how far the run is"
        elif self.planned:
            problem = f"is empty: {self.planned.name} has not started with the recipe it has now"
            problem += ", or its output is gone"
            remedy = "see `tuneup status`, or give the address of an earlier recipe's output"
        else:
            problem, remedy = f"has no {RESULT}", "name one run's output"
        raise BadInput.of(self.address, None, problem, remedy)
