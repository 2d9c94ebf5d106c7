"""Marks by which a row, or one of its turns, says that it is not to be learnt."""

from collections.abc import Mapping

from tuneup_trainer.data.excerpts import column, excerpt
from tuneup_trainer.data.rows import BadRow, plain_name

_YES = {"true", "yes", "y", "1", "1.0"}
_NO = {"false", "no", "n", "0", "0.0"}
# Names without case or punctuation. The first kind objects with a no, the second with a yes.
_WANTS = {
    *("train", "training", "trainable", "trainon", "loss", "lossmask", "steplossmask", "weight"),
    *("ktotag", "desirable", "preferred", "chosen", "accepted", "approved", "thumbsup"),
    *("correct", "iscorrect", "keep", "include"),
}
_REJECTS = {
    *("mask", "masked", "ignore", "skip", "exclude", "excluded", "donottrain"),
    *("rejected", "isrejected", "undesirable", "thumbsdown"),
}
_VERDICTS = {"label", "feedback", "rating"}
_BAD = {"false", "bad", "rejected", "undesirable", "incorrect", "wrong", "down", "thumbsdown"}


def mark_against(fields: Mapping[str, object], *, judges_an_answer: bool) -> str | None:
    """The name of a field that says "not this". Raises BadRow for one that may mean that.

    Beside an answer, `label` is a verdict on it. Beside plain text it is a class.
    """
    for name, value in fields.items():
        key, word = plain_name(name), str(value).strip().casefold()
        if (key in _WANTS and word in _NO) or (key in _REJECTS and word in _YES):
            return name
        if key in _VERDICTS and judges_an_answer:
            if plain_name(word) in _BAD:
                return name
            if key == "label" and word in {*_NO, "-1"}:
                problem = (
                    f"{column(name)} is {excerpt(value)}, which may say that the answer is bad"
                )
                raise BadRow(problem, "write false to leave the row out, or else rename the column")
        if key == "traindetail" and value:
            raise BadRow(f"{column(name)} asks for loss on parts of a turn", "mark whole turns")
    return None
