"""The least access to buckets that a run, or a reader of results, needs."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tuneup.plan import conditions
from tuneup_trainer.data import names_one_file
from tuneup_trainer.data.locations import GLOB
from tuneup_trainer.spec.scores import SCORES

READ = "roles/storage.objectViewer"
WRITE = "roles/storage.objectUser"
ADD = "roles/storage.objectCreator"
# Listing is checked on the bucket, so no prefix narrows it. This role shows names, not contents.
LIST = "roles/storage.legacyBucketReader"
# For a created cluster's nodes: logs and metrics, and image streaming. The registry grants pulls.
NODE_ROLES = [
    "roles/container.defaultNodeServiceAccount",
    "roles/serviceusage.serviceUsageConsumer",
]

READ_MATCHES = "read-matches"
"""The purpose of a grant that stands for globs."""
CONDITIONS_FOR_A_MEMBER = 20
"""How many conditional grants of one role IAM lets one member have on one bucket."""

_FOR_READERS = ["adapter/**", "merged/**", "model/**", SCORES]
_LONGEST_DESCRIPTION = 256


@dataclass(frozen=True)
class Grant:
    purpose: str
    bucket: str
    role: str
    condition: str | None
    """Which objects it covers, in IAM's expression language. None means the whole bucket."""
    description: str | None = field(default=None, compare=False)
    """The globs that the condition stands for, as a JSON list."""

    @property
    def is_on_the_bucket(self) -> bool:
        """Whether it names no objects, so that two runs' grants of it are alike."""
        return self.condition in (None, _the_bucket_itself(self.bucket))


def split_address(address: str) -> tuple[str, str]:
    bucket, _, path = address.removeprefix("gs://").partition("/")
    return bucket, path


def _the_bucket_itself(bucket: str) -> str:
    return conditions.is_named(f"projects/_/buckets/{bucket}")


def _objects(bucket: str) -> str:
    return f"projects/_/buckets/{bucket}/objects/"


def _test(bucket: str, path: str, *, exact: bool) -> str:
    return (conditions.is_named if exact else conditions.starts_with)(_objects(bucket) + path)


def to_write(folders: Iterable[str], *, and_their_names: bool = False) -> list[Grant]:
    tests: dict[str, set[str]] = {}
    for folder in folders:
        bucket, path = split_address(f"{folder.rstrip('/')}/")
        tests.setdefault(bucket, set()).add(_test(bucket, path, exact=False))
        if and_their_names and path:
            tests[bucket].add(_test(bucket, path.rstrip("/"), exact=True))
    return _conditional("write", WRITE, tests)


def to_add(folder: str) -> list[Grant]:
    """Grants to create objects, but not to replace or delete any."""
    bucket, path = split_address(f"{folder}/")
    return [Grant("add", bucket, ADD, _test(bucket, path, exact=False))]


def to_list(addresses: Iterable[str]) -> list[Grant]:
    buckets = {split_address(address)[0] for address in addresses}
    return [Grant("list", bucket, LIST, None) for bucket in sorted(buckets)]


def to_find_absent(others: Sequence[Grant]) -> list[Grant]:
    """Grants to list names wherever a run writes.

    Without them, Cloud Storage may answer 403 when the run asks for an object that is not there.
    They show no contents.
    """
    listed = {grant.bucket for grant in others if grant.condition is None}
    written = {grant.bucket for grant in others if grant.role in (WRITE, ADD)}
    return [
        Grant("look", name, READ, _the_bucket_itself(name)) for name in sorted(written - listed)
    ]


def to_mount(buckets: Iterable[str]) -> list[Grant]:
    """Grants on whole buckets, because Cloud Storage FUSE looks at every folder above a file."""
    return [Grant("mount", bucket, READ, None) for bucket in sorted(set(buckets))]


def to_read(addresses: Sequence[str], *, known_files: Sequence[str] = ()) -> list[Grant]:
    """Grants for files, folders and globs. Folders in `known_files` are read without listing."""
    # So many globs that IAM would refuse their conditions are each followed less closely.
    for most_operators in [conditions.MOST_OPERATORS, 4, 1, 0]:
        reads = _reads(addresses, known_files, most_operators)
        most_in_a_bucket = max(Counter(grant.bucket for grant in reads).values(), default=0)
        if most_in_a_bucket < CONDITIONS_FOR_A_MEMBER:  # `to_find_absent` may add one.
            break
    return [*to_list(each for each in addresses if not names_one_file(each)), *reads]


def to_read_models(results: str) -> list[Grant]:
    """Grants for `tuneup:readers`. They name no run, so they cover runs that have left too."""
    return to_read([f"{results}/*/{name}" for name in _FOR_READERS])


def _reads(addresses: Sequence[str], folders: Sequence[str], most_operators: int) -> list[Grant]:
    plain: dict[str, set[str]] = {}
    globs: dict[str, dict[str, str]] = {}
    for bucket, path in map(split_address, addresses):
        for test in _tests_for(bucket, path, most_operators):
            if conditions.operators_in(test):
                globs.setdefault(bucket, {})[test] = path
            else:
                plain.setdefault(bucket, set()).add(test)
    for bucket, path in map(split_address, folders):
        plain.setdefault(bucket, set()).add(_test(bucket, f"{path}/", exact=False))
    matching = [
        Grant(name, bucket, READ, " || ".join(group), _described(paths[test] for test in group))
        for bucket, paths in sorted(globs.items())
        for name, group in _numbered(READ_MATCHES, paths)
    ]
    return [*_conditional("read", READ, plain), *matching]


def _described(globs: Iterable[str]) -> str | None:
    description = json.dumps(sorted(set(globs)))
    return description if len(description) <= _LONGEST_DESCRIPTION else None


def _conditional(purpose: str, role: str, tests: dict[str, set[str]]) -> list[Grant]:
    return [
        Grant(name, bucket, role, " || ".join(group))
        for bucket, found in sorted(tests.items())
        for name, group in _numbered(purpose, found)
    ]


def _numbered(purpose: str, tests: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    for number, group in enumerate(conditions.in_groups(tests), 1):
        yield f"{purpose}-{number}" if number > 1 else purpose, group


def _tests_for(bucket: str, path: str, most_operators: int) -> Iterator[str]:
    if GLOB.search(path):
        yield from conditions.for_glob(_objects(bucket), path, most_operators)
    elif not path or path.endswith("/"):
        yield _test(bucket, path, exact=False)
    else:
        yield _test(bucket, path, exact=True)
        if not names_one_file(path):  # with no known suffix, it may be a file or a folder
            yield _test(bucket, f"{path}/", exact=False)
