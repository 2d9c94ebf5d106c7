"""The log that a run keeps in its output: for each start of each node, a series of small files."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pydantic import AwareDatetime

from tuneup_trainer.spec.outputs import Stored

LOGS = "logs/"
_NAME = re.compile(rf"{LOGS}(\d{{8}}T\d{{6}}\.\d{{6}}Z)-node(\d+)-(\d+)\.jsonl")


class LogEntry(Stored):
    """One line of a file."""

    time: AwareDatetime
    severity: str
    message: str


@dataclass(frozen=True, order=True)
class LogFile:
    """One file of a series. Only the last of a series changes, and only by growing."""

    began: datetime
    """When the node's process started."""
    node: int
    part: int = 1

    @property
    def name(self) -> str:
        return f"{LOGS}{self.began:%Y%m%dT%H%M%S.%fZ}-node{self.node}-{self.part:04}.jsonl"

    @classmethod
    def named(cls, name: str) -> Self | None:
        if found := _NAME.fullmatch(name):
            with suppress(ValueError):
                return cls(datetime.fromisoformat(found[1]), int(found[2]), int(found[3]))
        return None
