"""Checks over the plan and the facts, so that a mistake shows before anything is created."""

from dataclasses import dataclass

from tuneup.config.load import load, without_secret
from tuneup.config.sources import RawStack
from tuneup.observe import Unknown
from tuneup.observe.local import find_local_inputs
from tuneup.observe.storage import Progress, observe_runs
from tuneup.plan.stack import Plan, plan_stack
from tuneup.preflight import overlay, placement, stack
from tuneup_trainer.spec import BadInput


@dataclass(frozen=True)
class Checked:
    plan: Plan
    progress: dict[str, Progress | Unknown]
    warnings: list[str]


def plan_and_check(raw: RawStack, *, offline: bool) -> Checked:
    """Raises BadInput with every fault that can be found."""
    loaded = load(raw)
    local, faults = find_local_inputs(loaded.stack)
    plan = plan_stack(loaded.stack, local)
    if "tuneup:cluster" not in loaded.replaced:
        faults += stack.faults(plan)
    for run in plan.runs.values():
        if loaded.is_sound(f"tuneup:runs.{run.name}.compute"):
            faults += placement.faults(run, plan.stack)
        faults += overlay.faults(run, plan.stack)
    if faults := [*loaded.faults, *(fault for fault in faults if loaded.is_sound(fault.key))]:
        raise BadInput(map(without_secret, faults))

    progress = observe_runs(plan) if not offline else dict.fromkeys(plan.runs, Unknown("offline"))
    moves = [f for run in plan.runs.values() for f in placement.moves(run, progress[run.name])]
    if moves:
        raise BadInput(moves)
    return Checked(plan, dict(progress), _warnings(plan, {} if offline else dict(progress)))


def _warnings(plan: Plan, progress: dict[str, Progress | Unknown]) -> list[str]:
    reasons = {fact.reason for fact in progress.values() if isinstance(fact, Unknown)}
    warnings = [
        f"Not checked: which runs have started or finished. {why}" for why in sorted(reasons)
    ]
    for run in plan.runs.values():
        warnings += [*placement.warnings(run), *overlay.warnings(run)]
    return warnings
