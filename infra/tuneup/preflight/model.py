"""The `model` check: the model is there, the run can open it, and the adapter fits it."""

from collections.abc import Iterator
from dataclasses import replace

from tuneup.observe import Unknown
from tuneup.observe.model import ModelFacts
from tuneup.observe.model_files import Fetched, ModelFiles
from tuneup.observe.storage import Progress
from tuneup.observe.subject import Subject
from tuneup.plan.stack import RunPlan
from tuneup.preflight import targets
from tuneup.preflight.findings import Finding, Reporter
from tuneup_trainer.data.measures import Answer
from tuneup_trainer.spec import Fault, Recipe


def check(subject: Subject) -> Iterator[Finding]:
    for run in subject.unfinished:
        if not (run.recipe and (facts := subject.models.get(run.name))):
            continue
        yield from _model(subject, run, run.recipe, facts)
        if facts.adapter and run.recipe.lora:
            yield from _adapter(run, run.recipe, str(run.recipe.lora.start_from), facts.adapter)
            yield from _base(subject, run, run.recipe, facts)
        if not isinstance(facts.files, Fault):
            yield from targets.check(run, run.recipe, subject.config_of(run), facts.layers)


def _model(subject: Subject, run: RunPlan, recipe: Recipe, facts: ModelFacts) -> Iterator[Finding]:
    report, files = Reporter("model", run), facts.files
    if isinstance(files, Fault) and files.key == "revision":
        key = f"{run.key}.model_revision"
        yield report.failed(replace(files, key=key, value=recipe.model_revision))
        return
    if not isinstance(files, ModelFiles):
        yield _unopened(run, "model", recipe.model, files)
        return
    data = subject.data.get(run.name)
    loaded = data.tokenized if data and data.parts else None  # A run that has begun has loaded it.
    if isinstance(loaded, Answer) and loaded.model_faults:
        for fault in loaded.model_faults:
            remedy = fault.remedy or "use a model that transformers can load"
            yield report.failed(Fault(f"{run.key}.model", recipe.model, fault.problem, remedy))
        return
    yield from _opened(report, recipe.model, files)
    if isinstance(loaded, Unknown):
        yield report.not_checked(f"Whether it loads, and suits the task. {loaded.reason}")


def _adapter(run: RunPlan, recipe: Recipe, location: str, files: Fetched) -> Iterator[Finding]:
    if not isinstance(files, ModelFiles):
        yield _unopened(run, "lora.start_from", location, files)
        return
    kind, task = files.config.get("peft_type"), files.config.get("task_type")
    if kind == "LORA" and task in (None, recipe.task_spec.peft_type):
        yield from _opened(Reporter("model", run), location, files)
    else:
        problem = f"is not a LoRA adapter for {recipe.task}"
        fault = Fault("", None, problem, "use the model and task that it was trained for")
        yield _unopened(run, "lora.start_from", location, fault)


def _base(subject: Subject, run: RunPlan, recipe: Recipe, facts: ModelFacts) -> Iterator[Finding]:
    report, progress = Reporter("model", run), subject.progress.get(run.name)
    if not (facts.base and recipe.lora) or (isinstance(progress, Progress) and progress.record):
        return  # A run that has begun keeps the base that it began with.
    if isinstance(facts.base, Fault):
        yield _unopened(run, "lora.start_from", str(recipe.lora.start_from), facts.base)
    elif isinstance(facts.base, Unknown):
        yield report.not_checked(
            f"Whether {recipe.model} is the adapter's base. {facts.base.reason}"
        )
    else:
        yield report.passed(f"{recipe.model} is the adapter's base.")


def _opened(report: Reporter, location: str, files: ModelFiles) -> Iterator[Finding]:
    at = f" at {files.commit[:12]}" if files.commit else ""
    opens = ", and the stack's token opens it" if files.restricted and not files.untried else ""
    yield report.passed(f"{location} exists{at}{opens}.")
    if files.untried:
        yield report.not_checked(f"Whether the run can open {location}. {files.untried}")


def _unopened(run: RunPlan, key: str, location: str, why: Fault | Unknown) -> Finding:
    report = Reporter("model", run)
    if isinstance(why, Unknown):
        return report.not_checked(f"Whether the run can open {location}. {why.reason}")
    return report.failed(replace(why, key=f"{run.key}.{key}", value=location))
