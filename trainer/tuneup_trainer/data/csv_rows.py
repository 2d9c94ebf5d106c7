"""Rows from CSV and TSV, as spreadsheets in any country save them."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from tuneup_trainer.data.excerpts import column
from tuneup_trainer.data.rows import (
    MAX_ROW_CHARS,
    BadRow,
    Notes,
    Row,
    RowTooLarge,
    foreign_line,
    plain_name,
)
from tuneup_trainer.data.textfile import bounded_lines
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.faults import quoted

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_TITLE_LINES = 30
_QUOTING = 'put the whole cell in quotation marks, and double each " inside it'
_A_TOTAL = BadRow("the last row looks like a total", "remove it, or move it up if it is an example")

CheckHeader = Callable[[Sequence[str]], Collection[str]]
"""Given a header's names, returns those that every row needs. Raises BadRow if it lacks some."""


@dataclass(frozen=True)
class _Header:
    line: int
    names: list[str]
    delimiter: str
    spaced: bool
    """Whether it was typed with a space after each delimiter."""
    needed: Sequence[int] = ()
    """The positions of the columns that no row can do without."""


class _Lines(Iterator[str]):
    """Feeds the csv module, and keeps the lines of the row being read."""

    def __init__(self, text: TextIO) -> None:
        self._lines = bounded_lines(text)
        self.number = 0
        self.start_row()

    def start_row(self) -> None:
        self.first, self._size = self.number + 1, 0
        self.read: list[str] = []

    def __next__(self) -> str:
        line = next(self._lines)
        self.number += 1
        self._size += len(line or "")
        if line is None or self._size > MAX_ROW_CHARS + 1:
            raise RowTooLarge
        self.read.append(line.rstrip("\n"))
        return line


def csv_rows(text: TextIO, name: str, check: CheckHeader, notes: Notes) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    header = _find_header(text, name, check)
    if header is None:
        return
    text.seek(0)
    last = None  # Each row is held back until the next, since the last one may be a total.
    for row in _rows(text, name, header, notes):
        if last:
            yield last
        last = row
        if isinstance(row.fields, BadRow):  # Not held back, as the caller may stop at it.
            yield row
            last = None
    if last:
        yield Row(last.line, _A_TOTAL) if _is_a_total(last) else last


def _is_a_total(row: Row) -> bool:
    assert not isinstance(row.fields, BadRow)
    first, *rest = row.fields.values()
    numbers = rest and all(re.fullmatch(r"[-+\d.,\s]*", cell) for cell in rest)
    return bool(numbers) and plain_name(first) in ("total", "totals", "grandtotal", "sum")


def _rows(text: TextIO, name: str, header: _Header, notes: Notes) -> Iterator[Row]:
    lines = _Lines(text)
    for title in itertools.islice(lines, header.line - 1):
        if foreign := foreign_line(title):
            yield Row(lines.number, foreign)
        else:
            blank = not title.strip(_DELIMITERS + " \n")
            notes.add("were blank" if blank else "stood above the header")
    next(lines)
    reader = csv.reader(
        lines, delimiter=header.delimiter, strict=True, skipinitialspace=header.spaced
    )
    while True:
        lines.start_row()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except (csv.Error, RowTooLarge) as error:
            if lines.number > lines.first:
                # Rows were swallowed, and there is no telling where the next one starts.
                problem = "a quotation mark opens a cell and does not close it"
                if isinstance(error, RowTooLarge):
                    problem += f", or {error.problem}"
                raise BadInput.of(f"{name}:{lines.first}", None, problem, _QUOTING) from None
            if isinstance(error, RowTooLarge) or header.delimiter != "\t":
                stray = BadRow("a quotation mark is out of place", _QUOTING)
                yield Row(lines.first, stray if isinstance(error, csv.Error) else RowTooLarge())
                continue
            cells = lines.read[-1].split("\t")  # Most TSV files have no quoting.
        if foreign := foreign_line(lines.read[0]):
            yield Row(lines.first, foreign)
        elif _are_whole_rows(lines.read, header):
            joined = f"lines {lines.first} to {lines.number}"
            problem = f"quotation marks make one cell of {joined}, which look like rows"
            remedy = f"{_QUOTING}; or if they are one cell, save the file as JSON Lines"
            for number in range(lines.first, lines.number + 1):
                yield Row(number, BadRow(problem, remedy))
        elif not any(cell.strip() for cell in cells):
            notes.add("were blank")
        elif [*map(str.strip, cells)] == [*map(str.strip, header.names)]:
            notes.add("repeated the header")
        else:
            yield Row(lines.first, _fields(header, cells))


