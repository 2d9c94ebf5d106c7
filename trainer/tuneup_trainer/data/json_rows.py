"""Rows from JSON Lines, a JSON array, or pretty-printed objects one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tuneup_trainer.data.excerpts import excerpt
from tuneup_trainer.data.rows import MAX_ROW_CHARS, BadRow, Notes, Row, RowTooLarge, foreign_line
from tuneup_trainer.data.textfile import line_rows
from tuneup_trainer.spec import BadInput

_SPACE = re.compile(r"[\s\ufeff\x1a]*")
# An array, or an object whose first line is plainly continued by the next.
_SPANS_LINES = re.compile(r'[\s\ufeff]*(\[|\{\s*\n|\{[^\n]*[,\[{][ \t]*\n(\s+|(?=")))')


class _Number(float):
    """A float that remembers its spelling, so that the answer 1.50 is not learnt as 1.5."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __str__(self) -> str:
        return self.spelling


class _Decoder(json.JSONDecoder):
    def __init__(self) -> None:
        super().__init__(
            object_pairs_hook=self._object, parse_float=_Number, parse_constant=lambda _: None
        )
        self.repeated: str | None = None

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if fields.setdefault(key, value) != value:
                self.repeated = key
        return fields

    def fields(self, value: object) -> dict[str, Any] | BadRow:
        """The row for the value that was just decoded."""
        repeated, self.repeated = self.repeated, None
        if repeated is not None:
            return BadRow(f"the key {excerpt(repeated)} has two values", "keep one")
        if not isinstance(value, dict):
            return BadRow(f"{excerpt(value)} is not an object", 'write it like {"text": "..."}')
        return value

    def fields_of_line(self, line: str) -> dict[str, Any] | BadRow:
        self.repeated = None
        try:
            return self.fields(self.decode(line.removesuffix(",")))
        except (ValueError, RecursionError) as error:
            remedy = "write one whole JSON object on each line"
            return foreign_line(line) or BadRow(_invalid(error), remedy)


def json_rows(text: TextIO, name: str, notes: Notes) -> Iterator[Row]:
    head = text.read(1 << 16)
    text.seek(0)
    if _SPANS_LINES.match(head):
        return _values(_Stream(text, name))
    return line_rows(text, _Decoder().fields_of_line, notes)


def _invalid(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        near = error.doc[max(error.pos - 15, 0) : error.pos + 15]
        return f"not valid JSON ({error.msg.removesuffix(' at')} at {excerpt(near)})"
    return "not valid JSON (nested too deeply, or a number is too long)"


class _Stream:
    """A window on the file that always holds at least one whole row, and knows its line.

    ijson gives no line for a row or an error, refuses NaN, and respells the number 1e3.
    """

    def __init__(self, text: TextIO, name: str) -> None:
        self._text, self._name = text, name
        self._window, self._at = "", 0
        self._decoder = _Decoder()
        self.line = 1

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            if len(self._window) - self._at <= MAX_ROW_CHARS and (
                more := self._text.read(2 * MAX_ROW_CHARS)
            ):
                self._window, self._at = self._window[self._at :] + more, 0
            space = _SPACE.match(self._window, self._at)
            if not space or not space[0]:
                return self._window[self._at : self._at + 1]
            self._advance(space.end())

    def take(self, character: str) -> bool:
        found = self.peek() == character
        if found:
            self._at += 1
        return found

    def row(self) -> Row:
        self.peek()
        line = self.line
        try:
            value, end = self._decoder.raw_decode(self._window, self._at)
        except (ValueError, RecursionError) as error:
            # With no line ends to go by, there is no next row to skip to.
            stopped = getattr(error, "pos", self._at)
            unended = "Unterminated" in str(error) and len(self._window) - stopped > MAX_ROW_CHARS
            if unended or stopped - self._at >= MAX_ROW_CHARS - 10:
                raise self.fault(RowTooLarge().problem, "split it, or save JSON Lines") from None
            self._advance(stopped)
            if foreign := foreign_line(self._window[stopped : stopped + 100].partition("\n")[0]):
                raise self.fault(foreign.problem, foreign.remedy) from None
            raise self.fault(_invalid(error), "correct the file there") from None
        size, fields = end - self._at, self._decoder.fields(value)
        self._advance(end)
        return Row(line, fields if size <= MAX_ROW_CHARS else RowTooLarge())

    def fault(self, problem: str, remedy: str) -> BadInput:
        return BadInput.of(f"{self._name}:{self.line}", None, problem, remedy)

    def _advance(self, to: int) -> None:
        self.line += self._window.count("\n", self._at, to)
        self._at = to


def _values(stream: _Stream) -> Iterator[Row]:
    while stream.peek():
        if not stream.take("["):
            yield stream.row()
            stream.take(",")
            continue
        while not stream.take("]"):
            if not stream.peek():
                raise stream.fault("the array is never closed", "check that the file is whole")
            yield stream.row()
            if not stream.take(",") and stream.peek() not in ("]", ""):
                raise stream.fault("not valid JSON (no comma between two rows)", "add it")
