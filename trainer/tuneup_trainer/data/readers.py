"""One file's rows, read as a stream."""

import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from tuneup_trainer.data.csv_rows import CheckHeader, csv_rows
from tuneup_trainer.data.json_rows import json_rows
from tuneup_trainer.data.locations import FORMATS, format_of
from tuneup_trainer.data.rows import MAX_ROW_CHARS, BadRow, Notes, Row, RowTooLarge, foreign_line
from tuneup_trainer.data.textfile import Openable, is_gzipped, line_rows, open_bytes, open_text
from tuneup_trainer.spec import BadInput


def read_rows(
    path: Openable, name: str, encoding: str | None, check: CheckHeader, notes: Notes
) -> Iterator[Row]:
    """`name` is the file as the user knows it, and gives its format."""
    kind = format_of(name)
    if kind is None:
        remedy = f"end its name in one of {', '.join(FORMATS)}; export a workbook as CSV"
        raise BadInput.of(name, None, "is not in a known format", remedy)
    if kind == "parquet":
        yield from _parquet_rows(path, name)
        return
    with open_text(path, name, encoding) as text:
        first = text.readline(MAX_ROW_CHARS)
        if foreign_line(first):
            first = text.readline(MAX_ROW_CHARS)
        holds = _what_text_holds(first, check)
        text.seek(0)
        if kind == "text":
            kind = holds
        elif holds not in (kind, "text"):
            what, ending = ("JSON", ".jsonl") if holds == "json" else ("a table", ".csv")
            raise BadInput.of(name, None, f"holds {what}", f"end its name in {ending}")
        if kind == "json":
            yield from json_rows(text, name, notes)
        elif kind == "table":
            yield from csv_rows(text, name, check, notes)
        else:
            yield from line_rows(text, lambda line: {"text": line}, notes)


def _what_text_holds(first_line: str, check: CheckHeader) -> str:
    """`json`, `table` or `text`. The name may mislead, since Excel and Notepad add .txt."""
    with suppress(BadRow, ValueError, RecursionError):
        if first_line.lstrip().startswith(("{", "[")):
            is_a_row = first_line[0] == "{" and check(list(json.loads(first_line)))
            return "json" if is_a_row else "text"
        for delimiter in "\t,;":
            cells = first_line.split(delimiter)
            with suppress(BadRow):
                if len(cells) > 1 and all(len(c.split()) <= 2 for c in cells) and check(cells):
                    return "table"
    return "text"


def _parquet_rows(path: Openable, name: str) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with ExitStack() as stack:
            source = stack.enter_context(open_bytes(path, name))
            if is_gzipped(path, name):  # Parquet is read from its end, so it must seek.
                unpacked = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(source, unpacked)
                source = unpacked
            file = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
            classes = _class_names(file.schema_arrow.metadata or {})
            batches = file.iter_batches(batch_size=64, use_threads=False)
            for number, fields in enumerate((r for b in batches for r in b.to_pylist()), 1):
                for column, names in classes.items():
                    fields[column] = names.get(fields.get(column))
                fields = {key: _without_nulls(value) for key, value in fields.items()}
                yield Row(number, fields if _size(fields) <= MAX_ROW_CHARS else RowTooLarge())
    except (pyarrow.ArrowException, EOFError, UnicodeError, OSError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        problem = f"is not readable Parquet ({str(error).partition('. ')[0].strip()})"
        raise BadInput.of(name, None, problem, "export or copy it again") from None


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """By column, each class number's name. Hub data sets keep these in the file's metadata."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _without_nulls(value: Any) -> Any:
    """Drop the keys that Parquet adds: it gives each nested object every key that any row has."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 1
