"""A classifier's classes: one for each label, however it is spelled, in the head's order."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from tuneup_trainer.data.excerpts import excerpt
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.faults import quoted

_LETTER = r"[^\W\d_]"
_UNNAMED = re.compile(r"(label|class)?\d+")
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
        free = (label for label in ordered if label not in places.values())
        alike = [label for label in free if _stands_for(class_key(label), class_key(name))]
        if len(alike) == 1:
            places[name] = alike[0]
    new = [label for label in ordered if label not in places.values()]
    unmatched = [x for x in known if x not in places and not _UNNAMED.fullmatch(class_key(x))]
    # Labels that count from 0 are the head's own class numbers.
    if len(unmatched) > 1 and ordered != [str(place) for place in range(len(known))]:
        problem = f"has the labels {excerpt(new)} where the model's head has {quoted(unmatched)}"
        remedy = "give each label the name of the class that it means, or use a model with no head"
        raise BadInput.of("data.train", None, problem, remedy)
    return [places.get(name) or new.pop(0) for name in known]


def _stands_for(label: str, name: str) -> bool:
    """`pos` stands for POSITIVE, `entails` for ENTAILMENT, and `2` for `2 stars`."""
    if label.isdigit():
        return re.fullmatch(rf"{label}{_LETTER}+", name) is not None
    shared = min(len(label), len(name), 6)
    return shared >= 3 and label[:shared] == name[:shared]
