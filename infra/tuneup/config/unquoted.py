"""Read unquoted values as Pulumi's YAML library does, so that `plan` and `up` see one stack."""

import re
from contextlib import suppress
from typing import Any

from tuneup_trainer.spec import Fault
from tuneup_trainer.spec.documents import Unquoted

_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_SURPRISES = {
    r"\d{4}-\d\d?-\d\d?([Tt ]\d\d?:\d\d?:\d\d?\S*)?": (
        "is read by Pulumi as a time, and spelled anew",
        "put it in quotes",
    ),
    r"[-+]?0[0-9_]+": (
        "is read by Pulumi as a number, in octal if it can be",
        "remove the leading zeros, or a comma between digits before it; put it in quotes; or "
        "write a file mode as 0o644",
    ),
}


def resolved(key: str, value: Any, faults: list[Fault]) -> Any:
    """A value of `config`. Adds a fault wherever Pulumi would change what was meant."""
    if isinstance(value, Unquoted):  # Only inside a section does Pulumi look at the text.
        return str(value)
    return _resolved(key, value, faults if key.startswith("tuneup:") else [])


def _resolved(key: str, value: Any, faults: list[Fault]) -> Any:
    if isinstance(value, dict):
        return {name: _resolved(f"{key}.{name}", inner, faults) for name, inner in value.items()}
    if isinstance(value, list):
        return [_resolved(f"{key}[{index}]", inner, faults) for index, inner in enumerate(value)]
    if not isinstance(value, Unquoted):
        return value
    text, digits = str(value), value.replace("_", "")
    faults += [Fault(key, text, *w) for form, w in _SURPRISES.items() if re.fullmatch(form, text)]
    if not re.match(r"[-+.0-9]", text):
        return text
    with suppress(ValueError):
        return int(digits, base=0)
    return float(digits) if re.fullmatch(_NUMBER, digits) else text
