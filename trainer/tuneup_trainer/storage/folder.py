"""A local folder with a bucket's guarantees."""

import errno
import fcntl
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tuneup_trainer.storage.partial import PARTIAL, partial_beside, remove_partial_files
from tuneup_trainer.storage.store import ABSENT, Conflict, Entry, StorageError, Store, checksum_of

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.address = str(root)

    def read(self, name: str) -> bytes | None:
        with self._using(name) as path:
            return path.read_bytes() if path.exists() else None

    def download(self, name: str, path: Path) -> int:
        if not (self.root / name).is_file():
            raise FileNotFoundError(errno.ENOENT, "No such file", str(self.root / name))
        with self._using(name) as source:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, path)
            return _generation(path)

    def put(
        self, name: str, source: io.BufferedIOBase, *, if_generation: int | None = None
    ) -> None:
        with self._using(name) as target, partial_beside(target) as partial:
            with partial.open("wb") as file:
                shutil.copyfileobj(source, file, 1 << 20)
                file.flush()
                os.fsync(file.fileno())
            with _locked(target.parent) as folder:
                if if_generation is not None and _generation(target) != if_generation:
                    raise Conflict(f"{target} was changed by another writer")
                partial.replace(target)
                os.fsync(folder)

    def append(self, name: str, data: bytes, size: int) -> None:
        with self._using(name) as target, _locked(target.parent):
            if not target.is_file() or target.stat().st_size != size:
                raise Conflict(f"{target} was changed by another writer")
            with target.open("ab") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())

    def entry(self, name: str) -> Entry | None:
        with self._using(name) as path:
            if not path.is_file():
                return None
            return Entry(path.stat().st_size, crc32c=checksum_of("crc32c", path))

    def part(self, name: str, start: int, size: int) -> bytes:
        with self._using(name) as path, path.open("rb") as file:
            file.seek(start)
            return file.read(size)

    def exists(self, name: str) -> bool:
        with self._using(name) as path:
            return path.is_file()

    def generation(self, name: str) -> int:
        with self._using(name) as path:
            return _generation(path)

    def list(self, prefix: str = "") -> list[str]:
        files = (p for p in self.root.rglob("*") if p.is_file() and p.suffix != PARTIAL)
        names = (path.relative_to(self.root).as_posix() for path in files)
        return sorted(name for name in names if name.startswith(prefix))

    def checksums(self, prefix: str = "") -> dict[str, str]:
        with self._using(prefix):
            return {name: checksum_of("sha256", self.root / name) for name in self.list(prefix)}

    def delete(self, name: str) -> None:
        with self._using(name) as path:
            path.unlink(missing_ok=True)

    def remove_partial_files(self) -> None:
        with self._using("") as root:
            for folder in root.glob("**/"):
                remove_partial_files(folder)

    @contextmanager
    def _using(self, name: str) -> Iterator[Path]:
        """The file's path. An OSError in the block becomes a StorageError that names it."""
        try:
            yield self.root / name
        except OSError as error:
            remedy = "" if error.errno in NO_ROOM else " Check the path and its permissions."
            problem = f"Cannot use {self.root / name}: {error.strerror}."
            raise StorageError(problem + remedy) from error


def _generation(path: Path) -> int:
    # A hash of the content, since times and inode numbers can repeat from one write to the next.
    return int(checksum_of("sha256", path)[:15], 16) + 1 if path.is_file() else ABSENT


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
