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
from tuneup_trainer.sizing.architecture import Architecture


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
        return {name for name, run in self.plan.runs.items() if self.known(run).finished}

    @property
    def unfinished(self) -> list[RunPlan]:
        """The runs to check, since a finished run is not checked again."""
        return [run for run in self.plan.runs.values() if not self.known(run).finished]

    def known(self, run: RunPlan) -> Progress:
        """A run's progress. If its output could not be read, that of a run that has not begun."""
        found = self.progress[run.name]
        return found if isinstance(found, Progress) else Progress(finished=False, record=None)

    def config_of(self, run: RunPlan) -> Mapping[str, Any] | Unknown:
        """The `config.json` of a recipe's model, or else the dimensions that tuneup bundles."""
        config = self.models[run.name].config
        if isinstance(config, Unknown) and run.recipe:
            return bundled_config(run.recipe.model) or config
        return config

    def architecture_of(self, run: RunPlan) -> Architecture | None:
        """None if the config is unknown, or is of a kind of model that tuneup cannot size."""
        config = self.config_of(run)
        return None if isinstance(config, Unknown) else Architecture.from_config(config)
