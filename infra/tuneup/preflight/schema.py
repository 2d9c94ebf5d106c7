"""Check part of a manifest against Kubernetes' schema, as the official client holds it."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from tuneup.backends.overlay import MERGE_KEYS
from tuneup_trainer.spec import Fault

_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {
    "str": ((str,), "put it in quotes"),
    "int": ((int,), "use a whole number"),
    "bool": ((bool,), "use true or false"),
}
_QUANTITIES = re.compile(r"\.(limits|requests|overhead)\.|\.(sizeLimit|divisor)$")


def misfits(value: Any, kind: str, key: str) -> Iterator[Fault]:
    if value is None or kind in ("object", "datetime"):
        return
    if kind == "str" and _QUANTITIES.search(key):
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([KMGTPE]i|[mkMGTPE])?", str(value)):
            yield Fault(key, value, "is not a quantity", "write it as 2, 500m or 8Gi")
    elif kind in _SCALARS:
        allowed, remedy = _SCALARS[kind]
        if type(value) not in allowed:
            remedy = "give one value" if isinstance(value, dict | list) else remedy
            yield Fault(key, value, "has the wrong type", remedy)
    elif items := re.fullmatch(r"List\[(.+)\]", kind):
        yield from _list_misfits(value, items[1], key)
    elif not isinstance(value, dict):
        yield Fault(key, value, "has the wrong type", "use a section of keys")
    elif entries := re.fullmatch(r"Dict\[str, (.+)\]", kind):
        for name, inner in value.items():
            yield from misfits(inner, entries[1], f"{key}.{name}")
    else:
        fields = _fields(kind)
        for name, inner in value.items():
            if name in fields:
                yield from misfits(inner, fields[name], f"{key}.{name}")
            else:
                shown = None if isinstance(inner, dict | list) else inner
                yield Fault(f"{key}.{name}", shown, "is not a known key", _suggest(str(name), kind))


def _list_misfits(value: Any, kind: str, key: str) -> Iterator[Fault]:
    if not isinstance(value, list):
        yield Fault(key, value, "has the wrong type", "use a list")
        return
    merge_key = MERGE_KEYS.get(key.rpartition(".")[2])
    for index, item in enumerate(value):
        if item is None:
            yield Fault(f"{key}[{index}]", None, "is empty", "remove it")
        elif merge_key and isinstance(item, dict) and item.get(merge_key) is None:
            yield Fault(f"{key}[{index}].{merge_key}", None, "is missing", "add it")
        yield from misfits(item, kind, f"{key}[{index}]")


def _fields(kind: str) -> dict[str, str]:
    from kubernetes import client

    model = getattr(client, kind)
    return {model.attribute_map[name]: inner for name, inner in model.openapi_types.items()}


def _suggest(name: str, kind: str) -> str:
    if kind == "V1PodTemplateSpec" and name in _fields("V1PodSpec"):
        return f"did you mean spec.{name}?"
    close = difflib.get_close_matches(name, _fields(kind), n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(_fields(kind))}"
