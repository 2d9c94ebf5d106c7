"""A run's settings by dotted key, and those on which runs differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tuneup.cli.runs.local import LOCAL_VERSION
from tuneup.plan.stack import RunPlan
from tuneup_trainer.spec import Recipe, RunFile, RunRecord

_EFFECTIVE = {"precision", "device", "processes", "sharded", "activation_checkpointing"}
_PLACEMENT = {"backend", "gpu", "gpus", "nodes", "spot"}
_CHECKSUM_DIGITS = 12


def settings_of(record: RunRecord | None, planned: RunPlan | None) -> dict[str, Any]:
    """The settings that the run recorded, or else those that its stack would start it with."""
    tree: dict[str, Any] = {}
    if record:
        checksums = [file.sha256[:_CHECKSUM_DIGITS] for file in record.data.train.files]
        used = record.settings.model_dump(include=_EFFECTIVE)
        used |= {"model_revision": record.model_revision, "data_sha256": checksums}
        tree = record.recipe | {"used": used}
    elif planned and planned.recipe:
        handed_over = RunFile.model_validate_json(str(planned.workload.environment["TUNEUP_RUN"]))
        tree = handed_over.model_dump(mode="json", include=set(Recipe.model_fields))
    if planned:
        tree["compute"] = planned.settings.compute.model_dump(mode="json", include=_PLACEMENT)
    if is_local(record):
        tree["version"] = None  # It differs for every local run, and only marks it as one.
    return dict(_flattened(tree, ""))


def is_local(record: RunRecord | None) -> bool:
    return record is not None and str(record.recipe.get("version")).startswith(LOCAL_VERSION)


def differing(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys on which the runs that have them disagree."""
    keys = dict.fromkeys(key for run in runs for key in run)
    return [key for key in keys if len({json.dumps(run[key]) for run in runs if key in run}) > 1]


def _flattened(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if not isinstance(value, dict):
            yield prefix + key, value
            continue
        if key == "lora":  # The one section that can also be `false`.
            yield key, True
        yield from _flattened(value, f"{prefix}{key}.")
