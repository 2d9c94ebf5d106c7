"""An assistant's reasoning, in the forms that rows and chat templates give it."""

import re
from typing import Any

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
"""Each template that shows reasoning reads it from one of these."""
REASONING_NAMES = (
    *("reasoningcontent", "thinking", "reasoning", "reasoningtext", "thought", "thoughts"),
    *("chainofthought", "cot", "complexcot"),
)
"""What a column, a turn's key or a part's type calls it, without case or punctuation."""
OPENS, CLOSES = "<think>", "</think>"

# A model whose prompt opens the thought writes only the closing tag.
_INLINE = re.compile(rf"\s*(?:{OPENS})?(.*?){CLOSES}\s*(.*)", re.DOTALL)


def thought_and_words(message: dict[str, Any]) -> tuple[str, str]:
    """A turn's reasoning, whether it has a key of its own or opens the text, and the rest."""
    inline = _INLINE.fullmatch(message["content"]) if CLOSES in message["content"] else None
    given = [message.get(key, "") for key in REASONING_KEYS] + [inline[1] if inline else ""]
    thoughts = dict.fromkeys(filter(None, map(str.strip, given)))
    return "\n\n".join(thoughts), inline[2] if inline else message["content"]


def written_after(prompt: str, thought: str) -> str:
    """What a model writes before its answer, for a template that does not show it."""
    if prompt.endswith(OPENS):
        return thought + CLOSES
    if prompt.rstrip().endswith(OPENS):
        return f"{thought}\n{CLOSES}\n\n"
    return f"{OPENS}\n{thought}\n{CLOSES}\n\n" if thought else ""


def with_thought(words: str, thought: str) -> str:
    """An answer that opens with `thought`, unless it has its reasoning already."""
    return words if CLOSES in words else written_after("", thought) + words
