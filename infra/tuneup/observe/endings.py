"""Find the runs that have finished though their outputs do not say so."""

from dataclasses import replace

from tuneup.backends.base import Phase
from tuneup.observe import Unknown
from tuneup.observe.state import StackState
from tuneup.observe.storage import Progress, observe_runs
from tuneup.observe.subject import Subject


def with_earlier_endings(subject: Subject) -> Subject:
    """The workloads and the state know of endings that an output does not show."""
    if (facts := subject.surroundings) is None:
        return subject
    state = StackState() if isinstance(facts.state, Unknown) else facts.state
    succeeded = [each for each in facts.workloads.seen if each.phase is Phase.SUCCEEDED]
    outputs, ids = {x.owned.output for x in succeeded if x.owned}, {x.id for x in succeeded}
    progress, missing, finishing = dict(subject.progress), {}, subject.finishing
    for run in subject.unfinished:
        proof = run.kind.resumes and run.output in outputs
        attempt = state.finished_at(run.output, run.workload.attempt, succeeded=proof)
        if attempt is None and not run.kind.resumes and run.id in ids:
            # A command that has succeeded has finished, though only this `up` will mark it.
            progress[run.name] = Progress(finished=True, record=None, is_marked=False)
        elif attempt is not None and run.workload.attempt <= attempt and run.name not in finishing:
            missing[run.name] = run
    # Once more, since a run may have ended between the look at its output and at its workload.
    for name, found in observe_runs(replace(subject.plan, runs=missing)).items():
        if isinstance(found, Unknown):
            gpu = earlier.gpu if isinstance(earlier := progress[name], Progress) else None
            found = Progress(finished=True, record=None, gpu=gpu, is_marked=False)
        elif not (found.finished or found.finishing):
            found = Progress(finished=True, record=None, gpu=found.gpu, is_gone=True)
        elif found.finishing:
            continue  # The next preview sees to it.
        progress[name] = found
    return replace(subject, progress=progress)
