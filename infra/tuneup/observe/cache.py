"""A cache between previews. A key hashes all that decides its content, so no entry is stale.

Nothing here may fail a preview: a cache that cannot be read or written only costs time.
"""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_KEPT_SECONDS = 30 * 86400
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def key_of(*parts: str | bytes) -> str:
    encoded = (x.encode(errors="surrogatepass") if isinstance(x, str) else x for x in parts)
    return hashlib.sha256(b"".join(map(_checksum, encoded))).hexdigest()


def recall(key: str) -> bytes | None:
    with suppress(OSError, RuntimeError):
        stored = (_folder() / key).read_bytes()
        if _checksum(content := stored[_CHECKSUM_BYTES:]) == stored[:_CHECKSUM_BYTES]:
            return content
    return None


def keep(key: str, content: bytes) -> None:
    with suppress(OSError, RuntimeError):  # RuntimeError: the account has no home folder
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(_checksum(content) + content)
        Path(file.name).replace(folder / key)
        for path in folder.iterdir():
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tuneup", "preflight")


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
