"""Where a tuned model's answers end."""

from dataclasses import dataclass
from typing import Any

from tuneup_trainer.data.tokens import Encoder


@dataclass(frozen=True)
class Stopping:
    endings: list[str]
    """The texts that close an answer."""
    ids: list[int]
    """The tokens that stop generation."""
    control_tokens: list[int]
    """The chat template's special tokens."""


def find_stopping(encoder: Encoder, model: Any, chat: bool) -> Stopping:
    """A model's own settings often leave out its template's terminator."""
    tokenizer = encoder.tokenizer
    added = tokenizer.get_added_vocab()
    endings, last_tags, control = [], [], []
    if chat:
        template = encoder.template
        endings = [*template.terminators, *template.call_terminators]
        last_tags = [template.tag.findall(ending)[-1] for ending in endings]
        control = sorted({added[tag] for tag in template.control_tokens if tag in added})
    own = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    ids = [added.get(tag) for tag in last_tags]
    ids += [tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])]
    return Stopping(
        list(dict.fromkeys([*endings, str(tokenizer.eos_token)])),
        [token for token in dict.fromkeys(ids) if token is not None],
        control,
    )
