"""Read some of a recipe's data as training would, and judge from that how much there is."""

import heapq
import json
import math
import random
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tuneup_trainer.data.locations import format_of
from tuneup_trainer.data.reading import Reading
from tuneup_trainer.data.rows import Row
from tuneup_trainer.data.textfile import Openable, is_gzipped
from tuneup_trainer.spec import Recipe
from tuneup_trainer.spec.outputs import DataSummary
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.ranged import ReadEnough

_WHOLE_LOCAL_BYTES = 8 << 20
_WHOLE_REMOTE_BYTES = 1 << 20
_MOST_FILES = 4
_HEAD_BYTES = 1 << 19
_LONGEST = 3


@dataclass(frozen=True)
class _Limit:
    rows: int
    characters: int


_SAMPLE = _Limit(2000, 1_000_000)
_WHOLE = _Limit(200_000, 32_000_000)  # A small file can unpack into a large one.


@dataclass(frozen=True)
class Found:
    """A data file, by the name that the user knows."""

    name: str
    size: int
    content: Openable
    remote: bool


@dataclass(frozen=True)
class DataSample:
    summary: DataSummary
    """Counts of the rows that were read."""
    whole: bool
    usable_rows: int
    """How many rows of all the data can be used. An estimate, unless it was read `whole`."""
    labels: dict[str, str]
    """Each class, with the file and line where it first appears."""
    drawn: list[tuple[str, Row]]
    """Rows drawn at random, few enough to tokenize quickly. Each has its file's name."""
    longest: list[tuple[str, Row]]
    """The rows with the most characters, unless all were drawn."""
    identities: Counter[int]
    """How often each row was read, by a hash of its content."""
    files: dict[str, int]
    """Each file's size, by its name."""

    @property
    def all_drawn(self) -> bool:
        return self.whole and len(self.drawn) == self.summary.rows


def read_sample(key: str, recipe: Recipe, files: Sequence[Found]) -> DataSample:
    """Read small data whole, and large data in part. Raises BadInput where training would."""
    reading = Reading(key, recipe, None)
    chosen, limit = _choose(files)
    usable: list[tuple[str, Row]] = []
    identities: Counter[int] = Counter()
    rows, whole = 0.0, len(chosen) == len(files)
    for file in chosen:
        head, before = _Head(reading.rows_of(file.content, file.name), limit), len(usable)
        for example in reading.take(file.name, head):
            usable.append((file.name, head.last))
            identities[example.tokens[0]] += 1
        whole &= head.whole
        if not head.whole and not head.rows:
            raise StorageError(f"No row of {file.name} can be read without fetching much of it.")
        rows += (len(usable) - before) * (1 if head.whole else _times_as_many(file, head))
    reading.finish([file.name for file in chosen])
    rows *= sum(file.size for file in files) / sum(file.size for file in chosen)
    drawn, longest = _drawn(usable), []
    if len(drawn) < len(usable):
        longest = heapq.nlargest(_LONGEST, usable, key=lambda each: _characters(each[1]))
    labels, sizes = reading.first_seen, {file.name: file.size for file in files}
    return DataSample(
        reading.summary(), whole, round(rows), labels, drawn, longest, identities, sizes
    )


def _choose(files: Sequence[Found]) -> tuple[Sequence[Found], _Limit]:
    remote = [file.size for file in files if file.remote]
    few = len(remote) <= _MOST_FILES and sum(remote) <= _WHOLE_REMOTE_BYTES
    if few and sum(file.size for file in files) <= _WHOLE_LOCAL_BYTES:
        return files, _WHOLE
    filled = [file for file in files if file.size] or files
    chosen = filled[:: math.ceil(len(filled) / _MOST_FILES)]
    return chosen, _Limit(_SAMPLE.rows // len(chosen), _SAMPLE.characters // len(chosen))


class _Head:
    """A file's first rows."""

    last: Row

    def __init__(self, rows: Iterator[Row], limit: _Limit) -> None:
        self._rows, self._limit = rows, limit
        self.rows = self.characters = 0
        self.whole = False

    def __iter__(self) -> Iterator[Row]:
        with suppress(ReadEnough):
            for row in self._rows:
                if self.rows >= self._limit.rows or self.characters >= self._limit.characters:
                    return
                self.last = row
                self.rows += 1
                self.characters += _characters(row)
                yield row
            self.whole = True


def _characters(row: Row) -> int:
    try:
        return len(json.dumps(row.fields, ensure_ascii=False, default=str, skipkeys=True))
    except RecursionError:
        return _SAMPLE.characters


def _times_as_many(file: Found, head: _Head) -> float:
    """How many rows the file holds for each that was read."""
    packed = is_gzipped(file.content, file.name)
    if format_of(file.name) == "parquet" and not packed:
        from pyarrow.parquet import read_metadata

        with file.content.open("rb") as stream:
            return int(read_metadata(stream).num_rows) / head.rows
    with file.content.open("rb") as stream:
        stored = stream.read(_HEAD_BYTES)
    text, used = stored, len(stored)
    if packed:
        unpacker = zlib.decompressobj(wbits=31)
        with suppress(zlib.error):  # Damage beyond the rows that were read.
            text = unpacker.decompress(stored, 16 * _HEAD_BYTES)
            used -= len(unpacker.unconsumed_tail) + len(unpacker.unused_data)
    scale, lines = file.size / max(used, 1), text.count(b"\n") or text.count(b"\r")
    if lines and head.last.line >= head.rows > 1 and format_of(file.name) != "parquet":
        return max(scale * lines / head.last.line, 1)
    return max(scale * len(text) / head.characters, 1)


def _drawn(usable: list[tuple[str, Row]]) -> list[tuple[str, Row]]:
    """Draw rows at random, since files are often sorted. The draw is the same each time."""
    kept, characters = [], 0
    for index in random.Random(0).sample(range(len(usable)), min(len(usable), _SAMPLE.rows)):
        if characters >= _SAMPLE.characters:
            break
        kept.append(index)
        characters += _characters(usable[index][1])
    return [usable[index] for index in sorted(kept)]
