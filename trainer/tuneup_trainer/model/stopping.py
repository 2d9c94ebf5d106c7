"""Where a tuned model's answers end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transformers import GenerationConfig

from tuneup_trainer.data.thoughts import CLOSES, OPENS
from tuneup_trainer.data.tokens import Encoder
from tuneup_trainer.spec.outputs import DataRecord


@dataclass(frozen=True)
class Stopping:
    endings: list[str]
    """The texts that close an answer."""
    ids: list[int]
    """The tokens that stop generation."""
    control_tokens: list[int]
    """The chat template's special tokens."""
    lead_ins: list[str]
    """The texts that an answer can follow, such as the end of a thought."""
    thought_start: str = OPENS

    def greedy(self, max_new_tokens: int) -> GenerationConfig:
        return GenerationConfig(
            max_new_tokens=max_new_tokens,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            use_cache=True,
            eos_token_id=self.ids,
            pad_token_id=self.ids[0],
        )

    def words(self, tokens: Sequence[int], tokenizer: Any) -> str:
        """The text up to the first stop."""
        stop = next((i for i, t in enumerate(tokens) if t in self.ids), len(tokens))
        text = str(tokenizer.decode(tokens[: stop + 1]))
        ends = [text.find(ending) for ending in self.endings if ending in text]
        return text[: min(ends)] if ends else str(tokenizer.decode(tokens[:stop]))

    def reasoning_and_answer(self, words: str) -> tuple[str, str]:
        for lead_in in self.lead_ins:
            reasoning, found, answer = words.rpartition(lead_in)
            if found:
                return reasoning.strip().removeprefix(self.thought_start).strip(), answer.lstrip()
        return "", words


def find_stopping(encoder: Encoder, model: Any, data: DataRecord) -> Stopping:
    """Where answers end, by the template and the model, which often omits the template's end."""
    tokenizer = encoder.tokenizer
    added = tokenizer.get_added_vocab()
    endings, last_tags, control, within, lead_ins = [], [], [], [], [CLOSES]
    thought_start = OPENS
    if data.chat:
        template, thinking = encoder.template(data.thinking), encoder.template(True)
        endings = thinking.stops
        last_tags = [template.tag.findall(ending)[-1] for ending in endings]
        within = [
            added.get(t) for t in template.tag.findall(thinking.thought_end) if t not in last_tags
        ]
        tags = template.control_tokens + (template.thought_tokens if data.thinking else [])
        control = sorted({added[tag] for tag in tags if tag in added})
        lead_ins = [thinking.thought_end.strip(), template.opening.strip(), CLOSES]
        thought_start = thinking.thought_start.strip() if thinking.thought_end else OPENS
    own = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    ids = [added.get(tag) for tag in last_tags] + (own if isinstance(own, list) else [own])
    ids.insert(len(last_tags), tokenizer.eos_token_id)
    return Stopping(
        list(dict.fromkeys([*endings, str(tokenizer.eos_token)])),
        [token for token in dict.fromkeys(ids) if token is not None and token not in within],
        control,
        list(filter(None, lead_ins)),
        thought_start,
    )
