"""Checks over the plan and the facts, so that a mistake shows before anything is created.

A stack that cannot be planned has faults. One that can gets findings from named checks, any of
which can be waived.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tuneup.backends import BACKENDS
from tuneup.config.compute import AUTO
from tuneup.config.load import Loaded, load, without_secret
from tuneup.config.sources import RawStack
from tuneup.observe import Unknown
from tuneup.observe.cluster_files import check_cluster_files
from tuneup.observe.data import observe_data
from tuneup.observe.data_changes import stale_runs
from tuneup.observe.deployment import Surroundings
from tuneup.observe.local import find_local_inputs
from tuneup.observe.model import observe_models
from tuneup.observe.storage import Progress, observe_runs
from tuneup.plan.stack import Plan, plan_stack, with_finishing_starts
from tuneup.preflight import (
    auto,
    cluster,
    cost,
    data,
    finished,
    fit,
    model,
    move,
    nodes,
    overlay,
    placement,
    quota,
    stack,
    stop,
    surroundings,
    upgrade,
    work,
)
from tuneup.preflight.checked import Checked, Refused
from tuneup.preflight.findings import is_waived, with_waivers
from tuneup.preflight.subject import Subject
from tuneup_trainer.spec import BadInput, Fault

Look = Callable[[Plan, set[str]], Surroundings]
"""Looks at the cloud and the cluster, given the runs that have finished."""


def plan_and_check(
    raw: RawStack, *, offline: bool, token: str | None = None, look: Look | None = None
) -> Checked:
    """Raises BadInput with every fault that can be found. `token` is for the model hub."""
    loaded = load(raw)
    subject, facts = _observed(loaded, look, offline=offline, token=token)
    plan = subject.plan
    found = [
        *model.check(subject),
        *data.check(subject),
        *fit.check(subject),
        *placement.check(subject),
        *move.check(subject, facts),
        *cluster.check(subject, facts),
        *nodes.check(subject, facts),
        *quota.check(subject, facts),
        *cost.check(subject, facts),
        *stop.check(subject, facts),
    ]
    warnings = [*raw.unseen, *raw.warnings, *_warnings(subject), *finished.warnings(subject, facts)]
    warnings += surroundings.warnings(plan, facts, subject.finished) if facts else []
    found, origins = list(with_waivers(plan, found)), loaded.origins
    findings = [finding.as_written(origins) for finding in found]
    checked = Checked(subject, facts, findings, list(dict.fromkeys(map(origins.text, warnings))))
    faults = [finding.fault for finding in found if finding.fault]
    if faults := origins.faults([*faults, *(surroundings.faults(plan, facts) if facts else [])]):
        refused = Refused(faults)
        refused.checked = checked
        raise refused
    return checked


def _observed(
    loaded: Loaded, look: Look | None, *, offline: bool, token: str | None
) -> tuple[Subject, Surroundings | None]:
    local, faults = find_local_inputs(loaded.stack)
    plan = plan_stack(loaded.stack, local)
    faults += [*check_cluster_files(loaded.stack), *_faults(plan, loaded)]
    if loaded.faults or any(loaded.is_sound(fault.key) for fault in faults):
        faults += _misplaced(plan, loaded)
        sound = (fault for fault in faults if loaded.is_sound(fault.key))
        raise BadInput(map(without_secret, [*loaded.faults, *loaded.origins.faults(sound)]))

    progress = dict.fromkeys(plan.runs, Unknown("Offline.")) if offline else observe_runs(plan)
    subject = Subject(plan, progress, offline=offline)
    facts = None
    with ThreadPoolExecutor() as pool:
        with_inputs = pool.submit(_with_inputs, subject, token)
        # Meanwhile, unless a GPU has yet to be chosen from the model and the data.
        if look and all(run.settings.compute.gpu != AUTO for run in plan.runs.values()):
            facts = look(plan, subject.finished)
    subject = with_inputs.result()
    if (chosen := auto.with_gpus_chosen(subject)) is not plan.stack:
        subject = replace(subject, plan=plan_stack(chosen, local))
    known = {name: each for name, each in progress.items() if isinstance(each, Progress)}
    marks = {name: each.finishing for name, each in known.items() if each.finishing}
    subject = replace(subject, plan=with_finishing_starts(subject.plan, marks))
    facts = facts or (look(subject.plan, subject.finished) if look else None)
    if facts:
        subject = upgrade.as_submitted(finished.with_earlier_endings(subject, facts), facts)
    return subject, facts


def _with_inputs(subject: Subject, token: str | None) -> Subject:
    plan, offline = subject.plan, subject.offline
    recipes = [run for run in subject.unfinished if run.recipe]
    models = observe_models(plan, recipes, offline=offline, token=token)
    samples = observe_data(plan, recipes, models, subject.progress, offline=offline, token=token)
    trained = {
        name: found.trained_on
        for name, found in subject.progress.items()
        if isinstance(found, Progress) and found.trained_on
    }
    return replace(subject, models=models, data=samples, stale=stale_runs(plan, trained, token))


def _faults(plan: Plan, loaded: Loaded) -> Iterator[Fault]:
    if loaded.is_sound("tuneup:cluster"):
        yield from stack.faults(plan)
    for run in plan.runs.values():
        if loaded.is_sound(f"{run.key}.compute"):
            yield from work.faults(run)
            yield from BACKENDS[run.workload.backend].faults(run)
        yield from overlay.faults(run, plan.stack)


def _misplaced(plan: Plan, loaded: Loaded) -> Iterator[Fault]:
    """This check needs no facts, so it can be shown with a stack's faults."""
    for run in plan.runs.values():
        sound = loaded.is_sound(f"{run.key}.compute") and loaded.is_sound("tuneup:cluster")
        if sound and not is_waived(plan, "placement", run.name):
            yield from placement.faults(run, plan.stack)


def _warnings(subject: Subject) -> Iterator[str]:
    yield from stack.warnings(subject.plan)
    for run in subject.unfinished:
        yield from placement.warnings(run)
        yield from overlay.warnings(run)
        yield from BACKENDS[run.workload.backend].warnings(run)
