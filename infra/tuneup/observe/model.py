"""What can be learnt about a recipe's model without its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuneup.observe import Unknown
from tuneup.observe.earlier_base import EarlierBase, Verdict
from tuneup.observe.hub import HubAccess
from tuneup.observe.model_files import (
    Address,
    Fetched,
    ModelFiles,
    fetch,
    is_hub_name,
    stored_layers,
)
from tuneup.observe.parallel import once_each
from tuneup.plan.stack import Plan, RunPlan
from tuneup_trainer.spec import Fault, Recipe
from tuneup_trainer.spec.model_files import ADAPTER_CONFIG, CONFIG

_UNREAD = Unknown("The model was not read.")


@dataclass(frozen=True)
class ModelFacts:
    config: Mapping[str, Any] | Unknown
    files: Fetched = _UNREAD
    adapter: Fetched | None = None
    """The files of the adapter in `lora.start_from`."""
    layers: list[str] | Unknown = _UNREAD
    """Looked up only for a recipe that names its LoRA targets."""
    base: Verdict | None = None
    """Whether the model is the adapter's base. None if unread, or if the recipe says so."""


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

    def look_at_adapter(address: Address) -> tuple[Fetched, EarlierBase | None]:
        files = fetch(address, plan.stack.folder, plan.emulator)
        return files, EarlierBase(files, address.access) if isinstance(files, ModelFiles) else None

    adapters = once_each(earlier, look_at_adapter)
    bases = {name: base for name, (_, base) in adapters.items() if base}
    addresses, verdicts = {}, dict[str, Verdict]()
    for name, recipe in recipes.items():
        revision: str | Fault | Unknown | None = recipe.model_revision
        if name in bases and not revision and is_hub_name(recipe.model, plan.stack.folder):
            revision = bases[name].commit_in(recipe.model)
        if isinstance(revision, Fault | Unknown):  # The newest commit would be no answer.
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
