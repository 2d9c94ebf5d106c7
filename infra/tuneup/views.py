"""A plan as text, JSON or manifests."""

from collections.abc import Sequence
from typing import Any

import yaml

from tuneup.backends import job
from tuneup.observe import Unknown
from tuneup.observe.storage import Progress
from tuneup.plan.stack import Plan, RunPlan
from tuneup.preflight import Checked
from tuneup_trainer.spec import Fault, printable

UNKNOWN_IMAGE = "<unknown until pulumi up: the image's digest>"


def describe_faults(faults: Sequence[Fault]) -> str:
    count = "a fault" if len(faults) == 1 else f"{len(faults)} faults"
    return "\n".join([f"The stack has {count}:", *(f"  - {fault}" for fault in faults)])


def manifests(plan: Plan) -> str:
    prebuilt = plan.stack.config.image.prebuilt or ""
    image = prebuilt if "@sha256:" in prebuilt else UNKNOWN_IMAGE
    jobs = [job.manifest(run.workload, image) for run in plan.runs.values()]
    return yaml.dump_all(jobs, Dumper=_WithoutAliases, sort_keys=False, explicit_start=True)


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def plan_as_json(checked: Checked) -> dict[str, Any]:
    plan = checked.plan
    return {
        "stack": plan.stack.name,
        "namespace": plan.names.namespace,
        "runs": {
            name: _run_as_json(run, checked.progress[name]) for name, run in plan.runs.items()
        },
        "warnings": checked.warnings,
    }


def _run_as_json(run: RunPlan, progress: Progress | Unknown) -> dict[str, Any]:
    placement = run.workload.placement
    return {
        "id": run.id,
        "state": _state(progress),
        "model": run.settings.model,
        "output": run.output,
        "adapter": run.adapter,
        "gpu": placement.gpu,
        "gpus": placement.gpus,
        "spot": placement.spot,
        "machine": placement.machine.name if placement.machine else None,
        "grants": [
            {"bucket": grant.bucket, "role": grant.role, "condition": grant.condition}
            for grant in run.grants
        ],
    }


def plan_as_text(checked: Checked) -> str:
    plan = checked.plan
    lines = [f"Stack {plan.stack.name}, in the namespace {plan.names.namespace}"]
    for name, run in plan.runs.items():
        rows = [
            ("model", run.settings.model),
            ("runs on", _where(run)),
            ("output", run.output),
            *(
                ("uploads", f"{path} as {name}")
                for each in run.uploads
                for name, path in each.files
            ),
            *(("may", f"{grant.purpose} in gs://{grant.bucket}") for grant in run.grants),
        ]
        lines += ["", f"{run.id} ({_state(checked.progress[name])})"]
        lines += [f"  {label:<9}{value}" for label, value in rows]
    lines += [f"\nwarning: {warning}" for warning in checked.warnings]
    return printable("\n".join(lines))


def _where(run: RunPlan) -> str:
    placement = run.workload.placement
    parts = [
        f"{placement.gpus} x {placement.gpu}" if placement.gpu else "CPU",
        f"sized for {placement.machine.name}" if placement.machine else "",
        "Spot" if placement.spot else "",
        f"{placement.millicpu / 1000:g} CPU and {placement.memory_mib / 1024:g} GiB",
        f"for at most {run.settings.compute.deadline}",
    ]
    return ", ".join(filter(None, parts))


def _state(progress: Progress | Unknown) -> str:
    if isinstance(progress, Unknown):
        return "not checked"
    return "finished" if progress.finished else "started" if progress.record else "new"
