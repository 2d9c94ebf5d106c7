"""Nested documents by dotted key: how two differ, and which values are secrets."""

from dataclasses import dataclass

from tuneup_trainer.spec.secrets import SECRET_NAME


@dataclass(frozen=True)
class Difference:
    key: str
    old: object
    """None if it was not set."""
    new: object


def flattened(value: object, key: str = "") -> dict[str, object]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        # By name where they have one, so that an insertion does not shift all that follow.
        names = [str(item.get("name")) for item in value]
        by_name = len(set(names) - {"None"}) == len(value)
        parts = {f"{key}[{names[i] if by_name else i}]": item for i, item in enumerate(value)}
    elif isinstance(value, dict):
        parts = {f"{key}.{name}" if key else str(name): inner for name, inner in value.items()}
    else:
        return {key: value}
    return {k: v for name, part in parts.items() for k, v in flattened(part, name).items()}


def differences(old: object, new: object) -> list[Difference]:
    before, after = flattened(old or {}), flattened(new or {})
    return [
        Difference(key, before.get(key), after.get(key))
        for key in sorted(before | after)
        if before.get(key) != after.get(key)
    ]


def named_as_secret(document: object) -> set[str]:
    """The values of variables such as WANDB_API_KEY, in an environment or a stack's settings."""
    values = flattened(document).items()
    return {value for key, value in values if isinstance(value, str) and SECRET_NAME.search(key)}
