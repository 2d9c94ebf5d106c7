"""Open a data file as text. Its name says whether it is packed with gzip."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TextIO, cast

from tuneup_trainer.data.rows import MAX_ROW_CHARS, BadRow, Notes, Row, RowTooLarge
from tuneup_trainer.spec import BadInput
from tuneup_trainer.storage.ranged import RangedFile

_MARKED = ("utf-8-sig", "utf-16", "utf-32")
# How files begin that people mistake for text.
_NOT_TEXT = {
    b"\x1f\x8b": ("is packed with gzip", "add .gz to its name, or unpack it"),
    b"PK\x03\x04": ("is a zip archive or a workbook", "unpack it, or export it as CSV"),
    b"\xd0\xcf\x11\xe0": ("is an Office document", "export it as CSV"),
    b"PAR1": ("is a Parquet file", "end its name in .parquet"),
    b"version https://git-lfs": ("is a Git LFS pointer", "fetch the data with `git lfs pull`"),
}


Openable = Path | RangedFile
"""A path, or a remote file that is fetched as it is read."""


def is_gzipped(path: Openable, name: str) -> bool:
    if name.lower().endswith(".parquet.gz"):  # Parquet with packed columns gets this name too.
        with path.open("rb") as file:
            return file.read(4) != b"PAR1"
    return name.lower().endswith(".gz") or (isinstance(path, RangedFile) and path.entry.is_gzipped)


@contextmanager
def open_bytes(path: Openable, name: str) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        yield cast(IO[bytes], gzip.open(file)) if is_gzipped(path, name) else file  # noqa: SIM115


@contextmanager
def open_text(path: Openable, name: str, encoding: str | None) -> Iterator[TextIO]:
    """`encoding` holds for a file that has no byte-order mark.

    Bytes that do not decode become surrogates, so that only their own row is bad.
    """
    try:
        with open_bytes(path, name) as file:
            head = file.read(200)
            file.seek(0)
            for magic, (problem, remedy) in _NOT_TEXT.items():
                if head.startswith(magic):
                    raise BadInput.of(name, None, problem, remedy)
            detected = json.detect_encoding(head)
            if detected in _MARKED or (detected != "utf-8" and not encoding):
                encoding = detected
            if not encoding and head.count(0) > len(head) // 8:  # UTF-8 has hardly any.
                remedy = "save it as UTF-8, or set data.encoding, such as utf-16-le"
                raise BadInput.of(name, None, "has many zero bytes, so it is not UTF-8", remedy)
            with io.TextIOWrapper(file, encoding or "utf-8", "surrogateescape") as text:
                yield text
    except gzip.BadGzipFile as error:
        remedy = "copy it again; or if it has been unpacked, remove .gz from its name"
        raise BadInput.of(name, None, f"is not valid gzip ({error})", remedy) from None
    except (UnicodeError, EOFError, zlib.error) as error:
        problem = f"is damaged or cut off ({error})"
        raise BadInput.of(name, None, problem, "export or copy it again") from None
    except PermissionError:
        raise BadInput.of(name, None, "may not be read", "check its permissions") from None


def bounded_lines(text: TextIO) -> Iterator[str | None]:
    """Each line; None for one over the limit, which is never held in memory."""
    while line := text.readline(MAX_ROW_CHARS + 1):
        if len(line) <= MAX_ROW_CHARS or line.endswith("\n"):
            # Joined files have byte-order marks in the middle, and DOS's `copy` ends with Ctrl-Z.
            yield line.lstrip("\ufeff").removesuffix("\x1a")
            continue
        yield None
        while line and not line.endswith("\n"):
            line = text.readline(MAX_ROW_CHARS)


def line_rows(
    text: TextIO, fields_of: Callable[[str], dict[str, Any] | BadRow], notes: Notes
) -> Iterator[Row]:
    """A row for each line that is not blank."""
    for number, line in enumerate(bounded_lines(text), 1):
        if line is None:
            yield Row(number, RowTooLarge())
        elif line.strip():
            yield Row(number, fields_of(line.rstrip()))
        else:
            notes.add("were blank")
