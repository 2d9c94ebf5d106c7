"""Save what was trained, in forms that plain transformers and peft load."""

import copy
import gc
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from peft.tuners.tuners_utils import check_target_module_exists

from tuneup_trainer.model.adapters import Tunable
from tuneup_trainer.model.description import Description
from tuneup_trainer.model.earlier_base import save_base_record
from tuneup_trainer.model.loading import Head, load_model
from tuneup_trainer.model.stopping import Stopping
from tuneup_trainer.spec import Recipe, RunRecord
from tuneup_trainer.spec.outputs import EffectiveSettings

_SHARD_SIZE = "2GB"  # Saving copies one shard at a time.


def save_tuned(
    tunable: Tunable,
    trained: dict[str, torch.Tensor],
    description: Description,
    stopping: Stopping,
    folder: Path,
) -> None:
    """`trained` holds whole tensors on the CPU, whatever the placement."""
    model = tunable.model
    if tunable.peft:
        weights = {f"base_model.model.{name}": tensor for name, tensor in trained.items()}
        _sort_names(tunable.peft.peft_config["default"])
        tunable.peft.save_pretrained(str(folder), state_dict=weights, save_embedding_layers=False)
        save_base_record(description.source, folder)
        if not model.can_generate():  # peft saves neither label names nor the padding token.
            config = copy.deepcopy(model.config)
            vars(config).pop("quantization_config", None)
            config.save_pretrained(folder)
    else:
        buffers = {name for name, _ in model.named_buffers()} & model.state_dict().keys()
        weights = trained | {name: model.get_buffer(name).cpu() for name in buffers}
        model.save_pretrained(folder, state_dict=weights, max_shard_size=_SHARD_SIZE)
    _save_text_settings(model, description, stopping, folder)


def _save_text_settings(
    model: Any, description: Description, stopping: Stopping, folder: Path
) -> None:
    description.tokenizer.save_pretrained(folder)
    if model.can_generate():
        settings = copy.deepcopy(model.generation_config)
        settings.eos_token_id = stopping.ids
        settings._from_model_config = False
        settings.to_json_file(folder / "generation_config.json")


def _sort_names(config: Any) -> None:
    """peft keeps layers' names in sets, whose order would differ from one process to the next."""
    vars(config).update({k: sorted(v) for k, v in vars(config).items() if isinstance(v, set)})


def device_for_exporting(settings: EffectiveSettings) -> torch.device:
    """Where to load the model to export it. One that was sharded fits on no single GPU."""
    return torch.device("cpu" if settings.sharded else settings.device)


def save_merged(
    head: Head,
    recipe: Recipe,
    description: Description,
    record: RunRecord,
    stopping: Stopping,
    adapter: Path,
    folder: Path,
) -> None:
    """Merge in place, into a fresh load. The caller must have let go of the trained model."""
    gc.collect()
    torch.cuda.empty_cache()
    device = device_for_exporting(record.settings)
    model = load_model(head, recipe, description, record.settings, record.data, device).model
    if recipe.train.quantize:
        # The adapter corrects the rounded weights that it was trained on, not the originals.
        model = model.dequantize()
    _untie_if_adapted(model, adapter)
    merged: Any = PeftModel.from_pretrained(model, adapter)
    model = merged.merge_and_unload(safe_merge=True)
    model.save_pretrained(folder, max_shard_size=_SHARD_SIZE)
    _save_text_settings(model, description, stopping, folder)


def _untie_if_adapted(model: Any, adapter: Path) -> None:
    """An update to the head or the embeddings must not reach the other through a shared weight."""
    head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
    if head is None or head.weight is not embeddings.weight:
        return
    config: Any = PeftConfig.from_pretrained(str(adapter))
    tied = [name for name, module in model.named_modules() if module in (head, embeddings)]
    if any(check_target_module_exists(config, name) for name in tied):
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = False
        model.config.get_text_config().tie_word_embeddings = False
