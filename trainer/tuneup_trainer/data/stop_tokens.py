"""Drop the stop tokens that a row's author added, so that an answer ends in exactly one."""

import re
from collections.abc import Iterable

from tuneup_trainer.data.rows import Notes

_OF_ANY_MODEL = (
    r"<[|\uff5c]?(end.?of.?(text|turn|sentence)(_token)?|eo[stm](_id)?|im_end)[|\uff5c]?>"
    r"|<\|(end|return)\|>|<turn\|>"
)
_LONGEST = 100


def without_stop_tokens(words: str, own: Iterable[str], notes: Notes) -> str:
    """`words` without any stop tokens at their end. `own` are this model's stop tokens."""
    own = set(own)
    # In HTML, </s> ends text that is struck through.
    endings = [*map(re.escape, own), f"(?i:{_OF_ANY_MODEL})", *([] if "<s>" in words else ["</s>"])]
    last, end = re.compile(rf"(?:{'|'.join(endings)})\s*\Z"), len(words)
    while found := last.search(words, max(end - _LONGEST, 0), end):
        end = found.start()
    kept = words[:end]
    if words[len(kept) :].strip() not in {"", *own}:
        notes.add("ended in other stop tokens than the model's one, which were removed")
    return kept
