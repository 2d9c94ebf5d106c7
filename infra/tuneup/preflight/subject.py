"""What the checks look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tuneup.catalog.models import bundled_config
from tuneup.observe import Unknown
from tuneup.observe.data import DataFacts
from tuneup.observe.model import ModelFacts
from tuneup.observe.storage import Progress
from tuneup.plan.stack import Plan, RunPlan


@dataclass(frozen=True)
class Subject:
    plan: Plan
    progress: Mapping[str, Progress | Unknown]
    models: Mapping[str, ModelFacts] = field(default_factory=dict)
    """By run, for each recipe that has not finished."""
    data: Mapping[str, DataFacts] = field(default_factory=dict)
    offline: bool = False
    stale: Mapping[str, str] = field(default_factory=dict)
    """What to say of each finished run whose data has changed since."""

    @property
    def finished(self) -> set[str]:
        return {n for n, p in self.progress.items() if isinstance(p, Progress) and p.finished}

    @property
    def unfinished(self) -> list[RunPlan]:
        """A finished run is not checked again."""
        finished = self.finished
        return [run for name, run in self.plan.runs.items() if name not in finished]

    def config_of(self, run: RunPlan) -> Mapping[str, Any] | Unknown:
        """The `config.json` of a recipe's model, or else the dimensions that tuneup bundles."""
        config = self.models[run.name].config
        if isinstance(config, Unknown) and run.recipe:
            return bundled_config(run.recipe.model) or config
        return config
