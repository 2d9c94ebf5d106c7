"""Settle the parts of a plan that depend on facts."""

from dataclasses import replace

from tuneup.backends.base import Phase
from tuneup.backends.fingerprint import fingerprint
from tuneup.observe import Unknown
from tuneup.observe.subject import Subject
from tuneup.plan.stack import RunPlan, earlier_forms
from tuneup.preflight.auto import with_gpu_chosen


def settle(subject: Subject) -> Subject:
    plan, marks, finished, runs = subject.plan, subject.finishing, subject.finished, {}
    for name, run in plan.runs.items():
        run = with_gpu_chosen(subject, run)
        if name in marks:
            run = run.as_finishing_start(marks[name])
        # A finished run's workload is left alone in any form, and needs none of its earlier access.
        if run.settings.starts and name not in finished:
            run = _as_submitted(subject, run)
        runs[name] = run
    return replace(subject, plan=replace(plan, runs=runs))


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
                # These need no access, and a refresh submits a lost one again in today's form.
                has_ended = seen.owned and seen.phase in (Phase.FAILED, Phase.GONE)
                return replace(run, is_left_alone=True) if has_ended else form
    return run
