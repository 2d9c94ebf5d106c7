"""An assistant's reasoning, in the forms that rows and chat templates give it."""

import re
from typing import Any

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
"""Each template that shows reasoning reads it from one of these."""
REASONING_NAMES = (
    *("reasoningcontent", "thinking", "reasoning", "reasoningtext", "thought", "thoughts"),
    *("chainofthought", "cot", "complexcot", "reasoningdetails", "thinkingblocks"),
)
"""What a column, a turn's key or a part's type calls it, without case or punctuation."""
OPENS, CLOSES = "<think>", "</think>"

_SETTING = re.compile(r"true|false|yes|no|on|off|none|null|low|medium|high|auto|(en|dis)abled|[01]")


def reasoning_in(value: object) -> str:
    """Empty for a value that only says whether, or how hard, a model was asked to think."""
    if isinstance(value, list):
        parts = (x.get("text", x.get("thinking")) if isinstance(x, dict) else x for x in value)
        return "\n\n".join(part for part in parts if isinstance(part, str))
    is_text = isinstance(value, str) and not _SETTING.fullmatch(value.strip().casefold())
    return str(value).strip() if is_text else ""


def thought_and_words(message: dict[str, Any]) -> tuple[str, str]:
    """A turn's reasoning, whether it has a key of its own or opens the text, and the rest."""
    before, closes, words = message["content"].partition(CLOSES)
    # A model whose prompt opens the thought writes only the closing tag. Prose may mention both.
    is_mention = OPENS in before or before.endswith((" ", "`", '"'))
    if not (closes and (before.lstrip().startswith(OPENS) or not is_mention)):
        before, words = "", message["content"]
    else:
        words = words.lstrip()
    given = [*(message.get(key, "") for key in REASONING_KEYS), before.lstrip().removeprefix(OPENS)]
    return "\n\n".join(dict.fromkeys(filter(None, map(str.strip, given)))), words


def written_after(prompt: str, thought: str) -> str:
    """What a model writes before its answer, for a template that does not show it."""
    if prompt.endswith(OPENS):
        return thought + CLOSES
    if prompt.rstrip().endswith(OPENS):
        return f"{thought}\n{CLOSES}\n\n"
    return f"{OPENS}\n{thought}\n{CLOSES}\n\n" if thought else ""


def with_thought(answer: str, thought: str) -> str:
    """The answer, opening with `thought` and any reasoning that it has already."""
    whole, words = thought_and_words({"content": answer, REASONING_KEYS[0]: thought})
    return written_after("", whole) + words if thought else answer
