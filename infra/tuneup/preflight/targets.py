"""Whether each name in `lora.targets` matches a layer, as part of the `model` check."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from tuneup.observe import Unknown
from tuneup.observe.model import named_targets
from tuneup.plan.stack import RunPlan
from tuneup.preflight.findings import Finding, Reporter
from tuneup_trainer.sizing.architecture import Architecture
from tuneup_trainer.spec import Fault, Recipe

_DECODER_ENDS = ["model.embed_tokens"]
_ENCODER_ENDS = [f"embeddings.{kind}_embeddings" for kind in ("word", "position", "token_type")]


def check(
    run: RunPlan, recipe: Recipe, config: Mapping[str, Any] | Unknown, stored: list[str] | Unknown
) -> Iterator[Finding]:
    report, targets = Reporter("model", run), named_targets(recipe)
    if not targets:
        return
    architecture = None if isinstance(config, Unknown) else Architecture.from_config(config)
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
    """The model's layers, and the names that an encoder's head may add. `head` is a decoder's."""
    blocks = [f"{b}.{x.path}" for b in architecture.block_paths for x in architecture.linears]
    if architecture.is_encoder:
        return [*blocks, *_ENCODER_ENDS], ("classifier", "out_proj", "dense")
    return [*blocks, *_DECODER_ENDS, head], ()


def _last(name: str) -> str:
    return name.rpartition(".")[2]
