"""A row's own text inside a message, marked so that it can be withheld.

Rows can be private. Someone at their own terminal may see them quoted. A preview's messages, and
those of a pod, reach pull requests and the logs of CI, so there they name only the file, the line
and the fault.
"""

import re

from tuneup_trainer.spec.faults import quoted

_OPENS, _CLOSES = "\ue010", "\ue011"  # From Unicode's private use area.
_EXCERPT = re.compile(f"{_OPENS}([^{_CLOSES}]*)(?:{_CLOSES}|$)")
_PLAIN_NAME = re.compile(r"[A-Za-z_]{1,40}[0-9]{0,2}")


def excerpt(value: object) -> str:
    return _OPENS + quoted(value).replace(_CLOSES, "") + _CLOSES


def column(name: str) -> str:
    """A key that does not look like a column's name may be a row's text."""
    return quoted(name.strip()) if _PLAIN_NAME.fullmatch(name.strip()) else excerpt(name.strip())


def told(message: str, *, quoting: bool) -> str:
    return _EXCERPT.sub(r"\1" if quoting else "[withheld]", message)
