"""Settle the parts of a plan that depend on facts."""

from dataclasses import replace

from tuneup.backends.base import Phase
from tuneup.backends.fingerprint import fingerprint
from tuneup.config.compute import AUTO, ChosenCompute
from tuneup.observe import Unknown
from tuneup.observe.subject import Subject
from tuneup.plan.stack import RunPlan, earlier_forms, plan_run
from tuneup.preflight.sizing import Sizing


def settle(subject: Subject) -> Subject:
    plan = subject.plan
    runs = {}
    for name, run in plan.runs.items():
        progress = subject.known(run)
        run = with_gpu_chosen(subject, run)
        if progress.finishing:
            run = run.as_finishing_start(progress.finishing)
        # A finished run's workload is left alone in any form, and needs none of its earlier access.
        if run.settings.starts and not progress.finished:
            run = _as_submitted(subject, run)
        runs[name] = run
    return replace(subject, plan=replace(plan, runs=runs))


def with_gpu_chosen(subject: Subject, run: RunPlan) -> RunPlan:
    """Settle `gpu: auto`: the GPU that was chosen before, or else the cheapest that fits."""
    if not (run.recipe and run.recipe.compute.gpu == AUTO):
        return run
    gpu = subject.known(run).gpu
    # The model of a run that has a result is not looked at, so such a run cannot be sized.
    if not gpu and run.name in subject.models:
        sizing = Sizing.of(subject, run, run.recipe)
        options = [] if isinstance(sizing, Unknown) else sizing.on_each_gpu()
        # Too little host memory is no reason for a dearer GPU: the fit check says what to ask for.
        gpu = next((each.placement.gpu for each in options if each.fits_gpu), None)
    if not gpu:
        return run
    given = run.recipe.compute.model_dump(exclude_unset=True)
    compute = ChosenCompute.model_validate(given | {"gpu": gpu})
    chosen = run.recipe.model_copy(update={"compute": compute})
    return plan_run(run.name, chosen, subject.plan.stack, subject.plan.local)


def _as_submitted(subject: Subject, run: RunPlan) -> RunPlan:
    """A workload that an earlier release submitted stays as it is, until it is next submitted."""
    if (facts := subject.surroundings) is None:
        return run
    recorded = set() if isinstance(facts.state, Unknown) else facts.state.fingerprints
    here = [seen for seen in facts.workloads.seen if seen.id == run.id and seen.stays]
    for form in earlier_forms(subject.plan, run) if here else []:
        for seen in here:
            submitted = {seen.live.fingerprint} if seen.live else recorded
            if fingerprint(subject.plan, form) in submitted:
                # An ended workload needs no access. A refresh submits a lost one in today's form.
                has_ended = seen.owned and seen.phase in (Phase.FAILED, Phase.GONE)
                return replace(run, is_left_alone=True) if has_ended else form
    return run
