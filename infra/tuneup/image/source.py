"""What goes into the image, as bytes that are the same in every clone."""

import hashlib
import io
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import deflate

import tuneup_trainer

TRAINER = Path(tuneup_trainer.__file__).parent
CODE_FOLDER = "opt/tuneup"
_CODE_SUFFIXES = {".py", ".jinja", ".json"}


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def build_context(variant: str) -> Path:
    return TRAINER / "image" / variant


@contextmanager
def context_for(variant: str, index_url: str | None) -> Iterator[Path]:
    """The build's files. A mirror serves the same pins, so it does not change the image's tag."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = build_context(variant)
        if index_url:
            folder = Path(shutil.copytree(folder, Path(scratch, variant)))
            steps = (folder / "Dockerfile").read_text()
            steps = re.sub(r"(?m)^FROM .*", rf"\g<0>\nARG PIP_INDEX_URL={index_url}", steps)
            (folder / "Dockerfile").write_text(steps)
        yield folder


def dependency_tag(variant: str, base: str | None, rebuild: str | None = None) -> str:
    choices = (base or "") + ("" if rebuild is None else f"\n{rebuild}")
    key = hashlib.sha256(_context(build_context(variant)) + choices.encode()).hexdigest()
    return f"dependencies-{variant}-{key[:16]}"


def packed_context(folder: Path) -> bytes:
    """A build's files as a .tar.gz, for a builder on another machine."""
    return Layer(_context(folder)).compressed


def _context(folder: Path) -> bytes:
    return _archive(folder, "", lambda x: x.name == "Dockerfile" or x.suffix in (".py", ".txt"))


@dataclass(frozen=True)
class Layer:
    archive: bytes

    @property
    def diff_id(self) -> str:
        return digest_of(self.archive)

    @property
    def compressed(self) -> bytes:
        """A pinned libdeflate gives the same bytes everywhere. Python's zlib differs by build."""
        return bytes(deflate.gzip_compress(self.archive, 6))


def code_layer() -> Layer:
    def is_code(path: Path) -> bool:
        return path.parts[0] != "image" and path.suffix in _CODE_SUFFIXES

    return Layer(_archive(TRAINER, f"{CODE_FOLDER}/{TRAINER.name}/", is_code))


def layer_of(folder: Path, prefix: str, is_wanted: Callable[[Path], bool]) -> Layer:
    """The files byte for byte, as installed packages need."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    contents = {prefix + x.as_posix(): (folder / x).read_bytes() for x in paths if is_wanted(x)}
    return Layer(_tar(contents, 0o755, tarfile.PAX_FORMAT))


def _archive(folder: Path, prefix: str, is_wanted: Callable[[Path], bool]) -> bytes:
    """Source files, with fixed line ends, as clones differ in them."""
    contents = {}
    for path in (each.relative_to(folder) for each in folder.rglob("*") if each.is_file()):
        # Editors and Python leave files lying about.
        if is_wanted(path) and not any(x.startswith((".", "__pycache__")) for x in path.parts):
            contents[prefix + path.as_posix()] = (
                (folder / path).read_bytes().replace(b"\r\n", b"\n")
            )
    return _tar(contents, 0o644, tarfile.USTAR_FORMAT)


def _tar(contents: dict[str, bytes], mode: int, form: int) -> bytes:
    """With fixed times, owners and order."""
    folders = {parent.as_posix() for name in contents for parent in Path(name).parents} - {"."}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        for name in sorted([*folders, *contents]):
            entry = tarfile.TarInfo(name)
            content = contents.get(name, b"")
            entry.size, entry.mode = len(content), mode
            if name in folders:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
