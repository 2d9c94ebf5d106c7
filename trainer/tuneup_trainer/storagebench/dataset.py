"""Which objects are read, and whether they are enough to trust the result."""

import hashlib
import os
import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.benchmark import BenchmarkFile, Generate, readable_size
from tuneup_trainer.storagebench.sources import FolderSource, Item, ObjectSource


@dataclass(frozen=True)
class Dataset:
    items: list[Item]
    """The same on every rank, and in the same order."""
    too_small: int
    """Objects that were left out, because they hold no whole sample."""

    @property
    def size(self) -> int:
        return sum(item.size for item in self.items)

    @property
    def retries(self) -> int:
        return sum(source.retries for source in {item.source for item in self.items})

    def touch(self) -> None:
        """Read a byte from each prefix, so that no wait for a grant is measured."""
        for item in {item.source: item for item in self.items}.values():
            with item.source.open(item.name, 0, 1) as read:
                read(1)


def open_source(
    address: str, mounts: Mapping[str, str], patience: float, threads: int
) -> ObjectSource:
    """A bucket is read through its mount, if it has one."""
    if not address.startswith("gs://"):
        return FolderSource(Path(address), address)
    bucket, _, prefix = address.removeprefix("gs://").partition("/")
    if mount := mounts.get(bucket):
        if not Path(mount).is_dir():
            remedy = "mount the bucket there, or remove this key to read it directly"
            raise BadInput.of(f"mounts.{bucket}", mount, "is not a folder", remedy)
        return FolderSource(Path(mount, *prefix.split("/")), address)
    from tuneup_trainer.storagebench.bucket import BucketSource

    return BucketSource(address, patience, threads)


def object_names(wanted: Generate) -> list[str]:
    """Generated objects' names. They start with a hash, which spreads Cloud Storage's load."""
    stems = (f"{wanted.size}-{index}" for index in range(wanted.objects))
    return [f"{hashlib.sha256(stem.encode()).hexdigest()[:8]}-{stem}.bin" for stem in stems]


def find_dataset(settings: BenchmarkFile, patience: float) -> Dataset:
    access = settings.mounts, patience, settings.background_threads
    found: dict[str, Item] = {}  # By address, since prefixes may overlap.
    for index, prefix in enumerate(settings.prefixes):
        source = open_source(prefix, *access)
        listed = (Item(source, name, size) for name, size in source.sizes().items())
        items = [item for item in listed if not item.address.startswith(f"{settings.output}/")]
        _refuse_nothing_to_read(f"prefixes[{index}]", prefix, items, settings)
        found |= {item.address: item for item in items}
    if settings.generate and settings.generate_to:
        source = open_source(settings.generate_to, *access)
        made = (Item(source, n, settings.generate.size) for n in object_names(settings.generate))
        found |= {item.address: item for item in made}

    usable = [found[key] for key in sorted(found) if found[key].size >= settings.sample_size]
    too_small = len(found) - len(usable)
    if (limit := settings.object_count_limit) and limit < len(usable):
        usable = random.Random(settings.seed).sample(usable, limit)
    return Dataset(usable, too_small)


def _refuse_nothing_to_read(
    key: str, prefix: str, items: list[Item], settings: BenchmarkFile
) -> None:
    if not items:
        remedy = "name a folder that holds data, or remove it and set generate"
        if prefix.removeprefix("gs://").partition("/")[0] in settings.mounts:
            remedy += ". A mount shows a bucket's folders only with the option implicit-dirs"
        raise BadInput.of(key, prefix, "holds no objects", remedy)
    if (largest := max(item.size for item in items)) < settings.sample_size:
        problem = f"holds no whole sample: its largest object has {readable_size(largest)}"
        raise BadInput.of(key, prefix, problem, "lower sample_size")


def warnings_about(dataset: Dataset, settings: BenchmarkFile, ranks: int) -> list[str]:
    warnings = []
    if dataset.too_small:
        warnings.append(f"Objects left out for being smaller than a sample: {dataset.too_small}.")
    held = sum(item.size // settings.sample_size for item in dataset.items)
    wanted = ranks * settings.epochs * settings.steps * settings.batch_size
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    reasons = []
    if dataset.size < memory:
        reasons.append("fits in one node's memory")
    if wanted > held:
        reasons.append(f"is read {wanted / held:.1f} times over")
    if reasons:
        limited = settings.object_count_limit == len(dataset.items)
        remedy = "Raise object_count_limit" if limited else "Use more data"
        warnings.append(
            f"Caches may flatter this result: the data ({readable_size(dataset.size)}) "
            f"{' and '.join(reasons)}. {remedy}."
        )
    return warnings
