"""Share a step's examples among the processes, in micro-batches that fit in memory."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from tuneup_trainer.data.examples import Example
from tuneup_trainer.data.prefixes import computed_tokens, is_worth_sharing
from tuneup_trainer.sizing.prefix_tree import common_length

Grouping = Callable[[int], list[list[Example]]]
"""Given the most tokens that a micro-batch may have, puts the examples into micro-batches."""


@dataclass(frozen=True)
class MicroBatch:
    examples: list[Example]
    counts: bool = True
    """False for a filler, which only keeps this process in step with the others."""
    shares: bool = False
    """Whether the tokens that its sequences start with in common are computed once."""

    def size(self, packed: bool) -> int:
        if self.shares:
            return computed_tokens(self.examples)
        lengths = [len(each.tokens) for example in self.examples for each in example.sequences]
        return sum(lengths) if packed else len(lengths) * max(lengths)


def micro_batches(
    examples: Sequence[Example],
    tokens: int,
    rank: int = 0,
    processes: int = 1,
    packed: bool = True,
    *,
    may_share: bool = False,
) -> list[MicroBatch]:
    """This process's micro-batches. Every process gets the same number."""
    # Longest first: similar lengths need little padding, and a lack of memory shows at once.
    ordered = sorted(examples, key=lambda example: -example.size)

    def grouped(own: list[Example]) -> list[MicroBatch]:
        if may_share and is_worth_sharing(own):
            return [MicroBatch(each, shares=True) for each in _evenly(_by_prefix(own), tokens)]
        groups = _evenly(partial(_packed, own), tokens) if packed else _padded(own, tokens)
        return list(map(MicroBatch, groups))

    parts = [grouped(ordered[each::processes]) for each in range(processes)]
    fillers = max(map(len, parts)) - len(parts[rank])
    return [*parts[rank], *[MicroBatch(ordered[-1:], counts=False)] * fillers]


def _evenly(grouping: Grouping, tokens: int) -> list[list[Example]]:
    """As few micro-batches as `tokens` allows, but of about one size.

    The largest decides the peak of memory, and a small one's matrix products are slow.
    """
    groups = grouping(tokens)
    if (fewest := len(groups)) <= 1:
        return groups
    limits = range(tokens, tokens // 2, -max(tokens // 32, 1))
    too_low = bisect_left(limits, True, lo=1, key=lambda limit: len(grouping(limit)) > fewest)
    return grouping(limits[too_low - 1])


def _by_prefix(examples: Sequence[Example]) -> Grouping:
    """Examples that start alike go together, and only their new tokens count."""
    ordered = sorted(examples, key=lambda example: list(example.tokens))
    sizes = [computed_tokens([example]) for example in ordered]
    common = [0, *(common_length(x.tokens, y.tokens) for x, y in pairwise(ordered))]

    def within(tokens: int) -> list[list[Example]]:
        groups: list[list[Example]] = []
        room = 0
        for example, size, shared in zip(ordered, sizes, common, strict=False):
            if groups and size - shared <= room:
                groups[-1].append(example)
                room -= size - shared
            else:
                groups.append([example])
                room = tokens - size
        return groups

    return within


def _packed(ordered: Sequence[Example], tokens: int) -> list[list[Example]]:
    groups: list[list[Example]] = []
    room: list[int] = []
    for example in ordered:
        size = example.size
        place = next((n for n, free in enumerate(room) if size <= free), len(room))
        if place == len(room):
            groups.append([])
            room.append(tokens)
        groups[place].append(example)
        room[place] -= size
    return groups


def _padded(ordered: Sequence[Example], tokens: int) -> list[list[Example]]:
    groups: list[list[Example]] = []
    for example in ordered:
        if groups and MicroBatch([*groups[-1], example]).size(packed=False) <= tokens:
            groups[-1].append(example)
        else:
            groups.append([example])
    return groups
