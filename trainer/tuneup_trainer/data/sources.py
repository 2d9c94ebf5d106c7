"""Bring each data file to this machine, one at a time."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tuneup_trainer.data.locations import (
    GLOB,
    Named,
    data_files,
    local_files,
    matches,
    names_one_file,
    no_data_files,
    passed_over,
    refuse_passed_over,
)
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.outputs import DataFile
from tuneup_trainer.storage import Store, open_store, sha256_of
from tuneup_trainer.storage.hub import LISTING_SECONDS, ask_hub, provide_token

_SPLITS = {"data.train": ("train",), "data.eval": ("validation", "valid", "dev", "eval", "test")}


@dataclass(frozen=True)
class Inputs:
    """What it takes to reach a run's data and models."""

    base: Path
    """The folder that relative paths start from."""
    scratch: Path
    patience: float = 60
    _buckets: dict[str, Store] = field(default_factory=dict, compare=False)

    def bucket(self, name: str) -> Store:
        """A bucket's store. It is kept, since each new one would have to sign in."""
        if name not in self._buckets:
            self._buckets[name] = open_store(f"gs://{name}", patience=self.patience)
        return self._buckets[name]


def fetch_files(
    key: str, location: str, inputs: Inputs, *, all_or_none: bool = False
) -> Iterator[tuple[Path, DataFile]]:
    """Each file that `location` names. A downloaded copy lasts until the next is asked for.

    `all_or_none` refuses to pass over a file that may hold rows.
    """
    if location.startswith("gs://"):
        return _from_bucket(key, location, inputs, all_or_none=all_or_none)
    if location.startswith("hf://"):
        return _from_hub(key, location, inputs, all_or_none=all_or_none)
    if "://" in location:
        raise BadInput.of(key, location, "cannot be read", "use a local path, gs:// or hf://")
    return _from_disk(location, inputs.base, all_or_none=all_or_none)


def _from_disk(location: str, base: Path, *, all_or_none: bool) -> Iterator[tuple[Path, DataFile]]:
    try:
        local_files(location, base)
    except BadInput as beside_the_run_file:
        try:
            local_files(location, base := Path.cwd())
        except BadInput:
            raise beside_the_run_file from None
    for path in local_files(location, base, all_or_none=all_or_none):
        name = str(path.relative_to(base) if path.is_relative_to(base) else path)
        try:
            yield path, DataFile(location=name, sha256=sha256_of(path))
        except PermissionError:
            raise BadInput.of(name, None, "may not be read", "check its permissions") from None


def select_files(location: str, names: list[str], pattern: str, *, all_or_none: bool) -> list[str]:
    """The data files that a file name, folder or glob picks out of a full listing."""
    if pattern in names and not GLOB.search(pattern):
        return [pattern]
    named = _named(names, pattern)
    found = data_files(named)
    if all_or_none or not found:
        refuse_passed_over(location, passed_over(named))
    if not found:
        raise no_data_files(location)
    return found


def _named(names: list[str], pattern: str) -> Named:
    if GLOB.search(pattern):
        return {name: Path(name).name for name in sorted(names) if matches(name, pattern)}
    folder = pattern.rstrip("/") + "/" if pattern else ""
    return {name: name.removeprefix(folder) for name in sorted(names) if name.startswith(folder)}


def _from_bucket(
    key: str, location: str, inputs: Inputs, *, all_or_none: bool
) -> Iterator[tuple[Path, DataFile]]:
    bucket, _, pattern = location.removeprefix("gs://").partition("/")
    store = inputs.bucket(bucket)
    names = [pattern]
    if not names_one_file(location):
        listed = store.list(GLOB.split(pattern)[0])
        names = select_files(location, listed, pattern, all_or_none=all_or_none)
    copy = inputs.scratch / "download"
    for name in names:
        address = f"gs://{bucket}/{name}"
        try:
            generation = store.download(name, copy)
        except FileNotFoundError:
            raise BadInput.of(key, address, "does not exist", "check the address") from None
        yield copy, DataFile(location=address, sha256=sha256_of(copy), generation=generation)
        copy.unlink()


def _from_hub(
    key: str, location: str, inputs: Inputs, *, all_or_none: bool
) -> Iterator[tuple[Path, DataFile]]:
    from huggingface_hub import HfApi

    repo, revision, pattern = hub_address(key, location)
    provide_token(inputs.patience)
    hub = HfApi()
    listing = partial(hub.dataset_info, repo, revision=revision, timeout=LISTING_SECONDS)
    info = ask_hub(listing, key, location, "the list of files", inputs.patience)
    listed = [file.rfilename for file in info.siblings or []]
    for name in select_hub_files(key, location, listed, pattern, all_or_none=all_or_none):
        download = partial(hub.hf_hub_download, repo, name, repo_type="dataset", revision=info.sha)
        path = Path(ask_hub(download, key, location, name, inputs.patience))
        pinned = f"hf://datasets/{repo}@{info.sha}/{name}"
        yield path, DataFile(location=pinned, sha256=sha256_of(path))


def hub_address(key: str, location: str) -> tuple[str, str | None, str]:
    """The repository, the revision, and the path or glob within."""
    from huggingface_hub import constants, errors, parse_hf_uri

    remedy = "write it as hf://OWNER/NAME, or hf://OWNER/NAME@REVISION/PATH"
    path = location.removeprefix("hf://")
    kind = constants.HF_URI_TYPE_PREFIXES.get(path.partition("/")[0], "dataset")
    if kind != "dataset":
        raise BadInput.of(key, location, f"names a hub {kind}, and not a data set", remedy)
    try:
        address = parse_hf_uri(f"hf://datasets/{path.removeprefix('datasets/')}")
    except errors.HfUriError:
        raise BadInput.of(key, location, "is not a hub data set", remedy) from None
    return address.id, address.revision, address.path_in_repo


def select_hub_files(
    key: str, location: str, listed: list[str], pattern: str, *, all_or_none: bool
) -> list[str]:
    if names_one_file(pattern or "/") or GLOB.search(pattern):
        return select_files(location, listed, pattern, all_or_none=all_or_none)
    names = select_files(location, listed, pattern, all_or_none=False)
    chosen = _split_of(key, location, names)
    if all_or_none:
        folder, splits = Path(chosen[0]).parent, _splits_in(chosen[0])
        others = passed_over(_named(listed, pattern))
        alike = [x for x in others if Path(x).parent == folder and _splits_in(x) == splits]
        refuse_passed_over(location, alike)
    return chosen


def _splits_in(name: str) -> set[str]:
    return {*re.split(r"[^a-z]+", name.lower())} & {*itertools.chain(*_SPLITS.values())}


def _split_of(key: str, location: str, names: list[str]) -> list[str]:
    """Only the split that `key` wants. Training on all splits would spoil the test."""
    words = {name: _splits_in(name) for name in names}
    splits = itertools.chain(*_SPLITS.values())
    by_split = {split: [name for name in names if split in words[name]] for split in splits}
    chosen = next((by_split[split] for split in _SPLITS[key] if by_split[split]), [])
    if key == "data.train" and not any(by_split.values()):
        chosen = names
    if len({Path(name).parent for name in chosen}) != 1:
        problem = f"has no single {_SPLITS[key][0]} split"
        remedy = f"add a folder, file or glob to the address; it holds {', '.join(names[:6])}"
        raise BadInput.of(key, location, problem, remedy)
    return chosen
