"""Quote text that tuneup did not write, so that GitHub shows it and does nothing else.

A backslash stops neither a mention nor a link to an issue. Only code does, so whatever is not a
plain word or number becomes code.
"""

import json
import re
from collections.abc import Iterable, Sequence

from tuneup.cli.review.steps import UNKNOWN
from tuneup_trainer.spec import printable
from tuneup_trainer.spec.secrets import Scrubber

_LONGEST_CODE, _LONGEST_PROSE, _LONGEST_LINE = 200, 700, 400
_WORD = re.compile(r"`[^`\n]+`[),.;:]*(?!\S)|\S+")
_PLAIN = re.compile(r"[(\"]?(?:[A-Za-z0-9]+(?:['-][A-Za-z0-9]+)*|\$?\d[\d,.]*%?)[)\",.;:?!]*")
_REFERENCE = re.compile(r"\b[0-9a-f]{7,}\b|\b[a-z]{2,}-\d+\b", re.IGNORECASE)  # a commit, or GH-1


class Quoter:
    """Masks secrets and then quotes. Shortening or escaping first would hide a secret."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._scrub = Scrubber(secrets)

    def code(self, text: object) -> str:
        return _span(self.line(str(text), _LONGEST_CODE))

    def value(self, value: object) -> str:
        if value is None:
            return "unset"
        return self.code(value if isinstance(value, str) and value else as_text(value))

    def prose(self, text: str) -> str:
        """A message, which may quote anything. It must not open a line."""
        words = _WORD.findall(self.line(" ".join(self._scrub(text).split()), _LONGEST_PROSE))
        return " ".join(map(_made_inert, words))

    def lines(self, text: str) -> list[str]:
        return [self.line(line) for line in self._scrub(text).splitlines()]

    def line(self, text: str, longest: int = _LONGEST_LINE) -> str:
        text = printable(self._scrub(text)).replace("\n", "\\n")
        text = text.replace(UNKNOWN, "(known after up)")
        return text if len(text) <= longest else f"{text[: longest - 1]}…"


def as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def fenced(lines: Iterable[str], language: str) -> str:
    text = "\n".join(lines)
    fence = _more_backticks_than(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def table(header: Sequence[str], rows: Iterable[list[str]]) -> str:
    """A Markdown table. Every pipe is escaped, since one ends a cell even inside code."""
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def _made_inert(word: str) -> str:
    """Punctuation after it stays outside, and what a message wrote as code is not quoted twice."""
    if word == "=" or (_PLAIN.fullmatch(word) and not _REFERENCE.search(word)):
        return word
    body = word.rstrip(",.;:") or word
    quoted = re.fullmatch(r"`([^`]+)`", body)
    return _span(quoted[1] if quoted else body) + word[len(body) :]


def _span(text: str) -> str:
    ticks = _more_backticks_than(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"{ticks}{text}{ticks}"


def _more_backticks_than(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
