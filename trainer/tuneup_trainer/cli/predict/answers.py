"""One model's answer to one prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tuneup_trainer.cli.predict.models import Model
from tuneup_trainer.data.tokens import Encoder


@dataclass(frozen=True)
class Words:
    text: str
    reasoning: str
    """What the model wrote before `text`."""
    cut_off: bool
    """Whether the limit on tokens ended it, and not the model."""


@dataclass(frozen=True)
class Label:
    label: str
    probabilities: dict[str, float]
    """The most likely first."""
    head_is_random: bool


@torch.no_grad()
def answer(
    model: Model, prompt: Sequence[int], encoder: Encoder, labels: list[str], max_new_tokens: int
) -> Words | Label:
    tokens = torch.tensor([prompt], device=model.module.device)
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    with torch.autocast(tokens.device.type, model.dtype, enabled=model.dtype != torch.float32):
        if labels:
            shares = model.module(**inputs).logits[0].float().softmax(-1).tolist()
            ranked = sorted(zip(labels, shares, strict=True), key=lambda pair: -pair[1])
            return Label(ranked[0][0], dict(ranked), model.head_is_random)
        greedy = model.stopping.greedy(min(max_new_tokens, encoder.max_length - len(prompt)))
        new = model.module.generate(**inputs, generation_config=greedy)[0, len(prompt) :].tolist()
    words = model.stopping.words(new, encoder.tokenizer)
    reasoning, text = model.stopping.reasoning_and_answer(words)
    return Words(text, reasoning, cut_off=words == encoder.tokenizer.decode(new))
