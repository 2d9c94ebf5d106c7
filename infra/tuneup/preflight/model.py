"""The `model` check: the model is there, the run can open it, and LoRA's settings fit it."""

import difflib
from collections.abc import Iterator
from dataclasses import replace

from tuneup.observe import Unknown
from tuneup.observe.hub import HubRepo
from tuneup.observe.model import BaseMatch, named_targets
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
        yield from _model(subject, run, run.recipe, facts.files)
        if facts.adapter:
            yield from _adapter(run, run.recipe, facts.adapter)
        if facts.base and not subject.known(run).record:  # A run that has begun keeps its base.
            yield from _base(run, run.recipe, facts.base)
        if named_targets(run.recipe) and not isinstance(facts.files, Fault):
            yield from _targets(run, run.recipe, subject.architecture_of(run), facts.layers)


def _model(subject: Subject, run: RunPlan, recipe: Recipe, files: Fetched) -> Iterator[Finding]:
    report = Reporter("model", run)
    data = subject.data.get(run.name)
    # A run that has begun has loaded its model, and has no parts.
    loaded = data.tokenized if data and data.parts and isinstance(files, ModelFiles) else None
    if isinstance(files, Fault) and files.key == "revision":
        yield from _opened(run, "model_revision", recipe.model_revision, files)
    elif isinstance(loaded, Answer) and loaded.model_faults:
        for fault in loaded.model_faults:
            remedy = fault.remedy or "use a model that transformers can load"
            yield report.failed(Fault(f"{run.key}.model", recipe.model, fault.problem, remedy))
    else:
        yield from _opened(run, "model", recipe.model, files)
    if isinstance(loaded, Unknown):
        yield report.not_checked(f"Whether it loads, and suits the task. {loaded.reason}")


def _adapter(run: RunPlan, recipe: Recipe, files: Fetched) -> Iterator[Finding]:
    assert recipe.lora
    if isinstance(files, ModelFiles):
        kind, task = files.config.get("peft_type"), files.config.get("task_type")
        if kind != "LORA" or task not in (None, recipe.task_spec.peft_type):
            problem = f"is not a LoRA adapter for {recipe.task}"
            files = Fault("", None, problem, "use the model and task that it was trained for")
    return _opened(run, "lora.start_from", recipe.lora.start_from, files)


def _base(run: RunPlan, recipe: Recipe, base: BaseMatch) -> Iterator[Finding]:
    report = Reporter("model", run)
    claim = f"{recipe.model} is the adapter's base."
    if isinstance(base, Fault):
        yield from _adapter(run, recipe, base)
    elif isinstance(base, Unknown):
        yield report.not_checked(f"Whether {claim} {base.reason}")
    else:
        yield report.passed(claim)


def _opened(run: RunPlan, key: str, given: str | None, files: Fetched) -> Iterator[Finding]:
    """What came of opening what the setting `key` names."""
    report = Reporter("model", run)
    doubt = f"Whether the run can open {given}."
    if isinstance(files, Fault):
        yield report.failed(replace(files, key=f"{run.key}.{key}", value=given))
    elif isinstance(files, Unknown):
        yield report.not_checked(f"{doubt} {files.reason}")
    elif isinstance(hub := files.place, HubRepo):
        opens = ", and the stack's token opens it" if hub.restricted and not hub.untried else ""
        yield report.passed(f"{given} exists at {hub.commit[:12]}{opens}.")
        if hub.untried:
            yield report.not_checked(f"{doubt} {hub.untried}")
    else:
        yield report.passed(f"{given} exists.")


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
