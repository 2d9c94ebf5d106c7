"""A run: a recipe, and the settings beside it that do not decide its result."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from tuneup_trainer.spec import addresses
from tuneup_trainer.spec.faults import Fault
from tuneup_trainer.spec.measures import OF_ANSWERS, Measure
from tuneup_trainer.spec.outputs import DataRecord, Scoring
from tuneup_trainer.spec.precision import Kernels
from tuneup_trainer.spec.recipe import OffIsUnset, Recipe, Text
from tuneup_trainer.spec.settings import Settings
from tuneup_trainer.spec.spellings import Seconds, Spelled
from tuneup_trainer.spec.tasks import TASKS
from tuneup_trainer.spec.user_code import SCORER, TRANSFORM, FunctionPlace, with_file

MODEL_CACHE = "TUNEUP_MODEL_CACHE"
"""A variable with the `gs://` prefix in which the weights of the run's hub model are cached."""
FINISHING = "TUNEUP_FINISHING"
"""A variable that is set for a finishing start, which must never train."""
_MATCH = "exact_match"
_VALIDATIONS = 10


def checked_place(place: str) -> str:
    if re.match(r"[A-Za-z][A-Za-z0-9]+:/|gs:", place) and not re.match(r"gs://[^/]", place):
        raise ValueError("is not a place for files; use a folder or gs://BUCKET/PREFIX")
    return place


UncheckedPlace = Annotated[Text, Spelled(addresses.bucket)]
"""For a list of places that its owner checks as a whole."""
Place = Annotated[UncheckedPlace, AfterValidator(checked_place)]
"""A folder or a `gs://` prefix."""


class Checkpoint(Settings):
    every_steps: int | None = Field(None, ge=1)
    """Save after every so many steps."""
    every_seconds: Seconds = Field(300, gt=0)
    """Save when this long has passed since the last save."""
    keep: int = Field(2, ge=1)
    """How many checkpoints to keep."""


