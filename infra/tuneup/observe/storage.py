"""What the buckets say: how far each run has come, and whether this stack has been here before."""

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pydantic import ValidationError

from tuneup.catalog import GPUS
from tuneup.config.compute import AUTO
from tuneup.observe import Unknown
from tuneup.plan.grants import split_address
from tuneup.plan.names import short_hash
from tuneup.plan.stack import Plan
from tuneup_trainer.spec import RECORD, RESULT, BadInput, RunRecord, RunResult
from tuneup_trainer.spec.outputs import DataRecord, Document
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.exports import Shortfall, shortfall_of
from tuneup_trainer.storage.output import LEDGER, Ledger

T = TypeVar("T")

OWNER_MARK = "created-by-this-stack.json"
"""An object under the stack's prefix, in each bucket that the stack created."""
GPU_CHOICE = "gpu.json"
"""In the output of a run with `gpu: auto`."""
_PAUSES = (0.3, 1)
"""Seconds before each further try."""


class OwnerMark(Document):
    location: str | None
    kept: bool
    """Whether the bucket stays when it leaves the stack."""
    owner: str = ""
    """An id that only the state of the stack that holds the bucket has."""
    left: bool = False
    """Whether that stack has let go of the bucket."""


class GpuChoice(Document):
    gpu: str


def gpu_named_in(content: bytes) -> str | None:
    """None if the file is damaged, or names a GPU that this release does not know."""
    try:
        gpu = GpuChoice.model_validate_json(content).gpu
    except ValidationError:
        return None
    return gpu if gpu in GPUS else None


@dataclass(frozen=True)
class Progress:
    finished: bool
    """Whether `up` has nothing to start for it."""
    record: RunRecord | None
    """None until the trainer has started."""
    gpu: str | None = None
    """What an earlier `up` chose for `gpu: auto`."""
    shortfall: Shortfall = field(default_factory=Shortfall)
    """What the output of a run with a result lacks."""
    finishing: str | None = None
    """If a finishing start can supply that, a mark that lasts until one has."""
    is_marked: bool = True
    """False for a finished run whose last file has not been seen."""
    is_gone: bool = False
    """Whether it had finished, and its output has since been removed."""
    trained_on: DataRecord | None = None
    """Of a recipe that has its result."""
    saved_step: int = 0
    """That of an unfinished run's newest checkpoint."""


class _Buckets:
    """Reads through one client for each bucket, since each client signs in anew."""

    def __init__(self, emulator: str | None) -> None:
        from tuneup_trainer.storage.bucket import BucketStore

        self._open = functools.cache(
            lambda bucket: BucketStore.for_preview(f"gs://{bucket}", emulator)
        )

    def read(self, address: str) -> bytes | None:
        bucket, name = split_address(address)
        return _retried(lambda: self._open(bucket).read(name))

    def exists(self, address: str) -> bool:
        bucket, name = split_address(address)
        return _retried(lambda: self._open(bucket).exists(name))

    def shortfall(self, output: str, result: RunResult, wanted: list[str]) -> Shortfall:
        bucket, folder = split_address(output)
        return _retried(lambda: shortfall_of(self._open(bucket).within(folder), result, wanted))


def _retried(attempt: Callable[[], T]) -> T:
    """Unlike a new pod, whoever previews has no login or grant on its way to wait for."""
    from google.api_core.exceptions import Forbidden, Unauthorized
    from google.auth.exceptions import DefaultCredentialsError

    for pause in _PAUSES:
        try:
            return attempt()
        except StorageError as error:
            if isinstance(error.__cause__, DefaultCredentialsError | Forbidden | Unauthorized):
                raise
        time.sleep(pause)
    return attempt()


def observe_runs(plan: Plan) -> dict[str, Progress | Unknown]:
    buckets = _Buckets(plan.emulator)

    def progress(name: str) -> Progress | Unknown:
        run = plan.runs[name]
        is_auto = run.settings.compute.gpu == AUTO
        choice = buckets.read(f"{run.output}/{GPU_CHOICE}") if is_auto else None
        gpu = None if choice is None else gpu_named_in(choice)
        if (last := buckets.read(f"{run.output}/{run.last_file}")) is not None:
            wanted = run.recipe.artifacts if run.recipe else []
            return replace(_with_result(buckets, run.output, last, wanted), gpu=gpu)
        if choice is not None and gpu is None:
            return Unknown(f"{run.output}/{GPU_CHOICE} is damaged, or from a newer release.")
        record = buckets.read(f"{run.output}/{RECORD}") if run.recipe else None
        step = _saved_step(buckets.read(f"{run.output}/{LEDGER}")) if record else 0
        try:
            begun = RunRecord.model_validate_json(record) if record else None
            return Progress(False, begun, gpu, saved_step=step)
        except ValidationError:
            return Unknown(f"{run.output}/{RECORD} is damaged, or from a newer release.")

    return _each(plan.runs, progress)


def _saved_step(ledger: bytes | None) -> int:
    try:
        return max(
            (x.step for x in Ledger.model_validate_json(ledger or "").checkpoints), default=0
        )
    except ValidationError:
        return 0


def _with_result(buckets: _Buckets, output: str, content: bytes, wanted: list[str]) -> Progress:
    """Whatever else cannot be read, a run that has a result is never trained again."""
    with suppress(BadInput, StorageError):
        if wanted and (result := RunResult.from_bytes(content, RESULT)).artifacts:
            shortfall, record = buckets.shortfall(output, result, wanted), result.as_record()
            if shortfall and record and not shortfall.is_beyond_repair:
                # Each finishing start writes the result anew, with a higher count of starts.
                mark = short_hash(str(result.starts), *wanted)
                return Progress(
                    False, record, shortfall=shortfall, finishing=mark, trained_on=result.data
                )
            return Progress(True, None, shortfall=shortfall, trained_on=result.data)
    return Progress(finished=True, record=None)


def may_have_begun(outputs: Mapping[str, str], emulator: str | None) -> set[str]:
    """The keys of the outputs that hold the trainer's record, or cannot be read."""
    buckets = _Buckets(emulator)
    found = _each(outputs, lambda key: buckets.exists(f"{outputs[key]}/{RECORD}"))
    return {key for key in outputs if found[key] is not False}


def observe_bucket_marks(plan: Plan) -> dict[str, OwnerMark | Unknown | None]:
    """For each of the stack's buckets, its mark if this stack made it."""
    buckets = _Buckets(plan.emulator)

    def mark(bucket: str) -> OwnerMark | Unknown | None:
        address = f"gs://{bucket}/{plan.names.stack}/{OWNER_MARK}"
        content = buckets.read(address)
        try:
            return OwnerMark.model_validate_json(content) if content else None
        except ValidationError:
            return Unknown(f"{address} is damaged, or from a newer release.")

    return _each(sorted({plan.names.results_bucket, plan.names.data_bucket}), mark)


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
