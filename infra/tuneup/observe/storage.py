"""What the buckets say: how far each run has come, and whether this stack has been here before."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from tuneup.observe import Unknown
from tuneup.plan.stack import Plan
from tuneup_trainer.spec import RECORD, RESULT, RunRecord
from tuneup_trainer.storage import StorageError, open_store

T = TypeVar("T")

OWNER_MARK = "created-by-this-stack"
"""An object under the stack's prefix, in each bucket that the stack created."""
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Progress:
    finished: bool
    record: RunRecord | None
    """None until the trainer has started."""


def observe_runs(plan: Plan) -> dict[str, Progress | Unknown]:
    store = open_store(plan.names.results, emulator=plan.emulator, patience=_PATIENCE_SECONDS)

    def progress(name: str) -> Progress | Unknown:
        run = plan.runs[name]
        if store.exists(f"{run.id}/{RESULT}"):
            return Progress(finished=True, record=None)
        record = store.read(f"{run.id}/{RECORD}")
        try:
            return Progress(False, RunRecord.model_validate_json(record) if record else None)
        except ValidationError:
            return Unknown(f"{run.output}/{RECORD} is damaged, or from a newer release.")

    return _each(plan.runs, progress)


def observe_retained_buckets(plan: Plan) -> dict[str, bool | Unknown]:
    """Whether each bucket to declare is already there, and was made by this stack."""

    def is_ours(bucket: str) -> bool:
        prefix = f"gs://{bucket}/{plan.names.stack}"
        store = open_store(prefix, emulator=plan.emulator, patience=_PATIENCE_SECONDS)
        return store.exists(OWNER_MARK)

    return _each(plan.created_buckets.values(), is_ours)


def _each(names: Iterable[str], look: Callable[[str], T]) -> dict[str, T | Unknown]:
    """Look in parallel. Once storage has failed, the rest do not wait for it again."""
    failures: list[Unknown] = []

    def attempt(name: str) -> tuple[str, T | Unknown]:
        try:
            return name, failures[0] if failures else look(name)
        except StorageError as error:
            failures.append(Unknown(str(error)))
            return name, failures[0]

    with ThreadPoolExecutor(max_workers=8) as pool:
        return dict(pool.map(attempt, names))
