"""The columns beside a row's prompt or text that belong to it, such as a passage or a question."""

from collections.abc import Mapping

from tuneup_trainer.data.excerpts import column
from tuneup_trainer.data.rows import Notes, plain_name
from tuneup_trainer.data.values import optional_text

# Each tuple is in the order of joining, and the empty name is the main column's place.
_USUAL = ("input", "context")
_OF_A_PROMPT = (
    *("", "instruction", "prompt", "question", "query", *_USUAL, "inputtext", "text"),
    *("passage", "paragraph", "article", "background", "options", "choices"),
)
_OF_A_TEXT = (
    *("title", "premise", "evidence", "context", "passage", "question", "query"),
    *("question1", "sentence1", "text1", "texta", "", "sentence", "answer", "response"),
    *("hypothesis", "claim", "question2", "sentence2", "text2", "textb", "textpair"),
)
_SHORTEST_COPY = 20


def whole_text(
    name: str, text: str, unused: dict[str, object], notes: Notes, *, classifies: bool
) -> str:
    """`text` is that of the column `name`. The columns that are joined to it leave `unused`."""
    order = _OF_A_TEXT if classifies else _OF_A_PROMPT
    is_known = plain_name(name) in order
    own = plain_name(name) if classifies and is_known else ""
    parts = {(order.index(own), name): text}
    for other in list(unused):
        key = plain_name(other)
        # A user who names a column of their own has chosen it over these.
        if not key or key not in order or (key in ("text", "sentence") and not is_known):
            continue
        extra = _text(unused, other)
        if not _is_a_copy(key, extra.strip(), text.strip()):
            del unused[other]
            if extra.strip():
                parts[order.index(key), other] = extra
                if classifies or key not in _USUAL:
                    notes.add(f"had the column {column(other)} joined to {column(name)}")
    return "\n\n".join(parts[place] for place in sorted(parts))


def _text(row: Mapping[str, object], name: str) -> str:
    value = row[name]
    lines = value if isinstance(value, list) else [value]
    return "\n".join(optional_text(line, column(name)) for line in lines)


def _is_a_copy(key: str, extra: str, text: str) -> bool:
    """Many data sets hold a row twice: in parts, and whole in some prompt format."""
    if key in ("prompt", "text", "inputtext") and text in extra:
        return True
    return len(extra) >= _SHORTEST_COPY and extra in text
