"""The steps of `pulumi preview --json`."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tuneup.cli.documents import Difference, differences

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
"""What Pulumi writes for a value that only `up` will know."""
_PROVIDER = "pulumi:providers:"
_WORKLOADS = {"Job", "JobSet", "TFJob", "VertexJob"}
_OPERATIONS = {"create", "update", "replace", "delete", "import"}


@dataclass(frozen=True)
class PreviewStep:
    operation: str
    type: str
    name: str
    old: dict[str, Any] = field(default_factory=dict)
    """The resource's inputs before the step."""
    new: dict[str, Any] = field(default_factory=dict)
    forced_by: list[str] = field(default_factory=list)
    """The properties that force a replacement."""
    retained: bool = False
    """Whether deleting it only takes it out of the stack."""

    @property
    def kind(self) -> str:
        return "Provider" if self.type.startswith(_PROVIDER) else self.type.rpartition(":")[2]

    @property
    def is_workload(self) -> bool:
        return self.kind in _WORKLOADS

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it is a component, a pin or a mark, whose deletion loses nothing."""
        ours = self.type.startswith(("tuneup:", "pulumi:pulumi:", "pulumi-python:dynamic/tuneup:"))
        return ours and not self.is_workload and self.kind != "EmulatedBucket"

    @property
    def holds_secrets(self) -> bool:
        """Whether to show none of its values, since Pulumi masks only those marked as secret."""
        return self.kind in ("Provider", "Secret", "SecretVersion", "Key")

    @property
    def changes(self) -> list[Difference]:
        if not (self.old and self.new):
            return []
        found = differences(_opened(self.old), _opened(self.new))
        return [each for each in found if not each.key.startswith("__")]  # such as pickled code


def steps_of(preview: dict[str, Any]) -> list[PreviewStep]:
    steps = []
    for step in preview.get("steps") or []:
        operation = "replace" if step["op"] == "import-replacement" else step["op"]
        if operation in _OPERATIONS:
            _, _, types, name = step["urn"].split("::", 3)
            old, new = step.get("oldState") or {}, step.get("newState") or {}
            inputs = old.get("inputs") or {}, new.get("inputs") or {}
            forced_by, retained = step.get("replaceReasons") or [], bool(old.get("retainOnDelete"))
            own_type = types.split("$")[-1]
            steps.append(PreviewStep(operation, own_type, name, *inputs, forced_by, retained))
    return steps


def _opened(value: Any) -> Any:
    """A run reaches its pod as JSON in one variable. Opened, it is compared key by key."""
    if isinstance(value, dict):
        return {key: _opened(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_opened(inner) for inner in value]
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            return json.loads(value)
    return value
