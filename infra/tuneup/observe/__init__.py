"""All of the plan's I/O. Each fact is known, or unknown with a reason."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unknown:
    reason: str
