"""Ask a run's output and its backend. Nothing here writes."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, TypeVar

from tuneup.backends import BACKENDS
from tuneup.backends.base import Activity, Phase
from tuneup.cli.runs.status.cost import logged_seconds
from tuneup.cli.runs.status.deployed import Deployed
from tuneup.cli.runs.status.progress import TAIL_BYTES, Progress, progress_of
from tuneup.clients import NoAnswer
from tuneup.plan.stack import FINISHED
from tuneup_trainer.spec import (
    FAILURE,
    METRICS,
    RECORD,
    RESULT,
    BadInput,
    RunFailure,
    RunRecord,
    RunResult,
)
from tuneup_trainer.spec.outputs import Document, NewerFormat
from tuneup_trainer.storage.exports import Shortfall, shortfall_of
from tuneup_trainer.storage.output import LEDGER, Ledger

if TYPE_CHECKING:
    from tuneup.cli.runs.status.bucket import DatedStore

D = TypeVar("D", bound=Document)

_SUBMITTING_TAKES = timedelta(minutes=1)  # The state dates a workload a little after its start.


@dataclass(frozen=True)
class Signs:
    finished: bool = False
    """Whether its last file is there, and its output lacks nothing."""
    result: RunResult | None = None
    shortfall: Shortfall = field(default_factory=Shortfall)
    failure: RunFailure | None = None
    activity: Activity | None = None
    silence: str | None = None
    """Why the backend did not answer."""
    refusals: tuple[str, ...] = ()
    """Of each file that a newer release wrote."""
    # The rest comes from the trainer, so a command or a benchmark has none of it.
    written: datetime | None = None
    """When it last started, saved a checkpoint or published its steps."""
    progress: Progress | None = None
    starts: int = 0
    machine_seconds: float | None = None


@dataclass(frozen=True)
class _Documents:
    store: "DatedStore"
    refusals: dict[str, str] = field(default_factory=dict)

    def read(self, kind: type[D], name: str) -> D | None:
        return self.parsed(kind, name, self.store.read(name))

    def parsed(self, kind: type[D], name: str, content: bytes | None) -> D | None:
        try:
            return kind.from_bytes(content, name) if content else None
        except NewerFormat as error:
            problem = error.faults[0].problem
            self.refusals[name] = f"Its {name} {problem}. Upgrade tuneup to read it."
        except BadInput:
            pass  # A user's command may write anything under the same name.
        return None


def gather(run: Deployed, emulator: str | None) -> Signs:
    """Raises StorageError. A finished recipe needs no cluster."""
    from tuneup.cli.runs.status.bucket import DatedStore

    store = DatedStore(run.output, emulator)
    documents = _Documents(store)
    is_recipe = run.planned is None or run.planned.recipe is not None
    signs = _ending(run, documents, is_recipe)
    if run.workload and not (signs.finished and is_recipe):
        try:
            activity = BACKENDS[run.workload.backend].activity(run.workload.submitted)
        except NoAnswer as error:
            signs = replace(signs, silence=str(error))
        else:
            if not signs.finished and activity.status.phase is Phase.SUCCEEDED:
                signs = _ending(run, documents, is_recipe)  # It may have ended just now.
            signs = replace(signs, activity=activity)
    # After the backend, so that a workload that has just ended is not seen without its last files.
    if not signs.finished and not _failed_earlier(run, store):
        signs = replace(signs, failure=documents.read(RunFailure, FAILURE))
    if is_recipe:
        signs = _with_training(signs, documents)
    return replace(signs, refusals=tuple(documents.refusals.values()))


def _ending(run: Deployed, documents: _Documents, is_recipe: bool) -> Signs:
    content = documents.store.read(RESULT) if is_recipe else None
    result, shortfall = documents.parsed(RunResult, RESULT, content), Shortfall()
    if result and result.artifacts:
        recipe = run.planned and run.planned.recipe
        wanted = recipe.artifacts if recipe else result.artifacts
        shortfall = shortfall_of(documents.store, result, wanted)
    has_last_file = content is not None or documents.store.exists(FINISHED)
    return Signs(has_last_file and not shortfall, result, shortfall)


def _failed_earlier(run: Deployed, store: "DatedStore") -> bool:
    """An earlier attempt's failure stays in the output until the trainer next starts."""
    written = store.written(FAILURE)
    return bool(written and run.workload and written < run.workload.at - _SUBMITTING_TAKES)


def _with_training(signs: Signs, documents: _Documents) -> Signs:
    store = documents.store
    record, ledger = documents.read(RunRecord, RECORD), documents.read(Ledger, LEDGER)
    steps = record.settings.steps if record else None
    dated = [] if signs.finished else [LEDGER, METRICS]
    return replace(
        signs,
        written=max(filter(None, map(store.written, dated)), default=None),
        progress=progress_of(store.tail(METRICS, TAIL_BYTES), steps),
        starts=ledger.epoch if ledger else 0,
        machine_seconds=logged_seconds(store),
    )
