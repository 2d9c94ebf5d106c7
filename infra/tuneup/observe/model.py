"""What can be learnt about a recipe's model without its weights."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from tuneup.observe import Unknown
from tuneup.observe.hub import HubAccess, HubRepo
from tuneup.observe.model_files import (
    Address,
    Fetched,
    ModelFiles,
    as_fact,
    contents_of,
    fetch,
    is_hub_name,
    stored_layers,
)
from tuneup.observe.parallel import once_each
from tuneup.plan.stack import Plan, RunPlan
from tuneup_trainer.spec import BadInput, Fault, Recipe
from tuneup_trainer.spec.adapter_base import AdapterBase, Match
from tuneup_trainer.spec.model_files import ADAPTER_CONFIG, CONFIG, Contents
from tuneup_trainer.storage.glance import FolderGlance

T = TypeVar("T")

BaseMatch = Match | Fault | Unknown
"""Whether a model is an adapter's base. Any match but `Match.SAME` is given as a fault."""
_UNREAD = Unknown("The model was not read.")


@dataclass(frozen=True)
class ModelFacts:
    config: Mapping[str, Any] | Unknown
    files: Fetched = _UNREAD
    adapter: Fetched | None = None
    """The files of the adapter in `lora.start_from`."""
    layers: list[str] | Unknown = _UNREAD
    """Looked up only for a recipe that names its LoRA targets."""
    base: BaseMatch | None = None
    """Whether the model is the adapter's base. None if unread, or if the recipe says so."""


class _EarlierBase:
    """Compares models with an adapter's base as the trainer does, but reads no weights."""

    def __init__(self, adapter: ModelFiles, access: HubAccess) -> None:
        self._adapter, self._access = adapter, access
        self._look_up = functools.cache(self._on_hub)
        self._answers: dict[tuple[str | None, ...], Any] = {}

    def commit_in(self, model: str) -> str | Fault | Unknown | None:
        """The commit that the trainer takes for a hub model, if the recipe names none."""
        return self._once((model,), lambda: self._base.commit_in(model, self._look_up))

    def verdict(self, plan: Plan, run: RunPlan, files: ModelFiles) -> BaseMatch:
        assert run.recipe
        location = files.location
        if isinstance(files.place, FolderGlance):  # The trainer sees only its copy in the bucket.
            config = (CONFIG, files.place.root / CONFIG)
            upload = next(each for each in run.uploads if config in each.files)
            location = upload.folder(plan.names.uploads)
        model = contents_of(location, files.place, files.entries)
        match = self._once((location, model.commit), lambda: self._base.match(model, self._look_up))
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


def observe_models(
    plan: Plan, runs: Sequence[RunPlan], *, offline: bool, token: str | None
) -> dict[str, ModelFacts]:
    recipes = {run.name: run.recipe for run in runs if run.recipe}
    access = {run.name: HubAccess.of(plan, run, token, offline=offline) for run in runs}
    earlier = {
        name: Address(recipe.lora.start_from, None, ADAPTER_CONFIG, access[name])
        for name, recipe in recipes.items()
        if recipe.lora and recipe.lora.start_from
    }

    def look_at_adapter(address: Address) -> tuple[Fetched, _EarlierBase | None]:
        files = fetch(address, plan.stack.folder, plan.emulator)
        return files, _EarlierBase(files, address.access) if isinstance(files, ModelFiles) else None

    adapters = once_each(earlier, look_at_adapter)
    bases = {name: base for name, (_, base) in adapters.items() if base}
    addresses, verdicts = {}, dict[str, BaseMatch]()
    for name, recipe in recipes.items():
        revision: str | Fault | Unknown | None = recipe.model_revision
        if name in bases and not revision and is_hub_name(recipe.model, plan.stack.folder):
            revision = bases[name].commit_in(recipe.model)
        if isinstance(revision, Fault | Unknown):  # The base's commit could not be found.
            verdicts[name], revision = revision, None
        addresses[name] = Address(recipe.model, revision, CONFIG, access[name])
    with_targets = {addresses[name] for name, recipe in recipes.items() if named_targets(recipe)}

    def look(address: Address) -> tuple[Fetched, list[str] | Unknown]:
        files = fetch(address, plan.stack.folder, plan.emulator)
        if not isinstance(files, ModelFiles):
            return files, files if isinstance(files, Unknown) else _UNREAD
        return files, stored_layers(files) if address in with_targets else _UNREAD

    found, facts = once_each(addresses, look), {}
    for run in runs:
        files, layers = found[run.name]
        adapter, base = adapters.get(run.name, (None, None))
        verdict = verdicts.get(run.name)
        lora = recipes[run.name].lora
        if base and isinstance(files, ModelFiles) and not (lora and lora.same_base):
            verdict = verdict or base.verdict(plan, run, files)
        unknown = files if isinstance(files, Unknown) else _UNREAD
        config = files.config if isinstance(files, ModelFiles) else unknown
        facts[run.name] = ModelFacts(config, files, adapter, layers, verdict)
    return facts


def named_targets(recipe: Recipe) -> list[str]:
    if not recipe.lora or recipe.lora.targets in ("all-linear", ["all-linear"]):
        return []
    return recipe.lora.target_names
