"""Plan one stack with no credentials, and compare it with its plan at the merge base."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tuneup.backends.fingerprint import fingerprint
from tuneup.cli.review.affected import Affected
from tuneup.cli.review.documents import named_as_secret
from tuneup.cli.review.outcome import Outcome
from tuneup.cli.review.permissions import Access, Permission, on_bucket
from tuneup.cli.review.runs import run_changes
from tuneup.config.sources import from_file
from tuneup.pipeline import plan_and_check
from tuneup.plan.grants import to_read_models
from tuneup.plan.stack import Plan
from tuneup.preflight.checked import Checked, Refused
from tuneup.views import plan as views
from tuneup_trainer.spec import BadInput


def planned(stack: Affected, base_folder: Path | None) -> Outcome:
    """`base_folder` is a copy of the project at the merge base."""
    unseen: tuple[str, ...] = ()
    try:
        raw = from_file(stack.file, stack.folder, offline=True)
        unseen = raw.unseen
        checked = plan_and_check(raw, offline=True)
    except BadInput as error:
        refusal = {"warnings": list(unseen)} | views.refusal_as_json(error)
        return Outcome(stack.name, offline=True, is_partial=bool(unseen), report=refusal)
    base = _at_base(stack, base_folder) if base_folder else None
    report, before = views.plan_as_json(checked), views.plan_as_json(base) if base else {}
    old, new = _workloads(base.plan) if base else {}, _workloads(checked.plan)
    operations = {
        name: [_operation(old.get(name), new.get(name))]
        for name in old | new
        if old.get(name) != new.get(name)
    }
    return Outcome(
        stack.name,
        offline=True,
        is_partial=bool(unseen),
        report=report,
        runs=run_changes(before, report, operations, stack.changed_inputs),
        access=Access.between(_access(base.plan) if base else [], _access(checked.plan)),
        secrets=frozenset(named_as_secret(before)),
    )


def _at_base(stack: Affected, base_folder: Path) -> Checked | None:
    file = base_folder / os.path.relpath(stack.file, stack.folder)
    for folder in [base_folder, stack.folder]:  # data that git ignores is only in the second
        try:
            return plan_and_check(from_file(file, folder, offline=True), offline=True)
        except Refused as refused:
            return refused.checked
        except BadInput:
            continue
    return None


class _Workload(NamedTuple):
    fixed: tuple[str, str]
    limits: tuple[int, int]
    """The deadline and the retries, which only a Job can change without a restart."""


def _workloads(plan: Plan) -> dict[str, _Workload]:
    return {
        run.name: _Workload(
            (run.id, fingerprint(plan, run)), (run.workload.deadline_seconds, run.workload.retries)
        )
        for run in plan.runs.values()
        if run.settings.starts
    }


def _operation(old: _Workload | None, new: _Workload | None) -> str:
    if old and new:
        return "update" if old.fixed == new.fixed else "replace"
    return "delete" if old else "create"


def _access(plan: Plan) -> Iterator[Permission]:
    """The permissions on buckets. The others depend on what a preview finds in the project."""
    holders = [
        *((f"run {run.name}", run.grants) for run in plan.runs.values()),
        *((reader, to_read_models(plan.names.results)) for reader in plan.stack.config.readers),
    ]
    for member, grants in holders:
        for grant in grants:
            yield from on_bucket(member, grant)
