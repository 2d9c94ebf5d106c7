"""A finished run's scores, for those who may not read its result, which quotes rows."""

from typing import Self

from tuneup_trainer.spec.outputs import Document, RunResult, Scores

SCORES = "scores.json"


class RunScores(Document):
    """Nothing here may hold text from the data."""

    id: str
    steps: int
    artifacts: list[str]
    rows: int
    """How many were scored."""
    on_training_rows: bool
    """Whether those were trained on too."""
    base: Scores | None
    tuned: Scores | None

    @classmethod
    def of(cls, result: RunResult) -> Self:
        """Other fields have their name and value from the result, or from the result's `eval`."""
        own = {"format_version": 1, "on_training_rows": result.data.is_scored_on_training_rows}
        return cls.model_validate(dict(result) | dict(result.eval) | own)
