"""A cell's value as the text or list that a shape needs."""

import ast
import json
import math
import re
import unicodedata
import warnings
from contextlib import suppress
from typing import Any

from tuneup_trainer.data.excerpts import excerpt
from tuneup_trainer.data.rows import BadRow

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def optional_text(value: object, what: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict | list):
        raise BadRow(f"{what} is {excerpt(value)}, not text", "make it a string")
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    check_unicode(text, what)
    return text


def required_text(value: object, what: str) -> str:
    text = optional_text(value, what)
    if not text.strip():
        raise BadRow(f"{what} is empty", "fill it in or remove the row")
    return text


def class_name(label: str) -> str:
    """One spelling for labels that read the same. pandas writes 1 as 1.0 in a column with gaps."""
    label = " ".join(unicodedata.normalize("NFC", label).split())
    return label.partition(".")[0] if re.fullmatch(r"-?[0-9]+\.0+", label) else label


def check_unicode(text: str, what: str) -> None:
    if found := _SURROGATE.search(text):
        if "\udc80" <= found[0] <= "\udcff":
            raise BadRow(
                f"{what} is not UTF-8 (byte 0x{ord(found[0]) - 0xDC00:x})",
                "save the file as UTF-8, or set data.encoding (Excel on Windows writes cp1252)",
            )
        raise BadRow(f"{what} holds half of a character ({found[0]!a})", "remove that escape")


class _WithoutNumPy(ast.NodeTransformer):
    """Reads `array([...], dtype=object)` as its list, and `nan` as nothing."""

    def visit_Call(self, node: ast.Call) -> Any:
        return self.visit(node.args[0]) if ast.unparse(node.func) == "array" and node.args else node

    def visit_Name(self, node: ast.Name) -> Any:
        return ast.Constant(None) if node.id == "nan" else node


def from_json(value: Any, what: str) -> Any:
    """Tables and some APIs hold nested values in a string: as JSON, or as pandas writes them."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value) if value.strip() else None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy puts a line break between two objects, where Python puts a comma.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(value.strip().replace("}\n {", "}, {"), mode="eval")
        return json.loads(json.dumps(ast.literal_eval(_WithoutNumPy().visit(tree))))
    raise BadRow(f"{what} is {excerpt(value)}, not JSON", "write it as JSON")


def objects(value: object, what: str) -> list[dict[str, Any]]:
    value = from_json(value, what)
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRow(f"{what} is {excerpt(value)}, not a list of objects", "make it one")
    return value
