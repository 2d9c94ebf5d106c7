"""Whether a recipe's model is the base of the adapter in `lora.start_from`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tuneup.observe import Unknown
from tuneup.observe.hub import HubAccess, HubRepo
from tuneup.observe.model_files import ModelFiles, as_fact, contents_of
from tuneup.plan.stack import Plan, RunPlan
from tuneup_trainer.spec import BadInput, Fault
from tuneup_trainer.spec.adapter_base import AdapterBase, Match
from tuneup_trainer.spec.model_files import CONFIG, Contents
from tuneup_trainer.storage.glance import FolderGlance

T = TypeVar("T")

Verdict = Match | Fault | Unknown
"""Any match but SAME is a fault."""


class EarlierBase:
    """Asks the trainer's questions about one adapter: each once, and without its weights."""

    def __init__(self, adapter: ModelFiles, access: HubAccess) -> None:
        self._adapter, self._access = adapter, access
        self._look_up = functools.cache(self._on_hub)
        self._answers: dict[tuple[str | None, ...], Any] = {}

    def commit_in(self, model: str) -> str | Fault | Unknown | None:
        """The commit that the trainer takes for a hub model, if the recipe names none."""
        return self._once((model,), lambda: self._base.commit_in(model, self._look_up))

    def verdict(self, plan: Plan, run: RunPlan, files: ModelFiles) -> Verdict:
        assert run.recipe
        location = files.location
        if isinstance(files.place, FolderGlance):  # The trainer sees only its copy in the bucket.
            config = (CONFIG, files.place.root / CONFIG)
            upload = next(each for each in run.uploads if config in each.files)
            location = upload.folder(plan.names.uploads)
        model = contents_of(location, files.place, files.entries)
        match = self._once((location, files.commit), lambda: self._base.match(model, self._look_up))
        if isinstance(match, Match) and match is not Match.SAME:
            return self._base.fault(run.recipe, model, match)
        return match

    @functools.cached_property
    def _base(self) -> AdapterBase:
        adapter = self._adapter
        return AdapterBase.of(contents_of(adapter.location, adapter.place, adapter.entries))

    def _once(self, key: tuple[str | None, ...], ask: Callable[[], T]) -> T | Fault | Unknown:
        if key not in self._answers:
            self._answers[key] = as_fact(ask)
        return cast("T | Fault | Unknown", self._answers[key])

    def _on_hub(self, name: str, revision: str | None) -> Contents | None:
        try:
            repo = HubRepo("model", name, revision, self._access)
        except BadInput:
            return None
        return contents_of(name, repo, repo.entries())
