"""Bring a hub model's files into the hub client's cache, from where they load as a folder.

Given a hub name, transformers takes a file that the hub fails to serve as absent. So it is never
given one: each file in the commit's list is fetched here, or the start fails.
"""

import logging
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from huggingface_hub import (
    get_cached_repo_tree,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    is_offline_mode,
    model_info,
)
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from tuneup_trainer.model.cache import add_to_cache, fetch_cached
from tuneup_trainer.spec.model_files import CONFIG, Algorithm, Contents, small_files
from tuneup_trainer.spec.outputs import Stored
from tuneup_trainer.spec.run import MODEL_CACHE
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.hub import LISTING_SECONDS, ask_hub, provide_token
from tuneup_trainer.storage.partial import partial_beside
from tuneup_trainer.storage.store import checksum_of

log = logging.getLogger(__name__)
T = TypeVar("T")

FILES_AT_ONCE = 8
# transformers loads a model without these, and says nothing.
_MISSED_IN_SILENCE = (".jinja", "tokenizer_config.json", "generation_config.json")


class _Listing(Stored):
    name: str
    files: list[str]


class HubModel:
    """One commit of a model, or of an adapter. `config` is the file that makes it one."""

    def __init__(
        self, key: str, name: str, revision: str | None, config: str, patience: float
    ) -> None:
        self._key, self._name, self._config, self._patience = key, name, config, patience
        provide_token(patience)
        path = self._ask(config, lambda: hf_hub_download(name, config, revision=revision))
        self.folder = Path(path).parent
        self.commit = self.folder.name
        listing = self._listing()
        self.contents = Contents(
            listing.name, self.commit, listing.files, self._read, self._checksum
        )

    def fetch(self, *, weights: bool) -> None:
        """Download the small files, and with `weights` those too, several at a time."""
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(self._download, small_files(self.contents.files)))
            if weights:
                list(pool.map(self._fetch_weights, self.contents.weight_files(self._config)))

    def _listing(self) -> _Listing:
        """The commit's files. The list is cached, so an offline start knows which are missing."""
        kept = self.folder.parents[1] / "tuneup" / f"{self.commit}.json"
        with suppress(OSError, ValueError):
            return _Listing.model_validate_json(kept.read_bytes())
        if is_offline_mode():
            return self._listed_in_cache()
        try:
            listing = self._ask("the list of files", self._listed_on_hub)
        except StorageError as error:
            remedy = "If the local cache holds all of it, set HF_HUB_OFFLINE=1."
            raise StorageError(f"{error} {remedy}") from error
        with suppress(OSError), partial_beside(kept) as partial:  # A cache may be read-only.
            partial.write_text(listing.model_dump_json(), encoding="utf-8")
            partial.replace(kept)
        return listing

    def _listed_on_hub(self) -> _Listing:
        info = model_info(self._name, revision=self.commit, timeout=LISTING_SECONDS)
        files = [file.rfilename for file in info.siblings or []]
        if self._config not in files:
            raise ValueError(f"the list leaves out {self._config}")
        return _Listing(name=info.id, files=files)

    def _listed_in_cache(self) -> _Listing:
        """The files in a cache that another program filled, and any needed ones that it skipped."""
        paths = (path for path in self.folder.rglob("*") if not path.is_dir())
        files = {path.relative_to(self.folder).as_posix() for path in paths}
        with suppress(CachedRepoTreeNotFoundError):
            listed = get_cached_repo_tree(self._name, revision=self.commit)
            files |= {file.path for file in listed if file.path.endswith(_MISSED_IN_SILENCE)}
        return _Listing(name=self._name, files=sorted(files))

    def _fetch_weights(self, name: str) -> None:
        if (path := self.folder / name).exists():
            return
        root = os.environ.get(MODEL_CACHE, "").strip().rstrip("/") if self._config == CONFIG else ""
        cache = f"{root}/{self.commit}"
        sha256 = self._sha256_on_hub(name) if root else None
        if root and not sha256:
            log.warning("%s is not cached, because the hub gives no SHA-256 for it.", name)
        if sha256 and fetch_cached(cache, name, sha256, path, self._patience):
            return
        self._download(name)
        if sha256:  # Neither training nor its end waits. An upload cut short leaves no object.
            arguments = cache, name, path, self._patience
            threading.Thread(target=add_to_cache, args=arguments, name="cache", daemon=True).start()

    def _download(self, name: str) -> Path:
        path = self._ask(name, lambda: hf_hub_download(self._name, name, revision=self.commit))
        return Path(path)

    def _read(self, name: str) -> bytes:
        return self._download(name).read_bytes()

    def _checksum(self, algorithm: Algorithm, name: str) -> str | None:
        if (path := self.folder / name).exists():
            return checksum_of(algorithm, path)
        return self._sha256_on_hub(name) if algorithm == "sha256" else None

    def _sha256_on_hub(self, name: str) -> str | None:
        """A large file's ETag, which the hub gives only to those who may read the file."""
        url = hf_hub_url(self._name, name, revision=self.commit)
        etag = self._ask(name, lambda: get_hf_file_metadata(url)).etag or ""
        return etag if re.fullmatch(r"[0-9a-f]{64}", etag) else None

    def _ask(self, what: str, request: Callable[[], T]) -> T:
        return ask_hub(request, self._key, self._name, what, self._patience)
