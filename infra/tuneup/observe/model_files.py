"""The small files of a model or an adapter, from the hub, a bucket or a folder."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tuneup.observe import Unknown, cache
from tuneup.observe.hub import HubAccess, HubRepo
from tuneup.observe.parallel import for_each
from tuneup_trainer.spec import BadInput, Fault
from tuneup_trainer.spec.model_files import (
    ADAPTER_CONFIG,
    CONFIG,
    Algorithm,
    Contents,
    small_files,
)
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.glance import FolderGlance, Glance
from tuneup_trainer.storage.store import Entry, checksum_of

T = TypeVar("T")

_DESCRIBING = re.compile(
    r"(config|tokenizer.*|special_tokens_map|added_tokens|chat_template|.*vocab.*|merges|tekken|dict)"
    r"\.(json|txt)"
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
    location: str
    config: Mapping[str, Any]
    contents: Mapping[str, bytes] = field(repr=False)
    """The config and the tokenizer."""
    place: Glance
    entries: Mapping[str, Entry]


Fetched = ModelFiles | Fault | Unknown


def fetch(address: Address, base: Path, emulator: str | None) -> Fetched:
    return as_fact(lambda: _read(address, _open(address, base, emulator)))


def as_fact(look: Callable[[], T]) -> T | Fault | Unknown:
    try:
        return look()
    except BadInput as error:
        return error.faults[0]
    except StorageError as error:
        return Unknown(str(error))


def is_hub_name(location: str, base: Path) -> bool:
    folder = base / Path(location).expanduser()
    is_here = (folder / CONFIG).is_file() or (folder / ADAPTER_CONFIG).is_file()
    return not (is_here or location.startswith("gs://"))


def _open(address: Address, base: Path, emulator: str | None) -> Glance:
    if address.location.startswith("gs://"):
        if address.access.offline:
            raise StorageError("Offline.")
        from tuneup_trainer.storage.bucket import BucketStore

        return BucketStore.for_preview(address.location, emulator)
    if is_hub_name(address.location, base):
        return HubRepo("model", address.location, address.revision, address.access)
    return FolderGlance(base / Path(address.location).expanduser())


def _read(address: Address, place: Glance) -> ModelFiles:
    entries = place.entries()
    name, hub = address.config_name, place if isinstance(place, HubRepo) else None
    if name not in entries:
        remedy = "name the folder that holds it, such as a run's adapter/ or merged/"
        if ADAPTER_CONFIG in entries:
            remedy = "this is an adapter: name its base as model, and this as lora.start_from"
        raise BadInput.of("", None, f"has no {name}" if entries else "holds no files", remedy)

    whole = contents_of(address.location, place, entries).read

    def remembered(name: str) -> bytes:
        assert hub
        key = cache.key_of(hub.page, hub.commit, name, repr(entries[name]))
        if (content := cache.recall(key)) is None:
            cache.keep(key, content := whole(name))
        return content

    # The config is read first: a gated repository lists its files to anyone, but refuses this.
    contents = {name: whole(name)}
    if not isinstance(config := _parsed(contents[name]), dict):
        raise BadInput.of("", None, f"has a {name} that is not a JSON object", "save it again")
    if not any("/" not in name and name.endswith((".safetensors", ".bin")) for name in entries):
        remedy = "use a copy with .safetensors files; GGUF and ONNX cannot be trained"
        raise BadInput.of("", None, "has no weights", remedy)
    others = [name for name in small_files(entries) if _describes(name) and name not in contents]
    contents |= for_each(others, remembered if hub else whole)
    return ModelFiles(address.location, config, contents, place, entries)


def _describes(name: str) -> bool:
    """Whether a small file is the config or a part of the tokenizer, and not code or a note."""
    return not name.endswith((".json", ".txt", ".py")) or bool(_DESCRIBING.fullmatch(name))


def contents_of(location: str, place: Glance, entries: Mapping[str, Entry]) -> Contents:
    def read(name: str) -> bytes:
        if (size := entries[name].size) > _LARGEST_FILE:
            raise StorageError(f"{name} is too large to read in a preview.")
        return place.part(name, 0, size) if size else b""

    def checksum(algorithm: Algorithm, name: str) -> str | None:
        if isinstance(place, FolderGlance):
            return checksum_of(algorithm, place.root / name)
        known: str = getattr(entries[name], algorithm)
        if not (known or isinstance(place, HubRepo)):
            raise StorageError("That takes a download of the weights, so the run will check it.")
        return known or None

    if isinstance(place, HubRepo):
        return Contents(place.name, place.commit, entries, read, checksum)
    return Contents(location, None, entries, read, checksum)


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
