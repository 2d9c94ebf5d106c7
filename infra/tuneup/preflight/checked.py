"""A plan together with what the checks found."""

from dataclasses import dataclass

from tuneup.observe.deployment import Surroundings
from tuneup.plan.stack import Plan
from tuneup.preflight.findings import Finding
from tuneup.preflight.subject import Subject
from tuneup_trainer.spec import BadInput


@dataclass(frozen=True)
class Checked:
    subject: Subject
    facts: Surroundings | None
    findings: list[Finding]
    warnings: list[str]

    @property
    def plan(self) -> Plan:
        return self.subject.plan

    @property
    def finished(self) -> set[str]:
        return self.subject.finished


class Refused(BadInput):
    """The stack could be planned, but a check failed."""

    checked: Checked
