"""One stack in one line."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tuneup.cli.review.outcome import Outcome
from tuneup.cli.review.runs import Fate
from tuneup.formatting import dollars
from tuneup.preflight.findings import Verdict

_PLURAL = {Fate.GOES: "are removed"}
_CHECKS = {Verdict.WAIVED: "waived", Verdict.NOT_CHECKED: "not made"}


def summary(outcome: Outcome) -> str:
    if outcome.removed:
        return (
            "⚠️ **Its file is removed, which destroys nothing.** What it made goes on running and "
            "billing. Run `pulumi destroy` on it before merging."
        )
    if faults := outcome.report.get("faults"):
        return f"❌ **Refused**, with {counted(len(faults), 'fault')}."
    if outcome.error:
        return "❌ **The preview failed**, so what merging would do is not known."
    parts = _changes(outcome)
    if not outcome.changes_something:
        parts = ["No run or bucket grant changes" if outcome.offline else "Nothing changes"]
    if outcome.is_partial:
        parts = ["⚠️ **Some of its settings were not read**, so merging may do more", *parts]
    checks = {(each["verdict"], each["check"]) for each in outcome.report.get("checks", [])}
    verdicts = Counter(verdict for verdict, _ in checks)
    parts += [
        f"{counted(verdicts[v], 'check')} {what}" for v, what in _CHECKS.items() if verdicts[v]
    ]
    return " · ".join(parts)


def _changes(outcome: Outcome) -> list[str]:
    lost = Counter(step.operation for step in outcome.destructive if not step.retained)
    gone = ", ".join(f"{count} {operation}d" for operation, count in lost.items())
    parts = [f"⚠️ **{gone}**"] if gone else []
    for fate, count in Counter(run.fate for run in outcome.runs).items():
        verb = fate if count == 1 else _PLURAL.get(fate, fate.removesuffix("s"))
        parts.append(f"{counted(count, 'run')} {verb}")
    if any(run.bills for run in outcome.runs):
        parts.append(ceiling(outcome.report.get("cost") or {}))
    for word, permissions in [("gained", outcome.access.gained), ("lost", outcome.access.lost)]:
        if permissions:
            parts.append(f"{counted(len(permissions), 'permission')} {word}")
    if not outcome.runs and outcome.steps:
        parts.append(f"{counted(len(outcome.steps), 'resource')} to change, and no run")
    return parts


def ceiling(cost: Mapping[str, Any]) -> str:
    """The most that a stack or a run can cost, or a lower bound if a price is missing."""
    if cost.get("most") is None:
        return "cost not known"
    runs = cost["runs"].values() if "runs" in cost else [cost]
    in_part = any(each.get("leaves_out") for each in runs)
    return f"{dollars(cost['most'])} or more" if in_part else f"at most {dollars(cost['most'])}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
