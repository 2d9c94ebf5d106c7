"""Keep an adapter with its base: record the base on saving, and require it on training further."""

import functools
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import get_args

from huggingface_hub import is_offline_mode

from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.model.hub_model import FILES_AT_ONCE, HubModel
from tuneup_trainer.model.source import Source, find_model, is_hub_name
from tuneup_trainer.spec import BadInput, Recipe
from tuneup_trainer.spec.adapter_base import BASE_RECORD, AdapterBase, BaseRecord, Match
from tuneup_trainer.spec.model_files import CONFIG, Algorithm, Contents
from tuneup_trainer.spec.run import local_path
from tuneup_trainer.storage import StorageError

log = logging.getLogger(__name__)

_PATIENCE_WITHOUT_HUB_SECONDS = 20


def find_base(recipe: Recipe, adapter: Source, inputs: Inputs, *, weights: bool) -> Source:
    """The recipe's model, by default at the adapter's commit. Refuses one that is not its base."""
    assert recipe.lora
    base, on_hub = AdapterBase.of(adapter.contents), is_hub_name(recipe.model, inputs)
    # A run whose model is a copy may have no way to the hub.
    patience = inputs.patience if on_hub else min(inputs.patience, _PATIENCE_WITHOUT_HUB_SECONDS)

    @functools.cache
    def look_up(name: str, revision: str | None) -> Contents | None:
        try:
            return HubModel("model", name, revision, CONFIG, patience).contents
        except BadInput:
            return None
        except StorageError as error:
            if on_hub and not is_offline_mode():
                raise
            log.info("%s", error)
            return None

    revision = recipe.model_revision or (base.commit_in(recipe.model, look_up) if on_hub else None)
    source = find_model(recipe.model, revision, inputs, weights=weights)
    if recipe.lora.same_base:
        if base.record and base.match(source.contents, look_up) is Match.OTHER_WEIGHTS:
            log.warning("%s has other weights than the adapter was trained on.", recipe.model)
        return source
    # Other tools record a folder as it was typed.
    if base.name and str(local_path(base.name, inputs.base)) == source.name:
        base = replace(base, name=source.name)
    if (match := base.match(source.contents, look_up)) is not Match.SAME:
        raise BadInput([base.fault(recipe, source.contents, match)])
    return source


def save_base_record(base: Source, folder: Path) -> None:
    """Record the base's SHA-256 and CRC32C, so that any copy is recognised without a download."""
    names = base.contents.weight_files()
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        checksums = {
            algorithm: pool.map(functools.partial(base.contents.checksum, algorithm), names)
            for algorithm in get_args(Algorithm)
        }
        record = {key: dict(zip(names, own, strict=True)) for key, own in checksums.items()}
    (folder / BASE_RECORD).write_bytes(BaseRecord.model_validate(record).to_bytes())
