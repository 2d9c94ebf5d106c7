"""How far a recipe has come, from its latest steps."""

from dataclasses import dataclass
from typing import Any

from tuneup_trainer.spec.outputs import steps_in

TAIL_BYTES = 16 << 10
"""How much of the end of `metrics.jsonl` to read, which is about 100 steps."""


@dataclass(frozen=True)
class StepProgress:
    """A field is None while it is not known."""

    step: int = 0
    steps: int | None = None
    loss: float | None = None
    """The last step's loss."""
    tokens_per_second: float | None = None
    seconds_left: float | None = None


def progress_of(
    metrics: bytes, steps: int | None, recipe: dict[str, Any] | None = None
) -> StepProgress:
    """`metrics` may begin in the middle of a line."""
    rows, _ = steps_in(metrics, recipe)
    if not rows:
        return StepProgress(steps=steps)
    # The first step also compiles and warms up.
    timed = [row for row in rows if row.step > 1] or rows
    last, seconds = rows[-1], sum(row.seconds for row in timed)
    return StepProgress(
        step=last.step,
        steps=steps,
        loss=last.loss,
        tokens_per_second=sum(row.tokens for row in timed) / seconds if seconds else None,
        seconds_left=max(steps - last.step, 0) * seconds / len(timed) if steps else None,
    )
