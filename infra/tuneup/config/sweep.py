"""A run's `sweep`: the combinations of values that it stands for, and a name for each.

A name is part of a run's id. It follows from that run's own values alone, and must never change.
"""

import hashlib
import itertools
import json
import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tuneup.config.run import RUN_SHAPE
from tuneup.config.values import LONGEST_RUN_NAME
from tuneup_trainer.spec import BadInput, Fault
from tuneup_trainer.spec.shapes import nested, path_of

KeyPath = tuple[str, ...]
MOST_RUNS = 256
_HASH_LENGTH = 6
_EXAMPLE = "write it as {train.learning_rate: [0.0001, 0.0002]}"


@dataclass(frozen=True)
class Choice:
    """One value of one swept key."""

    path: KeyPath
    index: int
    value: Any

    @property
    def key(self) -> str:
        return f"{'.'.join(self.path)}[{self.index}]"

    @property
    def settings(self) -> Any:
        return RUN_SHAPE.tidied(nested(self.path, self.value))


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from leaves(inner, (*path, str(name)))
    else:
        yield path, value


def count_of_runs(entry: Any) -> int:
    """How many runs an entry makes. A sweep that is too large is refused later, and counts as 1."""
    sweep = entry.get("sweep") if isinstance(entry, dict) else None
    count = math.prod(len(values) for _, values in leaves(sweep) if isinstance(values, list))
    return count if count <= MOST_RUNS else 1


def combinations(sweep: Any, beside: dict[Any, Any], key: str) -> list[tuple[Choice, ...]]:
    """Every combination of the sweep's values. Raises BadInput.

    `beside` is the rest of the run, and `key` is the sweep's key in the stack file.
    """
    if not isinstance(sweep, dict) or not sweep:
        raise BadInput.of(key, sweep, "names no key to vary", _EXAMPLE)
    written = (axis for name, given in sweep.items() for axis in leaves(given, path_of(name)))
    # A key inside a section can be dotted too.
    axes = [(next(leaves(RUN_SHAPE.tidied(nested(path, None))))[0], x) for path, x in written]
    axes.sort(key=lambda axis: axis[0])
    fixed = [path for path, value in leaves(beside) if path and value not in (None, {})]
    if faults := list(_faults(axes, fixed, key)):
        raise BadInput(faults)
    if (count := math.prod(len(values) for _, values in axes)) > MOST_RUNS:
        raise BadInput.of(key, None, f"makes {count:,} runs", f"keep it to {MOST_RUNS}")
    choices = ([Choice(path, *each) for each in enumerate(values)] for path, values in axes)
    return list(itertools.product(*choices))


def _faults(axes: list[tuple[KeyPath, Any]], fixed: list[KeyPath], sweep: str) -> Iterator[Fault]:
    for position, (path, values) in enumerate(axes):
        key, swept = ".".join([sweep, *path]), [other for other, _ in axes[:position]]
        if not isinstance(values, list) or not values:
            remedy = "list the values to try, in brackets and with commas between them"
            yield Fault(key, values, "is not a list of values", remedy)
        elif path[0] == "sweep":
            yield Fault(key, None, "cannot be swept", "put all keys in one sweep")
        for others, where in [(swept, "swept twice"), (fixed, "also set in the run")]:
            for other in (other for other in others if path[: len(other)] == other):
                yield Fault(key, None, f"is {where}, as {'.'.join(other)}", "keep one of them")


def run_name(base: str, values: dict[KeyPath, Any]) -> str:
    """A swept run's name, such as `reviews-rank8-lr2e-4`, with a hash if that loses a value."""
    ordered = [(path, _plain(values[path])) for path in sorted(values)]
    words = [_word(path[-1], value) for path, value in ordered]
    name = "-".join([base, *(_slug(word) for word in words)])
    spelled_out = all(
        word == _slug(word) and not (isinstance(value, str) and "/" in value)
        for word, (_, value) in zip(words, ordered, strict=True)
    )
    if spelled_out and len(name) <= LONGEST_RUN_NAME:
        return name
    digest = hashlib.sha256(json.dumps([base, ordered], default=str).encode()).hexdigest()
    return f"{_slug(name[: LONGEST_RUN_NAME - _HASH_LENGTH - 1])}-{digest[:_HASH_LENGTH]}"


def _plain(value: Any) -> Any:
    """One spelling for each number and each local path."""
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, str) and value and "://" not in value:
        return posixpath.normpath(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _word(key: str, value: Any) -> str:
    parts = key.lower().removeprefix("max_").split("_")
    short = "".join(part[:1] for part in parts) if parts[1:] else parts[0]
    if value is None:
        return "-".join([*parts, "unset"])
    if value is False:
        return "-".join(["no", *parts])
    if value is True or isinstance(value, dict):
        return "-".join(parts)
    if isinstance(value, int | float):
        number = format(Decimal(str(value)), "e" if 0 < abs(value) < 0.01 else "f")
        return short + number.replace(".", "p")
    if isinstance(value, list):
        return "".join(f" {_word(key, each)}" for each in value) or " "
    text = re.sub(r"(\.[a-z]+)+$", ".", str(value).rstrip("/").rpartition("/")[2])
    return text if text[:1].isalpha() else short + text


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") or "x"
