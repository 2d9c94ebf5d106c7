"""What can be learnt about a recipe's model without its weights."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tuneup.observe import Unknown
from tuneup.observe.hub import HubAccess, HubRepo
from tuneup.observe.model_files import Fetched, ModelFiles, contents_of, fetch, stored_layers
from tuneup.observe.parallel import for_each, once
from tuneup.plan.stack import Plan, RunPlan
from tuneup_trainer.spec import BadInput, Fault, Recipe
from tuneup_trainer.spec.adapter_base import AdapterBase, Match
from tuneup_trainer.spec.model_files import Contents
from tuneup_trainer.storage import StorageError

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


def observe_models(
    plan: Plan, runs: Sequence[RunPlan], *, offline: bool, token: str | None
) -> dict[str, ModelFacts]:
    """Compares a model with an adapter's base as the trainer does, but reads no remote weights."""
    files_at, layers_of = _fact(functools.partial(fetch, plan)), once(stored_layers)
    base_of, on_hub = once(lambda adapter: AdapterBase.of(adapter.listed)), once(_on_hub)

    @_fact
    def base_commit(adapter: ModelFiles, model: str, access: HubAccess) -> str | None:
        return base_of(adapter).commit_in(model, functools.partial(on_hub, access))

    @_fact
    def match(adapter: ModelFiles, model: ModelFiles, access: HubAccess) -> Match:
        return base_of(adapter).match(model.listed, functools.partial(on_hub, access))

    def look(name: str) -> ModelFacts:
        recipe = plan.runs[name].recipe
        assert recipe
        access, lora = HubAccess.of(plan, plan.runs[name], token, offline=offline), recipe.lora
        adapter, revision = None, recipe.model_revision
        base: BaseMatch | None = None
        if lora and lora.start_from:
            adapter = files_at("lora.start_from", lora.start_from, None, access)
        is_on_hub = "://" not in recipe.model and ("model", recipe.model) not in plan.local
        if isinstance(adapter, ModelFiles) and is_on_hub and not revision:
            # The trainer takes the commit that the adapter was trained on.
            found = base_commit(adapter, recipe.model, access)
            base, revision = (found, None) if isinstance(found, Fault | Unknown) else (None, found)
        files = files_at("model", recipe.model, revision, access)
        if not isinstance(files, ModelFiles):
            unknown = files if isinstance(files, Unknown) else _UNREAD
            return ModelFacts(unknown, files, adapter, unknown, base)
        if isinstance(adapter, ModelFiles) and lora and not (base or lora.same_base):
            base = match(adapter, files, access)
            if isinstance(base, Match) and base is not Match.SAME:
                base = base_of(adapter).fault(recipe, files.listed, base)
        layers = layers_of(files) if named_targets(recipe) else _UNREAD
        return ModelFacts(files.config, files, adapter, layers, base)

    return for_each([run.name for run in runs], look)


def _fact(look: Callable[..., T]) -> Callable[..., T | Fault | Unknown]:
    """Look once for each question, and give a refusal or a failure as the answer."""

    def ask(*question: object) -> T | Fault | Unknown:
        try:
            return look(*question)
        except BadInput as error:
            return error.faults[0]
        except StorageError as error:
            return Unknown(str(error))

    return once(ask)


def _on_hub(access: HubAccess, name: str, revision: str | None) -> Contents | None:
    try:
        repo = HubRepo("model", name, revision, access)
    except BadInput:
        return None
    return contents_of(name, repo, repo.entries())


def named_targets(recipe: Recipe) -> list[str]:
    if not recipe.lora or recipe.lora.targets in ("all-linear", ["all-linear"]):
        return []
    return recipe.lora.target_names
