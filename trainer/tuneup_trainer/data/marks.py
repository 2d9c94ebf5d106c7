"""Marks by which a row, or one of its turns, says that it is not to be learnt."""

import re
from collections.abc import Mapping
from contextlib import suppress

from tuneup_trainer.data.excerpts import column, excerpt
from tuneup_trainer.data.rows import BadRow, plain_name

_YES = {"true", "t", "yes", "y", "on"}
_NO = {"false", "f", "no", "n", "off"}
# Column names, without case or punctuation. A row is left out if a _TRAIN or _GOOD column says no,
# or a _LEAVE or _BAD column says yes.
_TRAIN = re.compile(
    r"(is|should|use(d?for|in)?|for)?(train(ing|able|on)?|learn|keep|include)"
    r"|(sample|loss|example)?weight|(step)?loss(mask)?"
)
_LEAVE = re.compile(
    r"(is|should)?(mask(ed)?|ignored?|skip|exclude(d|fromtraining)?)|(no|dont|donot)train"
)
_GOOD = re.compile(
    r"(is)?(desirable|preferred|chosen|accepted|approved|correct|good)|ktotag|thumbsup"
)
_BAD = re.compile(r"(is)?(rejected|undesirable|incorrect|wrong|bad)|thumbsdown")
_VERDICTS = {"label", "feedback", "rating", "verdict", "status", "vote"}
_AGAINST = {"false", "reject", "dislike", "down", "\N{THUMBS DOWN SIGN}"}


def mark_against(fields: Mapping[str, object], *, judges_an_answer: bool) -> str | None:
    """The name of a field that says "not this". Raises BadRow for one that may mean that.

    With `judges_an_answer`, a field such as `label` or `correct` counts as a verdict on the answer.
    """
    for name, value in fields.items():
        key, says = plain_name(name), _yes_or_no(value)
        if key in ("metadata", "meta") and isinstance(value, dict):
            flat = {str(k): x for k, x in value.items() if not isinstance(x, dict)}
            if inner := mark_against(flat, judges_an_answer=False):
                return inner
        if (says is False and _TRAIN.fullmatch(key)) or (says and _LEAVE.fullmatch(key)):
            return name
        if key in ("traindetail", "lossmask") and isinstance(value, list) and value:
            raise BadRow(f"{column(name)} asks for loss on parts of a turn", "mark whole turns")
        if judges_an_answer and _is_a_bad_verdict(name, value):
            return name
    return None


def _is_a_bad_verdict(name: str, value: object) -> bool:
    key, says = plain_name(name), _yes_or_no(value)
    if key not in _VERDICTS:
        return bool(says is False and _GOOD.fullmatch(key)) or bool(says and _BAD.fullmatch(key))
    word = plain_name(str(value))
    if word in _AGAINST or _BAD.fullmatch(word) or (key, word) == ("feedback", "negative"):
        return True
    if says is False and key != "status":
        problem = f"{column(name)} is {excerpt(value)}, which may say that the answer is bad"
        raise BadRow(problem, "write false to leave the row out, or else rename the column")
    return False


def _yes_or_no(value: object) -> bool | None:
    word = "" if isinstance(value, dict | list) else str(value).strip().casefold()
    with suppress(ValueError):
        return False if float(word) <= 0 else float(word) == 1 or None
    return True if word in _YES else False if word in _NO else None
