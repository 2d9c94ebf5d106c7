"""Find a model or an adapter, pin it to one revision, and bring its files to this machine."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.model.hub_model import FILES_AT_ONCE, HubModel
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.model_files import (
    ADAPTER_CONFIG,
    CONFIG,
    Algorithm,
    Contents,
    checksummed_files,
    revision_of,
    small_files,
)
from tuneup_trainer.spec.run import local_path
from tuneup_trainer.storage import open_store, sha256_of
from tuneup_trainer.storage.store import checksum_of


@dataclass(frozen=True)
class Source:
    name: str
    """How a saved adapter refers to it."""
    path: str
    """The folder that transformers is given."""
    revision: str
    """The hub's commit, or a checksum of the files."""
    contents: Contents = field(compare=False, repr=False)

    @property
    def commit(self) -> str | None:
        return self.contents.commit

    @property
    def on_hub(self) -> bool:
        return self.commit is not None


def is_hub_name(location: str, inputs: Inputs) -> bool:
    is_a_path = location.startswith((".", "/", "~")) or "://" in location
    return not (is_a_path or local_path(location, inputs.base).exists())


def find_model(
    location: str, revision: str | None, inputs: Inputs, config: str = CONFIG, weights: bool = True
) -> Source:
    """Fetch the small files, and with `weights` those too. An adapter has its own `config`."""
    key = "model" if config == CONFIG else "lora.start_from"
    if location.startswith("gs://"):
        return _in_bucket(key, location, config, inputs, weights)
    if not is_hub_name(location, inputs):
        return _in_folder(key, location, config, inputs, weights)
    model = HubModel(key, location, revision, config, inputs.patience)
    model.fetch(weights=weights)
    return Source(location, str(model.folder), model.commit, model.contents)


def _in_bucket(key: str, location: str, config: str, inputs: Inputs, weights: bool) -> Source:
    from tuneup_trainer.storage.bucket import BucketStore

    listed = open_store(location, patience=inputs.patience).checksums()
    folder = inputs.scratch / key
    _require(key, location, config, listed)

    def fetch(name: str) -> Path:
        # Another process on this node may have fetched it already.
        if not (path := folder / name).exists():
            BucketStore(location, None, inputs.patience).fetch(name, path)
        return path

    def checksum(algorithm: Algorithm, name: str) -> str:
        return listed[name] if algorithm == "crc32c" else sha256_of(fetch(name))

    counted = {name: listed[name] for name in checksummed_files(listed, weights=weights)}
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        list(pool.map(fetch, sorted({*counted, *small_files(listed)})))
    contents = Contents(location, None, listed, lambda name: fetch(name).read_bytes(), checksum)
    return Source(location, str(folder), revision_of(counted), contents)


def _in_folder(key: str, location: str, config: str, inputs: Inputs, weights: bool) -> Source:
    if not (folder := local_path(location, inputs.base)).is_dir():
        remedy = "use a folder, a gs:// prefix or a hub name"
        raise BadInput.of(key, location, "is not a folder", remedy)
    names = [path.name for path in folder.iterdir() if path.is_file()]
    _require(key, location, config, names)
    counted = {name: sha256_of(folder / name) for name in checksummed_files(names, weights=weights)}

    def checksum(algorithm: Algorithm, name: str) -> str:
        is_known = algorithm == "sha256" and name in counted
        return counted[name] if is_known else checksum_of(algorithm, folder / name)

    contents = Contents(str(folder), None, names, lambda n: (folder / n).read_bytes(), checksum)
    return Source(str(folder), str(folder), revision_of(counted), contents)


def _require(key: str, location: str, config: str, names: Collection[str]) -> None:
    if config not in names:
        remedy = "name the folder that holds it"
        if ADAPTER_CONFIG in names:
            remedy = "this is an adapter: name its base as model, and this as lora.start_from"
        raise BadInput.of(key, location, f"has no {config}", remedy)
