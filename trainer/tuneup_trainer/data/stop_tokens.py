"""Drop the stop tokens that a row's author added, so that an answer ends in exactly one."""

import re
from collections.abc import Iterable

from tuneup_trainer.data.rows import Notes

_OF_ANY_MODEL = (
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>"),
    *("<|end|>", "<|return|>", "<eos>", "<end_of_turn>", "<turn|>", "<|END_OF_TURN_TOKEN|>"),
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
)


def without_stop_tokens(words: str, own: Iterable[str], notes: Notes) -> str:
    """`own` are what closes an answer of this model."""
    own = set(own)
    # In HTML, </s> ends text that is struck through.
    endings = {*own, *_OF_ANY_MODEL, *(() if "<s>" in words else ["</s>"])}
    # Matched backwards, so that a long run of them takes linear time.
    backwards = "|".join(re.escape(e[::-1]) for e in sorted(endings, key=len, reverse=True))
    found = re.match(rf"(?:\s*+(?:{backwards}))*+", words[::-1])
    kept = words[: len(words) - (found.end() if found else 0)]
    if words[len(kept) :].strip() not in {"", *own}:
        notes.add("ended in other stop tokens than the model's one, which were removed")
    return kept
