"""A plan with all that is known about it, which is what the checks look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tuneup.catalog.models import bundled_config
from tuneup.observe import Unknown
from tuneup.observe.data import DataFacts
from tuneup.observe.deployment import Surroundings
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
    surroundings: Surroundings | None = None
    """What the cloud, the cluster and Pulumi's state hold. None if they were not looked at."""

    @property
    def finished(self) -> set[str]:
        return {n for n, p in self.progress.items() if isinstance(p, Progress) and p.finished}

    @property
    def unfinished(self) -> list[RunPlan]:
        """A finished run is not checked again."""
        finished = self.finished
        return [run for name, run in self.plan.runs.items() if name not in finished]

    @property
    def finishing(self) -> dict[str, str]:
        """The runs that need a finishing start, each with the mark that identifies that start."""
        known = ((name, each) for name, each in self.progress.items() if isinstance(each, Progress))
        return {name: each.finishing for name, each in known if each.finishing}

    def config_of(self, run: RunPlan) -> Mapping[str, Any] | Unknown:
        """The `config.json` of a recipe's model, or else the dimensions that tuneup bundles."""
        config = self.models[run.name].config
        if isinstance(config, Unknown) and run.recipe:
            return bundled_config(run.recipe.model) or config
        return config
