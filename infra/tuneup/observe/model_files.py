"""The small files of a model or an adapter, from the hub, a bucket or a folder."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuneup.observe import Unknown, cache
from tuneup.observe.hub import HubAccess, HubRepo
from tuneup.observe.parallel import once_each
from tuneup_trainer.spec import BadInput, Fault
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.glance import FolderGlance, Glance
from tuneup_trainer.storage.store import Entry

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_DESCRIBES = re.compile(
    r"(config|tokenizer\w*|special_tokens_map|added_tokens|chat_template|vocab|merges|tekken)"
    r"\.(json|txt|jinja)|.*\.(model|tiktoken)"
)
_LARGEST_FILE = 64 << 20
_NOT_A_LAYER = re.compile(r"norm|^ln(_|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    location: str
    revision: str | None
    config_name: str
    access: HubAccess


@dataclass(frozen=True)
class ModelFiles:
    config: Mapping[str, Any]
    contents: Mapping[str, bytes] = field(repr=False)
    """The config and the tokenizer."""
    place: Glance
    entries: Mapping[str, Entry]
    commit: str | None
    restricted: bool
    """Whether it takes a token."""
    untried: str | None
    """Why it is not known that the run's own token opens it."""


Fetched = ModelFiles | Fault | Unknown


def fetch(address: Address, base: Path, emulator: str | None) -> Fetched:
    try:
        return _read(address, _open(address, base, emulator))
    except BadInput as error:
        return error.faults[0]
    except StorageError as error:
        return Unknown(str(error))


def _open(address: Address, base: Path, emulator: str | None) -> Glance:
    if address.location.startswith("gs://"):
        if address.access.offline:
            raise StorageError("Offline.")
        from tuneup_trainer.storage.bucket_glance import BucketGlance

        return BucketGlance(address.location, emulator)
    folder = base / Path(address.location).expanduser()
    if (folder / CONFIG).is_file() or (folder / ADAPTER_CONFIG).is_file():
        return FolderGlance(folder)
    return HubRepo("model", address.location, address.revision, address.access)


def _read(address: Address, place: Glance) -> ModelFiles:
    entries = {name: entry for name, entry in place.entries().items() if "/" not in name}
    name, hub = address.config_name, place if isinstance(place, HubRepo) else None
    if name not in entries:
        remedy = "name the folder that holds it, such as a run's adapter/ or merged/"
        if ADAPTER_CONFIG in entries:
            remedy = "this is an adapter: name its base as model, and this as lora.start_from"
        raise BadInput.of("", None, f"has no {name}" if entries else "holds no files", remedy)

    def whole(name: str) -> bytes:
        if (size := entries[name].size) > _LARGEST_FILE:
            raise StorageError(f"{name} is too large to read in a preview.")
        return place.part(name, 0, size) if size else b""

    def remembered(name: str) -> bytes:
        assert hub
        key = cache.key_of(hub.page, hub.commit, name, repr(entries[name]))
        if (content := cache.recall(key)) is None:
            cache.keep(key, content := whole(name))
        return content

    # First, and alone: a gated repository lists its files to anyone, and refuses here.
    contents = {name: whole(name)}
    if not isinstance(config := _parsed(contents[name]), dict):
        raise BadInput.of("", None, f"has a {name} that is not a JSON object", "save it again")
    if not any(name.endswith((".safetensors", ".bin")) for name in entries):
        remedy = "use a copy with .safetensors files; GGUF and ONNX cannot be trained"
        raise BadInput.of("", None, "has no weights", remedy)
    if not (hub and name == ADAPTER_CONFIG):  # The trainer takes no tokenizer from those.
        others = {n: n for n in entries if _DESCRIBES.fullmatch(n) and n not in contents}
        contents |= once_each(others, remembered if hub else whole)
    if hub:
        return ModelFiles(config, contents, place, entries, hub.commit, hub.restricted, hub.untried)
    return ModelFiles(config, contents, place, entries, None, restricted=False, untried=None)


def stored_layers(files: ModelFiles) -> list[str] | Unknown:
    """The layers that have weights, from an index or a safetensors header."""
    index, single = "model.safetensors.index.json", "model.safetensors"
    tensors = None
    try:
        if index in files.entries and 0 < files.entries[index].size <= _LARGEST_FILE:
            listed = _parsed(files.place.part(index, 0, files.entries[index].size))
            tensors = listed.get("weight_map") if isinstance(listed, dict) else None
        elif single in files.entries and files.entries[single].size > 8:
            length = int.from_bytes(files.place.part(single, 0, 8), "little")
            if 0 < length <= min(_LARGEST_FILE, files.entries[single].size - 8):
                tensors = _parsed(files.place.part(single, 0, 8 + length)[8:])
    except (StorageError, BadInput) as error:
        return Unknown(str(error))
    if not isinstance(tensors, dict):
        return Unknown("Its weights have no safetensors header or index that can be read.")
    # A quantized layer keeps its weight under another name.
    stored = (name.rpartition(".") for name in tensors)
    layers = {layer for layer, _, kind in stored if re.fullmatch(r"q?weight(_packed)?", kind)}
    return sorted(name for name in layers if not _NOT_A_LAYER.search(name.rpartition(".")[2]))


def _parsed(content: bytes) -> object:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None
