"""Let a workload that an earlier release submitted stay as it is, until it is next submitted."""

from dataclasses import replace

from tuneup.backends.base import Phase
from tuneup.backends.fingerprint import fingerprint
from tuneup.observe import Unknown
from tuneup.observe.deployment import Surroundings
from tuneup.plan.earlier import earlier_forms
from tuneup.plan.stack import Plan, RunPlan
from tuneup.preflight.subject import Subject


def as_submitted(subject: Subject, facts: Surroundings) -> Subject:
    """A finished run's workload is left alone in any form, and needs none of its earlier access."""
    plan = subject.plan
    runs = {run.name: _form(plan, run, facts) for run in subject.unfinished if run.settings.starts}
    return replace(subject, plan=replace(plan, runs=plan.runs | runs))


def _form(plan: Plan, run: RunPlan, facts: Surroundings) -> RunPlan:
    recorded = set() if isinstance(facts.state, Unknown) else facts.state.fingerprints
    here = [seen for seen in facts.workloads.seen if seen.id == run.id and seen.stays]
    for form in earlier_forms(plan, run) if here else []:
        for seen in here:
            if fingerprint(plan, form) in ({seen.live.fingerprint} if seen.live else recorded):
                # These need no access, and a refresh submits a lost one again in today's form.
                has_ended = seen.owned and seen.phase in (Phase.FAILED, Phase.GONE)
                return replace(run, is_left_alone=True) if has_ended else form
    return run
