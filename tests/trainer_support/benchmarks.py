"""The storage benchmark's readers, as real processes and within a test."""

import json
import random
from contextlib import contextmanager

from tests.trainer_support.processes import Program
from tuneup_trainer.spec.benchmark import BenchmarkFile
from tuneup_trainer.storagebench.dataset import find_dataset
from tuneup_trainer.storagebench.feed import Feed
from tuneup_trainer.storagebench.schedule import tasks

ORDERS = ["Sequential", "FileRandom", "FullRandom"]
SAMPLE = 100
SMALL = {"epochs": 1, "steps": 5, "batch_size": 4, "sample_size": SAMPLE, "background_threads": 2}
OBJECTS = {
    name: random.Random(name).randbytes(size)
    for name, size in {"a": 300, "b c+%é": 1050, "deep/er/d": 500, "e": 299, "tiny": 99}.items()
}
SAMPLES = [
    content[start : start + SAMPLE]
    for content in OBJECTS.values()
    for start in range(0, len(content) - SAMPLE + 1, SAMPLE)
]
"""Twenty, which is what `SMALL` takes."""


def fill(store):
    for name, content in OBJECTS.items():
        store.write(name, content)
    return store.address


def samples_read(rank=0, ranks=1, **changes):
    """What a reader's steps would take from its queue."""
    settings = BenchmarkFile.parse(SMALL | {"output": "unused"} | changes, "test")
    feed = Feed(tasks(find_dataset(settings, 10).items, settings, rank, ranks), settings)
    return [feed.take() for _ in range(settings.epochs * settings.steps * settings.batch_size)]


class Reader(Program):
    """Configured as in a pod: through its environment."""

    def __init__(self, folder, settings, rank=0, ranks=1, **options):
        number = len(list(folder.glob("log-*")))
        self.termination_log = folder / f"ending-{number}"
        options |= {
            "TUNEUP_BENCHMARK": json.dumps(SMALL | settings, default=str),
            "TUNEUP_NODES": ranks,
            "TUNEUP_NODE_RANK": rank,
            "TUNEUP_TERMINATION_LOG": self.termination_log,
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "TMPDIR": folder,
        }
        super().__init__("tuneup_trainer.storagebench", [], folder / f"log-{number}", **options)

    def ends_with(self, code):
        assert self.wait() == code, self.log
        return self


@contextmanager
def readers(folder, *, fresh):
    """Gives a way to start readers, and kills any that are left running."""
    started = []

    def start(*arguments, **variables):
        started.append(Reader(folder, *arguments, fresh=fresh, **variables))
        return started[-1]

    try:
        yield start
    finally:
        for reader in started:
            reader.send().wait()
