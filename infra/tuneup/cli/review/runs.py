"""Which runs start, restart or stop, and why."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tuneup.cli.review.documents import Difference, differences
from tuneup.config.run import Run
from tuneup.preflight.findings import Verdict
from tuneup_trainer.spec import Recipe

_RUNNING, _ENDED = "is still running", "has ended"
_LACKING = ("damaged", "finishing")
_IN_PLACE = "in place, with no restart"


class Fate(StrEnum):
    """In the order in which a reviewer should see them."""

    STOPS = "stops"
    PAUSES = "pauses"
    RESTARTS = "restarts"
    STARTS = "starts"
    CHANGES = "changes"
    GOES = "is removed"


@dataclass(frozen=True)
class RunChange:
    name: str
    fate: Fate
    detail: str
    settings: list[Difference]
    inputs: list[str]
    """Local data and models whose content changed."""
    otherwise: str
    """The cause, if it is neither of those."""
    old_id: str | None

    @property
    def bills(self) -> bool:
        return self.fate in (Fate.STARTS, Fate.RESTARTS) or self.detail == _IN_PLACE


def ids_of(document: Mapping[str, Any]) -> dict[str, str]:
    return {name: run["id"] for name, run in _runs_of(document).items()}


def _runs_of(document: Mapping[str, Any]) -> dict[str, Any]:
    """From a plan's JSON or a stack's outputs, which agree in shape."""
    sections = (document.get(section) or {} for section in ["runs", "benchmarks"])
    return {name: run for section in sections for name, run in section.items()}


def run_changes(
    before: Mapping[str, Any],
    report: Mapping[str, Any],
    operations: Mapping[str, Collection[str]],
    changed_inputs: Mapping[str, list[str]],
) -> list[RunChange]:
    """`operations` says, by run, what happens to its workloads."""
    found = _changes(before, report, operations, changed_inputs)
    return sorted(found, key=lambda change: (list(Fate).index(change.fate), change.name))


def _changes(
    before: Mapping[str, Any],
    report: Mapping[str, Any],
    operations: Mapping[str, Collection[str]],
    changed_inputs: Mapping[str, list[str]],
) -> Iterator[RunChange]:
    old_ids, new_ids = ids_of(before), ids_of(report)
    for name in {*old_ids, *new_ids, *operations}:
        old_id, new_id, done = old_ids.get(name), new_ids.get(name), set(operations.get(name, ()))
        if not done and old_id == new_id:
            continue
        old, new = (before.get("settings") or {}).get(name), report["settings"].get(name)
        going = _going(report, old_id) if done - {"create"} else _ENDED
        old_output, new_output = (_runs_of(x).get(name, {}).get("output") for x in (before, report))
        fate, detail = _fate(done, going, new, same=(old_id, old_output) == (new_id, new_output))
        settings = differences(old, new) if old and new else []
        inputs = []
        if new_id is None:
            otherwise = "no longer in the stack"
        elif old_id is None:
            otherwise = "a new run"
        elif old_id != new_id:
            otherwise = "the content of its local data or model"
            inputs = [x for x in changed_inputs.get(name, []) if x in _texts(old)]
            settings.sort(key=lambda each: not _decides_id(each.key))
        elif fate is Fate.STARTS and _runs_of(report)[name].get("state") in _LACKING:
            otherwise, detail = "files that its output lacks", "to export, with no training"
        elif done == {"create"}:
            otherwise = "its workload is missing"
        else:
            otherwise = "a setting of the stack, or a new version of tuneup"
        yield RunChange(name, fate, detail, settings, inputs, otherwise, old_id)


def _fate(
    done: set[str], going: str, settings: Mapping[str, Any] | None, *, same: bool
) -> tuple[Fate, str]:
    """`same` says that the run keeps its id and its output, where its checkpoints are."""
    ended, paused = going == _ENDED, (settings or {}).get("paused")
    resumes = same and "model" in (settings or {})
    if not done & {"create", "replace"}:
        if "delete" in done and paused and same:
            how = "after a checkpoint" if resumes else "to start over later"
            return Fate.PAUSES, "" if ended else f"{how}; it {going}"
        if "delete" in done and not ended:
            return Fate.STOPS, f"it {going}"
        if settings is None:
            return Fate.GOES, "its results stay"
        if "update" in done and going == _RUNNING:
            return Fate.STOPS, "it is already past its new deadline or retries"
        if "update" in done:
            return Fate.CHANGES, _IN_PLACE
        if not settings.get("submit", True):
            return Fate.CHANGES, "it is not submitted"
        return Fate.CHANGES, "it is paused" if paused else "it has already finished"
    if ended:
        return Fate.STARTS, "from its last checkpoint" if resumes else ""
    return Fate.RESTARTS, f"from {'its checkpoint' if resumes else 'the beginning'}; it {going}"


def _going(report: Mapping[str, Any], run_id: str | None) -> str:
    """The `stop` check has looked at the workloads."""
    found = [x for x in report.get("checks", []) if x["check"] == "stop"]
    for told in filter(None, (each.get("interrupts") for each in found)):
        if told["id"] == run_id:
            return _RUNNING if told["certain"] else "may still be running"
    in_doubt = any(x["verdict"] != Verdict.PASSED and "interrupts" not in x for x in found)
    return "may still be running" if in_doubt else _ENDED


def _decides_id(key: str) -> bool:
    section = key.partition(".")[0]
    return section in Recipe.model_fields or section not in Run.model_fields


def _texts(settings: object) -> list[object]:
    values = [each.new for each in differences({}, settings)]
    return [item for value in values for item in (value if isinstance(value, list) else [value])]
