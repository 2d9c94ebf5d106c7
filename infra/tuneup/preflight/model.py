"""The `model` check: the model is there, the run can open it, and LoRA's settings fit it."""

import difflib
from collections.abc import Iterator
from dataclasses import replace

from tuneup.observe import Unknown
from tuneup.observe.hub import HubRepo
from tuneup.observe.model import ModelFacts, named_targets
from tuneup.observe.model_files import Fetched, ModelFiles
from tuneup.observe.subject import Subject
from tuneup.plan.stack import RunPlan
from tuneup.preflight.findings import Finding, Reporter
from tuneup_trainer.data.measures import Answer
from tuneup_trainer.sizing.architecture import Architecture
from tuneup_trainer.spec import Fault, Recipe

_DECODER_ENDS = ["model.embed_tokens"]
_ENCODER_ENDS = [f"embeddings.{kind}_embeddings" for kind in ("word", "position", "token_type")]


def check(subject: Subject) -> Iterator[Finding]:
    for run in subject.unfinished:
        if not (run.recipe and (facts := subject.models.get(run.name))):
            continue
        yield from _model(subject, run, run.recipe, facts)
        if facts.adapter and run.recipe.lora:
            yield from _adapter(run, run.recipe, str(run.recipe.lora.start_from), facts.adapter)
            yield from _base(subject, run, run.recipe, facts)
        if named_targets(run.recipe) and not isinstance(facts.files, Fault):
            yield from _targets(run, run.recipe, subject.architecture_of(run), facts.layers)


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
    report = Reporter("model", run)
    if not (facts.base and recipe.lora) or subject.known(run).record:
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
    hub = files.place if isinstance(files.place, HubRepo) else None
    at = f" at {hub.commit[:12]}" if hub else ""
    opens = ", and the stack's token opens it" if hub and hub.restricted and not hub.untried else ""
    yield report.passed(f"{location} exists{at}{opens}.")
    if hub and hub.untried:
        yield report.not_checked(f"Whether the run can open {location}. {hub.untried}")


def _unopened(run: RunPlan, key: str, location: str, why: Fault | Unknown) -> Finding:
    report = Reporter("model", run)
    if isinstance(why, Unknown):
        return report.not_checked(f"Whether the run can open {location}. {why.reason}")
    return report.failed(replace(why, key=f"{run.key}.{key}", value=location))


def _targets(
    run: RunPlan, recipe: Recipe, architecture: Architecture | None, stored: list[str] | Unknown
) -> Iterator[Finding]:
    """Does each name in `lora.targets` match a layer? `stored` are the layers in its files."""
    report, targets = Reporter("model", run), named_targets(recipe)
    if architecture:
        layers, maybe = _layers_of(architecture, recipe.task_spec.heads[0])
    elif isinstance(stored, Unknown):
        yield report.not_checked(f"lora.targets, which need the model's layers. {stored.reason}")
        return
    else:  # A head may be new, or tied to the embeddings, and so be in no file.
        layers, maybe = stored, recipe.task_spec.heads

    names = sorted({_last(layer) for layer in layers})
    unmatched = [t for t in targets if not any(f".{n}".endswith(f".{t}") for n in layers)]
    for target in unmatched:
        # Loading can put a prefix on the stored names, and regroup them.
        renamed = not architecture and _last(target) in names
        if renamed or _last(target) in maybe:
            yield report.not_checked(
                f"The LoRA target {target}: only the loaded model can show it."
            )
            continue
        close = difflib.get_close_matches(_last(target), names, n=1, cutoff=0.8)
        remedy = f"did you mean {close[0]}? Choose" if close else "choose"
        remedy += f" from {', '.join(names)}, or use all-linear"
        yield report.failed(Fault(f"{run.key}.lora.targets", target, "matches no layer", remedy))
    if not unmatched:
        yield report.passed(f"The LoRA targets match: {', '.join(targets)}.")


def _layers_of(architecture: Architecture, head: str) -> tuple[list[str], tuple[str, ...]]:
    """The model's layers, and the names that its head may add. `head` names a decoder's head."""
    blocks = [f"{b}.{x.path}" for b in architecture.block_paths for x in architecture.linears]
    if architecture.is_encoder:
        return [*blocks, *_ENCODER_ENDS], ("classifier", "out_proj", "dense")
    return [*blocks, *_DECODER_ENDS, head], ()


def _last(name: str) -> str:
    return name.rpartition(".")[2]
