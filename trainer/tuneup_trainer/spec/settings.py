"""The base of every model that users fill in."""

import functools
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator


def alternatives(annotation: Any) -> Iterator[Any]:
    """The plain types that an annotation allows, without unions and constraints."""
    if get_origin(annotation) is Annotated:
        yield from alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from alternatives(member)
    else:
        yield annotation


@functools.cache
def _kinds(model: type[BaseModel], field: str) -> frozenset[Any]:
    kinds = set()
    for kind in alternatives(model.model_fields[field].annotation):
        kinds |= {type(v) for v in get_args(kind)} if get_origin(kind) is Literal else {kind}
    return frozenset(kinds)


class Settings(BaseModel):
    """Frozen, strict about keys, and tolerant of how YAML and `pulumi config` spell values."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_are_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}

    @field_validator("*", mode="before")
    @classmethod
    def _booleans_are_not_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        kinds = _kinds(cls, info.field_name or "")
        if bool in kinds and isinstance(value, str) and value.lower() in ("true", "false"):
            return value.lower() == "true"
        if isinstance(value, bool) and bool not in kinds and kinds & {int, float}:
            raise ValueError("is not a number; give a number")
        return value
