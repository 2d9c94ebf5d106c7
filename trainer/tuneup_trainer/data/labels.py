"""A classifier's classes: one for each label, however it is spelled, in the head's order."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from tuneup_trainer.data.excerpts import excerpt
from tuneup_trainer.spec import BadInput

_LETTER = r"[^\W\d_]"
ALONE = "are alone in"
"""The first words of the note about a class that has only one row."""


def class_key(label: str) -> str:
    """The same for `Not spam`, `not_spam` and `NOT-SPAM`, but not for `-1` and `1`."""
    return re.sub(
        rf"(?<={_LETTER})[ _-]+(?=[^\W_])|(?<=\d)[ _-]+(?={_LETTER})", "", label.casefold()
    )


def spellings(labels: Counter[str], known: Sequence[str]) -> dict[str, str]:
    """For each label, its class's name: that of a trained head, or else the commonest spelling."""
    commonest = sorted(labels, key=lambda label: (-labels[label], not label.islower(), label))
    names: dict[str, str] = {}
    for label in [*known, *commonest]:
        names.setdefault(class_key(label), label)
    return {label: label if label in known else names[class_key(label)] for label in labels}


def ordered_labels(labels: Collection[str], known: Sequence[str]) -> list[str]:
    """`known` are the classes of the model's head, each of which keeps its place."""
    if set(labels) <= set(known):
        return list(known)
    if len(labels) < 2:
        problem = f"has only the label {excerpt(min(labels))}"
        raise BadInput.of("data.train", None, problem, "a classifier needs two or more")
    ordered = sorted(labels)
    if all(re.fullmatch(r"-?[0-9]{1,18}", label) for label in labels):
        ordered.sort(key=int)
    if len(labels) != len(known):  # The head has another size, so it starts anew.
        return ordered
    places = {name: name for name in known if name in labels}
    for name in (name for name in known if name not in labels):
        # `pos` stands for POSITIVE, and `entails` for ENTAILMENT.
        free = (label for label in ordered if label not in places.values())
        alike = [label for label in free if class_key(label)[:3] == class_key(name)[:3]]
        if len(alike) == 1:
            places[name] = alike[0]
    new = (label for label in ordered if label not in [*places.values()])
    return [places.get(name) or next(new) for name in known]
