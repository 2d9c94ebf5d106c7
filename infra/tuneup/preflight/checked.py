"""A plan together with what the checks found."""

from dataclasses import dataclass

from tuneup.observe.deployment import Surroundings
from tuneup.observe.subject import Subject
from tuneup.plan.stack import Plan
from tuneup.preflight.findings import Finding
from tuneup_trainer.spec import BadInput, Fault


@dataclass(frozen=True)
class Checked:
    subject: Subject
    findings: list[Finding]
    warnings: list[str]

    @property
    def plan(self) -> Plan:
        return self.subject.plan

    @property
    def facts(self) -> Surroundings | None:
        return self.subject.surroundings

    @property
    def finished(self) -> set[str]:
        return self.subject.finished


class Refused(BadInput):
    """The stack could be planned, but a check failed."""

    def __init__(self, from_checks: list[Fault], others: list[Fault], checked: Checked) -> None:
        super().__init__([*from_checks, *others])
        self.from_checks = from_checks
        self.checked = checked
