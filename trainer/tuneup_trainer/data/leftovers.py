"""The columns that no shape reads. Ask about those that the user may have meant to train on."""

import re
from collections.abc import Collection, Mapping, Sequence

from tuneup_trainer.data.excerpts import column
from tuneup_trainer.data.marks import is_a_switch
from tuneup_trainer.data.rows import UnclearColumn, plain_name
from tuneup_trainer.data.thoughts import REASONING_NAMES
from tuneup_trainer.spec.tasks import ANSWER_COLUMNS, TASKS

# The last word of a column's name says what it holds, as in `prompt_id` and `file_path`.
_BOOKKEEPING = re.compile(
    r"(u?u?id|idx|index|key|hash|ur[il]|link|path|file(name)?|date|time(stamp)?|at|year|created"
    r"|updated|source|origin|dataset|(sub)?set|split|dump|version|licen[cs]e|author|user|name"
    r"|model|lang(uage)?|domain|topic|subject|category|categorie|type|tag|keyword|score|count"
    r"|length|token|meta(data)?|note)s?"
)
_CLASSES = {*TASKS["classification"].shapes[0]["label"]}
_ANSWERS = {
    *ANSWER_COLUMNS,
    *("summary", "translation", "reply", "solution", "explanation", "chosen", "rejected"),
}
_ABOUT_THE_ANSWER = {*_ANSWERS, *REASONING_NAMES, "label", "feedback", "critique"}
# In scripts without spaces, two characters count as a word.
_A_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|(?<!\S)[^\w\s]*[^\W\d_]")
_FEWEST_WORDS = 4
_FEW_COLUMNS = 2


def ask_beside_a_text(name: str, text: str, unused: Mapping[str, object]) -> None:
    """Plain text is learnt whole, which is wrong if another column is its class or its answer."""
    for other, value in unused.items():
        last = _words(other)[-1]
        is_unknown = not (_BOOKKEEPING.fullmatch(last) or last == "title" or is_a_switch(other))
        # A corpus may have many columns of its own. A short table has only what it needs.
        matters = is_unknown and (len(unused) <= _FEW_COLUMNS or _is_new_prose(value, [text]))
        if value not in (None, "") and (matters or plain_name(other) in _CLASSES | _ANSWERS):
            raise UnclearColumn(
                f"{column(other)} could be the class of {column(name)}, or the answer to it",
                "set task: classification, or data.columns.prompt and data.columns.completion; "
                "or set data.columns.text to learn the text alone",
            )


def ask_beside_an_input(
    field: str, unused: Mapping[str, object], joined: Collection[str], used: Sequence[str]
) -> None:
    """Prose beside a prompt or a classifier's text may be what the answer depends on.

    `joined` are the names that would have been joined if they belonged. `used` is the row's text.
    """
    for other, value in unused.items():
        words = _words(other)
        is_known = plain_name(other) in joined or _ABOUT_THE_ANSWER.intersection(words)
        if not (is_known or _BOOKKEEPING.fullmatch(words[-1])) and _is_new_prose(value, used):
            name = "context" if field == "prompt" else "text_pair"
            raise UnclearColumn(
                f"{column(other)} holds text that could be part of the {field}",
                f"rename it to {name} to read it too, or set data.columns.{field} to leave it out",
            )


def _words(name: str) -> list[str]:
    return [x.lower() for x in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [name]


def _is_new_prose(value: object, used: Sequence[str]) -> bool:
    if isinstance(value, list):
        value = " ".join(each for each in value if isinstance(each, str))
    if not isinstance(value, str) or len(_A_WORD.findall(value)) < _FEWEST_WORDS:
        return False
    is_a_part = any(value.strip() in each for each in used)
    return not (is_a_part or all(each.strip() in value for each in used))
