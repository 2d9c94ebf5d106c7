"""Which runs count as finished, beyond what their outputs say, and what their outputs lack."""

from collections.abc import Iterator
from dataclasses import replace

from tuneup.backends.base import Phase
from tuneup.backends.fingerprint import fingerprint
from tuneup.formatting import output_is_gone
from tuneup.observe import Unknown
from tuneup.observe.deployment import Surroundings
from tuneup.observe.state import StackState
from tuneup.observe.storage import Progress, observe_runs
from tuneup.plan.stack import RunPlan
from tuneup.preflight.subject import Subject
from tuneup_trainer.storage.exports import BEYOND_REPAIR


def with_earlier_endings(subject: Subject, facts: Surroundings) -> Subject:
    """The workloads and the state know of endings that an output does not show."""
    state = StackState() if isinstance(facts.state, Unknown) else facts.state
    succeeded = [each for each in facts.workloads.seen if each.phase is Phase.SUCCEEDED]
    outputs, ids = {x.owned.output for x in succeeded if x.owned}, {x.id for x in succeeded}
    progress, missing = dict(subject.progress), {}
    for run in subject.unfinished:
        proof = run.recipe is not None and run.output in outputs
        attempt = state.finished_at(run.output, run.workload.attempt, succeeded=proof)
        if attempt is None and not run.recipe and run.id in ids:
            # A command that has succeeded has finished, though only this `up` will mark it.
            progress[run.name] = Progress(finished=True, record=None, is_marked=False)
        elif attempt is not None and run.workload.attempt <= attempt and not run.finishing:
            missing[run.name] = run
    # Once more, since a run may have ended between the look at its output and at its workload.
    for name, found in observe_runs(replace(subject.plan, runs=missing)).items():
        if isinstance(found, Unknown):
            found = Progress(finished=True, record=None, is_marked=False)
        elif not (found.finished or found.finishing):
            found = Progress(finished=True, record=None, gpu=found.gpu, is_gone=True)
        elif found.finishing:
            continue  # The next preview sees to it.
        progress[name] = found
    return replace(subject, progress=progress)


def attempt_to_record(subject: Subject, facts: Surroundings, run: RunPlan) -> int | None:
    """The attempt at which the state is to say that the run had finished, if it has."""
    progress, attempt = subject.progress[run.name], run.workload.attempt
    earlier = None if isinstance(facts.state, Unknown) else facts.state.endings.get(run.output)
    if isinstance(progress, Unknown) or not progress.is_marked:
        return earlier
    if progress.is_gone:
        return max(attempt, earlier or 0)
    return attempt if progress.finished or progress.finishing else None


def warnings(subject: Subject, facts: Surroundings | None) -> Iterator[str]:
    for name, run in subject.plan.runs.items():
        if not isinstance(progress := subject.progress[name], Progress):
            continue
        if name in subject.stale:
            yield f"{run.id} has finished. {subject.stale[name]}"
        lacks = f"{run.id} has finished, but {progress.shortfall}"
        if progress.is_gone:
            yield f"{run.id}: {output_is_gone(run.output, run.last_file)}"
        elif progress.shortfall.is_beyond_repair:
            yield f"{lacks}, and its last checkpoint is gone too. {BEYOND_REPAIR.capitalize()}."
        elif progress.shortfall:
            yield f"{lacks}. {_what_up_does(subject, run, facts)}"


def _what_up_does(subject: Subject, run: RunPlan, facts: Surroundings | None) -> str:
    if not run.settings.starts:
        return "Its next start exports that, and takes no training step."
    found = facts.workloads.of(run) if facts else []
    for live in [] if isinstance(found, Unknown) else found:
        has_ended = live.phase in (Phase.SUCCEEDED, Phase.FAILED)
        if has_ended and live.fingerprint == fingerprint(subject.plan, run):
            return "Its finishing start has ended. Raise its `attempt` for another."
    return "`up` gives it a finishing start, which exports that and takes no training step."