class Evaluate(Settings):
    max_rows: int = Field(500, ge=1)
    """Evaluate at most this many held-out rows, drawn at random."""
    samples: int = Field(3, ge=0)
    """Held-out prompts to answer before and after."""
    max_new_tokens: int = Field(64, ge=1)
    """The longest generated answer. To score answers, it is raised to fit the references."""
    exact_match: bool = False
    """Answer every evaluated row, and report the share that equals its reference."""
    answer_pattern: Annotated[str, Field(min_length=1)] | None = None
    """A regular expression. `exact_match`, which it turns on, compares only its last match."""
    scorer: FunctionPlace | None = None
    """`FILE.py:NAME`, your function of `answer`, `reference` and `row`. Its mean is `score`."""
    every_steps: int | None = Field(None, ge=1)
    """Also score the held-out rows after every so many steps, into `validation.jsonl`."""
    gate: Annotated[Measure, OffIsUnset] | None = None
    """Fail the run unless this measure improved."""
    only: bool = False
    """Score the model as it is. The run takes no step and exports nothing."""

    @field_validator("answer_pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            remedy = "correct it, and put it in single quotes"
            raise ValueError(f"is not a regular expression ({error}); {remedy}") from None
        return pattern


class Export(Settings):
    merged: bool = False
    """Also save the model with the adapter merged in, as `merged/`."""


class Memory(Settings):
    micro_batch_tokens: int | None = Field(None, ge=1)
    """The most tokens in one forward pass. By default what fits a GPU, or 1024 on a CPU."""
    activation_checkpointing: bool | None = None
    """Recompute activations to save memory. By default, when a GPU needs it."""
    shard: bool | None = None
    """Split the model over the processes with FSDP2. By default, when it is too large for one."""


class Mlflow(Settings):
    tracking_uri: Text
    """The MLflow server's address."""
    experiment: Text = "tuneup"
    """The experiment, which is created if need be."""
    system_metrics: bool = False
    """Also log CPU, memory and GPU use."""


class StorageOptions(Settings):
    patience_seconds: Seconds | None = Field(None, gt=0)
    """How long to wait out a failing bucket. By default 480 in a pod, 60 elsewhere."""


class RunOptions(Recipe):
    """What a stack's run and a run file share."""

    checkpoint: Checkpoint = Checkpoint()
    """When to save progress."""
    evaluate: Evaluate = Evaluate()
    """How to compare the base and the tuned model."""
    export: Export = Export()
    """What to save beside the adapter."""
    memory: Memory = Memory()
    """How a step is fitted into memory."""
    kernels: Kernels | None = None
    """The fastest code to try. By default `compiled` on a GPU, and `eager` on a CPU."""
    mlflow: Mlflow | None = None
    """Where to track the run."""
    storage: StorageOptions = StorageOptions()
    """How to treat storage errors."""

    @property
    def artifacts(self) -> list[str]:
        """The folders of the output that hold weights, the trained ones first."""
        trained = "adapter" if self.lora else "model"
        if self.evaluate.only:
            return []
        return [trained, "merged"] if self.export.merged else [trained]

    @property
    def functions(self) -> dict[str, str]:
        """By key, each function of the user's that it names."""
        named = {TRANSFORM: self.data.transform, SCORER: self.evaluate.scorer}
        return {key: place for key, place in named.items() if place}

    @property
    def measures(self) -> list[Measure]:
        """The scores that it gets."""
        options, best = self.evaluate, self.train.best
        matches = options.exact_match or options.answer_pattern or (best and best.by) == _MATCH
        wanted = {_MATCH: bool(matches), "score": bool(options.scorer)}
        return [each for each in self.task_spec.measures if wanted.get(each, True)]

    def measures_on(self, data: DataRecord) -> list[Measure]:
        """Its scores on this data. Rows with one answer cannot be ranked."""
        lacks_pairs = self.task_spec.has_pairs and not data.scored.are_pairs
        return [each for each in self.measures if not (lacks_pairs and each == "accuracy")]

    def nothing_to_compare(self, data: DataRecord) -> Iterator[Fault]:
        """A fault for each key that decides by a score which this data cannot give."""
        best = self.train.best
        for key, by in {
            "evaluate.gate": self.evaluate.gate,
            "train.best.by": best and best.by,
        }.items():
            if by and not data.scorable_rows:
                problem = "has nothing to compare, as data.train has too few different rows "
                problem += "to hold any out"
                yield Fault(
                    key, by, problem, f"give data.eval, or remove {key.removesuffix('.by')}"
                )
            elif by and by not in self.measures_on(data):
                problem = "has nothing to compare, as data.eval has no pairs"
                yield Fault(key, by, problem, "give it pairs, or use another score")

    @property
    def deciding_measure(self) -> Measure:
        """The score by which it is compared with the other runs of a sweep."""
        return self.train.best.by if self.train.best else self.evaluate.gate or "loss"

    @property
    def answers_every_row(self) -> bool:
        return self.task_spec.generates and any(each in OF_ANSWERS for each in self.measures)

    def scoring(self, scorer: str | None) -> Scoring:
        """`scorer` is the identity of the function in `evaluate.scorer`."""
        options = self.evaluate
        return Scoring(
            measures=self.measures,
            max_rows=options.max_rows,
            max_new_tokens=options.max_new_tokens if self.answers_every_row else None,
            answer_pattern=options.answer_pattern,
            scorer=scorer,
        )

    def validation_steps(self, steps: int) -> tuple[set[int], set[int]]:
        """In a run of so many steps: those that are validated, and those that may be the best."""

        def every(gap: int | None) -> set[int]:
            return {*range(gap, steps, gap), steps} if gap and steps else set()

        best, watched = self.train.best, self.evaluate.every_steps
        usual = watched or math.ceil(steps / _VALIDATIONS)
        candidates = every((best.every_steps or usual) if best else None)
        return every(watched) | candidates, candidates

    def deciding_options(self) -> dict[str, dict[str, Any]]:
        """With `train.best`, how and when the steps are scored decides which is exported."""
        if self.evaluate.only:  # Its scores are all of its result.
            return {"evaluate": self.evaluate.model_dump(exclude_defaults=True)}
        if not (best := self.train.best):
            return {}
        keys = {"max_rows", *([] if best.every_steps else ["every_steps"])}
        if best.by in OF_ANSWERS:
            keys |= {"max_new_tokens", "answer_pattern" if best.by == _MATCH else "scorer"}
        given = self.evaluate.model_dump(include=keys, exclude_defaults=True)
        return {"evaluate": given} if given else {}

    def map_locations(self, fn: Callable[[str, str], str | list[str]]) -> Self:
        moved = super().map_locations(fn)
        if not self.evaluate.scorer:
            return moved
        scorer = with_file(SCORER, self.evaluate.scorer, fn)
        return moved.model_copy(
            update={"evaluate": self.evaluate.model_copy(update={"scorer": scorer})}
        )

    @model_validator(mode="after")
    def _scores_can_be_had(self) -> Self:
        options, best, task = self.evaluate, self.train.best, self.task_spec
        matching = [key for key in (_MATCH, "answer_pattern") if getattr(options, key)]
        if self.data.eval is False:
            if (
                matching
                or options.gate
                or options.scorer
                or options.every_steps
                or options.only
                or best
            ):
                who = "train.best" if best else "evaluate"
                raise ValueError(f"{who} needs held-out data; remove data.eval: false")
        elif matching and not task.generates:
            raise ValueError(f"{task.noun} generates no text; remove evaluate.{matching[0]}")
        for key, by in {"evaluate.gate": options.gate, "train.best.by": best and best.by}.items():
            if by and by not in task.measures:
                others = " or ".join(each.noun for each in TASKS.values() if by in each.measures)
                raise ValueError(f"only {others} has {by}; use {key}: loss")
            if by and by not in self.measures:
                switch = "exact_match: true" if by == _MATCH else "scorer"
                raise ValueError(f"the measure in {key} is off; set evaluate.{switch}")
        return self

    @model_validator(mode="after")
    def _options_suit_the_recipe(self) -> Self:
        if self.evaluate.only and (self.export.merged or self.train.best or self.evaluate.gate):
            raise ValueError("evaluate.only trains nothing; remove the gate, train.best and export")
        if self.export.merged and self.lora is False:
            raise ValueError("full tuning has no adapter to merge; remove export.merged")
        if self.memory.shard and self.train.quantize:
            raise ValueError("4-bit weights cannot be sharded; remove memory.shard or quantize")
        return self


class RunFile(RunOptions):
    """What the trainer is given."""

    output: Place
    """A folder or `gs://` prefix for this run alone."""
    id: Text | None = None
    """The run's name in results and MLflow. By default the last part of `output`."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    """Where to train. `cuda` with no GPU is an error."""
    attempt: int | None = None
    """Used by stacks; the trainer ignores it."""
    wait: bool | None = None
    """Used by stacks; the trainer ignores it."""


def local_path(location: str, base: Path) -> Path:
    """A run file's path: relative to the file's folder `base`, or else to the working folder."""
    path = Path(location).expanduser()
    return (path if path.exists() and not (base / path).exists() else base / path).resolve()