def _are_whole_rows(lines: list[str], header: _Header) -> bool:
    """Whether lines that two quotation marks have joined are each a row in their own right."""
    delimiter, filled = header.delimiter, [line for line in lines if line.strip()]
    if len(filled) < 2 or len(header.names) < 2:
        return False
    # In prose, a space follows a comma, unless that marks thousands.
    prose = re.compile(rf"{re.escape(delimiter)}(?: |(?<=\d,)\d{{3}}\b)")
    if delimiter != "\t" and not header.spaced and any(map(prose.search, filled)):
        return False
    rows = [[cell.strip('" ') for cell in line.split(delimiter)] for line in filled]
    return all(
        not any(cells[len(header.names) :]) and all(any(cells[i : i + 1]) for i in header.needed)
        for cells in rows
    )


def _fields(header: _Header, cells: list[str]) -> dict[str, str] | BadRow:
    names = header.names
    named = max(i for i, name in enumerate(names) if name.strip()) + 1
    if len(cells) < named or any(cell.strip() for cell in cells[named:]):
        return BadRow(
            f"the row has {len(cells)} cells and the header has {named} names",
            f"quote each cell that holds {quoted(header.delimiter)} or a line break",
        )
    return {name: cell for name, cell in zip(names, cells, strict=False) if name.strip()}


def _find_header(text: TextIO, name: str, check: CheckHeader) -> _Header | None:
    """The first line that, under some delimiter, names the columns that are needed."""
    nearest: tuple[int, int, BadRow] | None = None
    for number, line in enumerate(itertools.islice(bounded_lines(text), _TITLE_LINES), 1):
        if line is None:
            large = RowTooLarge()
            raise BadInput.of(f"{name}:{number}", None, large.problem, large.remedy)
        if not line.strip():
            continue
        splits = {
            d: next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in _DELIMITERS
        }
        delimiter = max(splits, key=lambda d: len(splits[d]))
        names = splits[delimiter]
        try:
            needed = check(names)
        except BadRow as why:
            if nearest is None and (foreign := foreign_line(line)):
                nearest = (2, number, foreign)
            elif nearest is None or (nearest[0] < 2 <= len(names)):
                nearest = (len(names), number, why)
            continue
        _refuse_repeated_names(names, f"{name}:{number}", check)
        if len(names) == 1:  # With one column, a comma is just a comma.
            return _Header(number, names, _NO_DELIMITER, spaced=False)
        spaced = line.count(delimiter + " ") == len(names) - 1 and not line.startswith(" ")
        return _Header(number, names, delimiter, spaced, [*map(names.index, needed)])
    if nearest is None:
        return None
    _, number, reason = nearest
    remedy = f"{reason.remedy}. The file needs a header row"
    raise BadInput.of(f"{name}:{number}", None, reason.problem, remedy)


def _refuse_repeated_names(names: list[str], where: str, check: CheckHeader) -> None:
    for name in names:
        if names.count(name) > 1:
            try:
                check([other for other in names if plain_name(other) != plain_name(name)])
            except BadRow:
                problem = f"two columns are called {column(name)}"
                raise BadInput.of(where, None, problem, "rename one") from None
