"""Can a run be started here without losing or repeating what it has done?"""

from collections.abc import Iterator

from tuneup.backends.base import Live
from tuneup.catalog import GPUS
from tuneup.config.stack import Stack
from tuneup.observe import Unknown
from tuneup.observe.deployment import Surroundings
from tuneup.observe.storage import Progress
from tuneup.observe.subject import Subject
from tuneup.plan.stack import RunPlan
from tuneup.preflight.findings import Finding, Reporter
from tuneup_trainer.spec import Fault, RunRecord


def check(subject: Subject) -> Iterator[Finding]:
    facts = subject.surroundings
    for run in subject.unfinished:
        progress, report = subject.progress[run.name], Reporter("move", run)
        if isinstance(progress, Progress):
            if progress.record and not run.finishing:  # Weights can be exported anywhere.
                faults = moves(run, subject.plan.stack, progress.record)
                yield from report.judged(faults, "It can continue here.")
        elif (found := _workloads_at_stake(run, facts)) == [] or isinstance(found, Unknown):
            yield _might_run_twice(run, "its output cannot be read", progress)
        else:
            yield report.not_checked(f"Whether it has started or finished. {progress.reason}")
    for name in sorted(subject.finished):
        run = subject.plan.runs[name]
        if isinstance(found := _workloads_at_stake(run, facts), Unknown):
            yield _might_run_twice(run, "its workload cannot be looked for", found)


def _workloads_at_stake(run: RunPlan, facts: Surroundings | None) -> list[Live] | Unknown | None:
    """The workloads of a run that would run twice if they were lost, as a command would."""
    if facts and facts.deploying and not run.kind.resumes and run.settings.starts:
        return facts.workloads.of(run)
    return None


def _might_run_twice(run: RunPlan, why: str, fact: Unknown) -> Finding:
    problem = f"might run a second time, as {why}. {fact.reason.rstrip('.')}"
    fault = Fault(run.key, None, problem, "try again, or add `move` to waive")
    return Reporter("move", run).failed(fault)


def moves(run: RunPlan, stack: Stack, record: RunRecord | None) -> Iterator[Fault]:
    """A run continues only with the image and precision that its checkpoints were made with."""
    if record is None:
        return
    began = record.settings
    (role,) = run.workload.roles
    gpu = GPUS.get(role.placement.gpu or "")
    was: str = began.device
    now = "cuda" if gpu and role.image != "cpu" else "cpu"
    if was == now and began.image_variant and not stack.config.image.prebuilt:
        was, now = began.image_variant, role.image
    key, value = f"{run.key}.compute.gpu", run.settings.compute.gpu
    anew = "or change the run's version to start anew"
    if was != now:
        problem = f"needs the {now} image, and {run.id} began on the {was} image"
        yield Fault(key, value, problem, f"move it back to continue, {anew}")
    elif gpu and began.device == "cuda" and began.precision == "bf16" and not gpu.has_bf16:
        problem = f"has no bf16, which {run.id} began with"
        yield Fault(key, value, problem, f"use a GPU that has it, such as l4, {anew}")
