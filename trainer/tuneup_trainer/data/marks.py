"""Marks by which a row, or one of its turns, says that it is not to be learnt."""

import re
from collections.abc import Callable, Mapping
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
    r"(is|was)?(desirable|preferred|chosen|accept(ed|able)|approved|correct|good|helpful|useful"
    r"|liked?|upvoted)|ktotag|thumbs?up"
)
_BAD = re.compile(
    r"(is|was)?(rejected|undesirable|incorrect|wrong|bad|poor|(un|not)helpful|disliked?|downvoted?)"
    r"|thumbs?down"
)
# These may speak of the answer, or of the prompt.
_MAYBE_GOOD = re.compile(r"(is)?(safe|valid|ok|pass(ed)?|success(ful)?)")
_MAYBE_BAD = re.compile(r"(is)?(unsafe|harmful|toxic|flagged|invalid|failed|hallucinat(ed|ion))")
# Columns whose value is a judgement. In a _STATUS, only words are: 0 is no failure.
_VERDICT = re.compile(
    r"(user|human|reviewer|judge|answer|response|overall|final)?"
    r"(label|feedback|rating|verdict|vote|thumbs?|reaction|judge?ment|reward|score|grade|quality"
    r"|helpfulness|correctness)+"
)
_STATUS = re.compile(r"(review)?status")
_AGAINST = {"false", "reject", "down", "negative", "neg", "\N{THUMBS DOWN SIGN}"}
_MAYBE_AGAINST = {"low", "fail", "terrible", "unacceptable"}
_SAYS_NEGATIVE = re.compile(r"(^|:|\b(is|was|as|a)\s)\W*negative\b", re.IGNORECASE)


def is_a_switch(name: str) -> bool:
    """Whether a column can only be there to say which rows to train on."""
    return bool(_TRAIN.fullmatch(plain_name(name)) or _LEAVE.fullmatch(plain_name(name)))


def mark_against(
    fields: Mapping[str, object], *, verdicts: bool, answer: Callable[[], str] | None = None
) -> str | None:
    """The name of a field that says "not this". Raises BadRow for one that may mean that.

    With `verdicts`, a field such as `label` or `correct` counts too. Where there is no `answer`
    to judge, it counts only if it leaves no doubt, since a document's `score` may well be 0.
    """
    for name, value in fields.items():
        key, says = plain_name(name), _yes_or_no(value)
        if isinstance(value, dict) and (key in ("metadata", "meta") or _VERDICT.fullmatch(key)):
            flat = {str(k): x for k, x in value.items() if not isinstance(x, dict)}
            if inner := mark_against(flat, verdicts=verdicts, answer=answer):
                return inner
        if (says is False and _TRAIN.fullmatch(key)) or (says and _LEAVE.fullmatch(key)):
            return name
        if key in ("traindetail", "lossmask") and isinstance(value, list) and value:
            raise BadRow(f"{column(name)} asks for loss on parts of a turn", "mark whole turns")
        is_bad = verdicts and _is_a_bad_verdict(key, value, answer)
        if is_bad:
            return name
        if is_bad is None and answer:
            problem = f"{column(name)} is {excerpt(value)}, which may say that the answer is bad"
            raise BadRow(problem, "remove the row if it is, or else rename the column")
    return None


def _is_a_bad_verdict(key: str, value: object, answer: Callable[[], str] | None) -> bool | None:
    """None if there is no telling."""
    says = _yes_or_no(value)
    if not (_VERDICT.fullmatch(key) or _STATUS.fullmatch(key)):
        if (says is False and _GOOD.fullmatch(key)) or (says and _BAD.fullmatch(key)):
            return bool(answer) or str(value).strip().isalpha()  # Beside text, 0 may be a count.
        is_unclear = _MAYBE_BAD.fullmatch(key) if says else _MAYBE_GOOD.fullmatch(key)
        return None if is_unclear and says is not None else False
    word = plain_name(str(value))
    if word in _AGAINST or _BAD.fullmatch(word):
        if word != "false" and key != "feedback" and answer and _is_the_class(word, answer()):
            return False
        # A negative label may also be the mood of the prompt.
        return None if key == "label" and word in ("negative", "neg") else True
    is_unclear_word = word in _MAYBE_AGAINST or says is False
    return None if is_unclear_word and _VERDICT.fullmatch(key) else False


def _is_the_class(word: str, answer: str) -> bool:
    """Whether the answer gives the same verdict, so that the column is its class and no mark."""
    return word == plain_name(answer) or bool(word[:3] == "neg" and _SAYS_NEGATIVE.search(answer))


def _yes_or_no(value: object) -> bool | None:
    word = "" if isinstance(value, dict | list) else str(value).strip().casefold()
    with suppress(ValueError):
        return False if float(word) <= 0 else float(word) == 1 or None
    return True if word in _YES else False if word in _NO else None
