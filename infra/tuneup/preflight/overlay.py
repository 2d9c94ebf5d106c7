"""Is a `pod` overlay a Kubernetes pod template? The official client's models are the schema."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from tuneup.backends.overlay import MERGE_KEYS
from tuneup.backends.pod import TRAINER
from tuneup.plan.stack import RunPlan
from tuneup_trainer.spec import Fault

_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {
    "str": ((str,), "put it in quotes"),
    "int": ((int,), "use a whole number"),
    "bool": ((bool,), "use true or false"),
}
_QUANTITIES = re.compile(r"\.(limits|requests|overhead)\.|\.(sizeLimit|divisor)$")


def faults(run: RunPlan) -> Iterator[Fault]:
    overlay, key = run.workload.overlay, f"tuneup:runs.{run.name}.pod"
    if not overlay:
        return
    if misfits := list(_misfits(overlay, "V1PodTemplateSpec", key)):
        yield from misfits
        return
    spec = overlay.get("spec", {})
    if spec is None or spec.get("containers", []) is None:
        empty = f"{key}.spec" if spec is None else f"{key}.spec.containers"
        yield Fault(empty, None, "is empty, which would leave no trainer", "remove it")
        return
    if spec.get("restartPolicy", "Never") != "Never":
        problem = "cannot be used with the Job's failure policy"
        remedy = "remove it, and set compute.retries"
        yield Fault(f"{key}.spec.restartPolicy", spec["restartPolicy"], problem, remedy)
    for kind in ["containers", "initContainers"]:
        for index, container in enumerate(spec.get(kind) or []):
            image_key = f"{key}.spec.{kind}[{index}].image"
            if container["name"] == TRAINER and "image" in container:
                remedy = "name it in tuneup:image.prebuilt"
                yield Fault(image_key, container["image"], "would not be pinned", remedy)
            elif container["name"] != TRAINER and not container.get("image"):
                remedy = f"add it, or name the container {TRAINER} to change tuneup's own"
                yield Fault(image_key, None, "is missing", remedy)


def warnings(run: RunPlan) -> Iterator[str]:
    for container in (run.workload.overlay.get("spec") or {}).get("containers") or []:
        if container["name"] != TRAINER:
            yield (
                f"{run.name} holds its node until the container {container['name']} exits. "
                "Put a sidecar under initContainers, with restartPolicy: Always."
            )


def _misfits(value: Any, kind: str, key: str) -> Iterator[Fault]:
    if value is None or kind in ("object", "datetime"):
        return
    if kind in _SCALARS:
        allowed, remedy = _SCALARS[kind]
        if _QUANTITIES.search(key):
            allowed = (str, int, float)
        if type(value) not in allowed:
            remedy = "give one value" if isinstance(value, dict | list) else remedy
            yield Fault(key, value, "has the wrong type", remedy)
    elif items := re.fullmatch(r"List\[(.+)\]", kind):
        yield from _list_misfits(value, items[1], key)
    elif not isinstance(value, dict):
        yield Fault(key, value, "has the wrong type", "use a section of keys")
    elif entries := re.fullmatch(r"Dict\[str, (.+)\]", kind):
        for name, inner in value.items():
            yield from _misfits(inner, entries[1], f"{key}.{name}")
    else:
        fields = _fields(kind)
        for name, inner in value.items():
            if name in fields:
                yield from _misfits(inner, fields[name], f"{key}.{name}")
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
        yield from _misfits(item, kind, f"{key}[{index}]")


def _fields(kind: str) -> dict[str, str]:
    from kubernetes import client

    model = getattr(client, kind)
    return {model.attribute_map[name]: inner for name, inner in model.openapi_types.items()}


def _suggest(name: str, kind: str) -> str:
    if kind == "V1PodTemplateSpec" and name in _fields("V1PodSpec"):
        return f"did you mean spec.{name}?"
    close = difflib.get_close_matches(name, _fields(kind), n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(_fields(kind))}"
