"""Which samples a rank reads. The seed decides, and the timing of threads does not."""

import bisect
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuneup_trainer.spec.benchmark import BenchmarkSettings
from tuneup_trainer.storagebench.sources import Item


class ReadTask(NamedTuple):
    """One request, for one thread."""

    item: Item
    samples: Sequence[int]
    """Counted from the object's start, in the order in which they join the queue."""


def tasks(
    items: list[Item], settings: BenchmarkSettings, rank: int, ranks: int
) -> Iterator[ReadTask]:
    """Exactly the samples that the steps of all epochs take."""
    for epoch in range(settings.epochs):
        shuffled = random.Random(f"{settings.seed}/{epoch}").sample(items, len(items))
        share = shuffled[rank % len(items) :: ranks]
        chance = random.Random(f"{settings.seed}/{epoch}/{rank}")
        draw = _single_samples if settings.read_order == "FullRandom" else _runs_of_samples
        left = settings.steps * settings.batch_size
        while left:  # Again from the start, if an epoch takes more than the share holds.
            for item, samples in draw(share, settings, chance):
                yield ReadTask(item, samples[:left])
                left -= min(len(samples), left)
                if not left:
                    break


def _runs_of_samples(
    share: list[Item], settings: BenchmarkSettings, chance: random.Random
) -> Iterator[ReadTask]:
    # Unlimited, one large object could fill an epoch and leave the other threads idle.
    longest = math.ceil(settings.steps * settings.batch_size / settings.background_threads)
    shuffle = chance.random()
    for start in itertools.count(0, longest):
        share = [item for item in share if item.size // settings.sample_size > start]
        if not share:
            return
        for item in share:
            count = item.size // settings.sample_size
            samples: Sequence[int] = range(start, min(start + longest, count))
            if settings.read_order == "FileRandom":
                order = _shuffled(count, random.Random(f"{shuffle}/{item.name}"))
                samples = list(itertools.islice(order, start, start + longest))
            yield ReadTask(item, samples)


def _single_samples(
    share: list[Item], settings: BenchmarkSettings, chance: random.Random
) -> Iterator[ReadTask]:
    starts = [0, *itertools.accumulate(item.size // settings.sample_size for item in share)]
    for sample in _shuffled(starts[-1], chance):
        index = bisect.bisect_right(starts, sample) - 1
        yield ReadTask(share[index], [sample - starts[index]])


def _shuffled(count: int, chance: random.Random) -> Iterator[int]:
    """Each number below `count` once, in constant memory: there may be billions."""
    bits = count.bit_length()
    mask = (1 << bits) - 1
    rounds = [(chance.getrandbits(bits) | 1, chance.getrandbits(bits)) for _ in range(4)]
    for number in range(mask + 1):
        for odd, shift in rounds:  # Both steps map the numbers up to `mask` onto themselves.
            number = (number * odd + shift) & mask
            number ^= number >> (bits + 1) // 2
        if number < count:
            yield number
