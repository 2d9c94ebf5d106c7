"""A finished run's scores, for those who may not read its result, which quotes rows."""

from typing import Self

from tuneup_trainer.spec.outputs import Document, RunResult, Scores

SCORES = "scores.json"


class RunScores(Document):
    """The content of `scores.json`. Nothing here may hold text from the data."""

    id: str
    steps: int
    artifacts: list[str]
    rows: int
    """How many rows were scored."""
    on_training_rows: bool
    """Whether the scored rows were trained on too."""
    base: Scores | None
    tuned: Scores | None

    @classmethod
    def of(cls, result: RunResult) -> Self:
        """Copy the fields of the same names from the result and its `eval`."""
        own = {"format_version": 1, "on_training_rows": result.data.is_scored_on_training_rows}
        return cls.model_validate(dict(result) | dict(result.eval) | own)
