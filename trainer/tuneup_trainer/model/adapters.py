"""Decide which weights are trained."""

import logging
import warnings
from dataclasses import replace
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from transformers.pytorch_utils import Conv1D

from tuneup_trainer.model.description import Description, unloadable_is_bad_input
from tuneup_trainer.model.loading import LoadedModel
from tuneup_trainer.model.source import Source
from tuneup_trainer.model.stopping import Stopping
from tuneup_trainer.spec import BadInput, Recipe
from tuneup_trainer.spec.recipe import Lora

log = logging.getLogger(__name__)

_STATE_SPACE = ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h")
_ALIKE = 0.05  # Two rows this close, as a share of their length, were not told apart in training.


def make_tunable(
    recipe: Recipe, description: Description, loaded: LoadedModel, stopping: Stopping
) -> LoadedModel:
    if not recipe.lora:
        return loaded
    torch.manual_seed(recipe.train.seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects it for each layer.
        if description.earlier_adapter:
            peft = _continue(recipe, recipe.lora, description.earlier_adapter, loaded)
        else:
            peft = _create(recipe, recipe.lora, loaded, stopping)
    config = peft.peft_config["default"]
    config.base_model_name_or_path = description.source.name
    config.revision = description.source.commit
    for parameter in peft.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    for module in peft.modules():
        # Autocast decides the precision; peft would first copy each input to fp32.
        if hasattr(module, "cast_input_dtype_enabled") and not config.use_dora:
            module.cast_input_dtype_enabled = False
    return replace(loaded, model=peft.get_base_model(), peft=peft)


def _create(recipe: Recipe, lora: Lora, loaded: LoadedModel, stopping: Stopping) -> Any:
    alpha = lora.alpha or 2 * lora.rank
    options: dict[str, Any] = {
        "task_type": recipe.task_spec.peft_type,
        "r": lora.rank,
        "lora_alpha": int(alpha) if alpha == int(alpha) else alpha,
        "lora_dropout": lora.dropout,
        "use_rslora": lora.rslora,
        "use_dora": lora.dora,
        "target_modules": _targets(lora, loaded.model),
        "modules_to_save": loaded.new_modules or None,
        "trainable_token_indices": _untrained_rows(loaded.model, stopping),
    }
    if loaded.model.config.model_type in _STATE_SPACE and lora.targets == "all-linear":
        options["exclude_modules"] = ["out_proj"]  # Their kernels read its weight directly.
    try:
        return get_peft_model(loaded.model, LoraConfig(**options))
    except ValueError as error:
        problem = f"cannot be adapted: {str(error).partition('. ')[0]}"
        raise BadInput.of("lora.targets", lora.targets, problem, "name other layers") from error


def _continue(recipe: Recipe, lora: Lora, source: Source, loaded: LoadedModel) -> Any:
    def misfit(problem: str) -> BadInput:
        remedy = "use the model and task that it was trained for"
        return BadInput.of("lora.start_from", lora.start_from, problem, remedy)

    with unloadable_is_bad_input("lora.start_from", source.name):
        config: Any = PeftConfig.from_pretrained(source.path)
        if config.peft_type != "LORA" or config.task_type not in (None, recipe.task_spec.peft_type):
            raise misfit(f"is not a LoRA adapter for {recipe.task}")
        if "dropout" in lora.model_fields_set:
            config.lora_dropout = lora.dropout
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "Found missing adapter keys")
                return PeftModel.from_pretrained(
                    loaded.model, source.path, config=config, is_trainable=True
                )
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, UserWarning, KeyError):
            raise misfit("has weights that do not fit this model") from None


def _targets(lora: Lora, model: Any) -> str | list[str]:
    if (targets := lora.target_names) == ["all-linear"]:
        return "all-linear"
    kinds = (torch.nn.Linear, torch.nn.Embedding, Conv1D)
    layers = [name for name, module in model.named_modules() if isinstance(module, kinds)]
    # peft is content when any one name matches, which would hide a misspelling.
    for target in targets:
        if not any(f".{layer}".endswith(f".{target}") for layer in layers):
            names = ", ".join(sorted({layer.rpartition(".")[2] for layer in layers}))
            raise BadInput.of("lora.targets", target, "matches no layer", f"choose from {names}")
    return targets


def _untrained_rows(model: Any, stopping: Stopping) -> dict[str, list[int]] | None:
    """The embeddings to train for chat tokens that a base model never saw.

    Such tokens have nearly the same output row as other unused ones, so no adapter on the layers
    could ever make one of them the most likely.
    """
    tokens = stopping.control_tokens
    if not tokens or model.get_output_embeddings() is None:
        return None
    head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
    rows = head.weight.detach()
    own = rows[tokens].float()
    distances = torch.cat([torch.cdist(own, part.float()) for part in rows.split(8192)], dim=1)
    alike = (distances <= _ALIKE * own.norm(dim=1, keepdim=True)).sum(dim=1)
    untrained = [token for token, count in zip(tokens, alike.tolist(), strict=True) if count > 1]
    # Not every server loads an adapter with embeddings, so only when stopping depends on it.
    if not set(untrained) & set(stopping.ids):
        return None
    log.info("The model never learnt the chat tokens %s; training their embeddings too.", untrained)
    layers = [embeddings] if head.weight is embeddings.weight else [embeddings, head]
    return {name: untrained for name, module in model.named_modules() if module in layers}
