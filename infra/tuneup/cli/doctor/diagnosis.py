"""What one of the doctor's checks found."""

from dataclasses import dataclass, replace
from typing import Literal

from tuneup_trainer.spec import Fault

Verdict = Literal["ok", "failed", "warning", "not checked"]


@dataclass(frozen=True)
class Diagnosis:
    check: str
    verdict: Verdict
    message: str
    fix: str | None = None

    @classmethod
    def of_fault(cls, check: str, fault: Fault) -> "Diagnosis":
        fix = str(Fault("", None, "", fault.remedy)).strip()
        return cls(check, "failed", str(replace(fault, remedy="")), fix)
