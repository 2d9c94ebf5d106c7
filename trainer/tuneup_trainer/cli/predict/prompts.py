"""Turn a new text into the tokens that training would have shown before its answer."""

import logging
from collections.abc import Sequence
from typing import Any

from tuneup_trainer.data.excerpts import told
from tuneup_trainer.data.masking import with_system_shown
from tuneup_trainer.data.rows import BadRow, Notes
from tuneup_trainer.data.shapes import Labelled, Pair
from tuneup_trainer.data.tokens import Encoder
from tuneup_trainer.data.values import required_text
from tuneup_trainer.spec import BadInput, Recipe, RunResult

log = logging.getLogger(__name__)

_ANSWER = "a"  # Any will do: the row is encoded as for training, and cut where it starts.


def prompt_tokens(
    text: str, system: str | None, encoder: Encoder, result: RunResult
) -> Sequence[int]:
    """`encoder` must come from `encoder_of`. With no `system`, that of the rows is used."""
    if system and not result.data.chat:
        raise BadInput.of("--system", None, "is for a run that was trained on chats", "remove it")
    try:
        text = required_text(text, "the text")
        if result.data.labels:
            return _classified(Labelled(text, result.data.labels[0]), encoder)
        if result.data.chat:
            tokens = _chat(text, result.data.system if system is None else system, encoder, result)
        else:
            example = encoder.whole(Pair(text, _ANSWER), Notes())
            tokens = example.tokens[: example.trained[-1][0]]
    except BadRow as why:
        problem = f"cannot be used: {told(why.problem, quoting=True)}"
        raise BadInput.of("the text", text, problem, "") from None
    if len(tokens) >= encoder.max_length:
        problem = f"is over the {encoder.max_length:,} tokens that the model takes"
        raise BadInput.of("the text", text, problem, "shorten it")
    return tokens


def encoder_of(tokenizer: Any, recipe: Recipe, result: RunResult, limit: int) -> Encoder:
    """The saved tokenizer holds the template that training used, if it used one."""
    as_trained = recipe.data.model_copy(
        update={"chat_template": None if result.data.chat else False}
    )
    if result.data.labels and result.settings:
        limit = result.settings.max_length
    return Encoder(tokenizer, recipe.model_copy(update={"data": as_trained}), limit)


def _classified(row: Labelled, encoder: Encoder) -> Sequence[int]:
    ((example, length),) = encoder.encode(row, Notes())
    if length > len(example.tokens):
        log.warning("As in training, only the first %d tokens count.", len(example.tokens))
    return example.tokens


def _chat(text: str, system: str, encoder: Encoder, result: RunResult) -> Sequence[int]:
    template = encoder.template(result.data.thinking)
    turns = [{"role": "system", "content": system}] if system else []
    turns = with_system_shown([*turns, {"role": "user", "content": text}], template, Notes())
    prompt = template.render(turns, result.data.tools, prompt=True)
    # Release 0.1.0 trained an answer without reasoning to follow the header of a finished turn.
    samples = [sample.prompt for sample in result.eval.samples]
    if result.data.thinking is None and all(each.endswith(template.header) for each in samples):
        prompt = prompt.removesuffix(template.cue) + template.opening
    return list(encoder.tokenizer.encode(prompt, add_special_tokens=False))
