"""The least access to buckets that a run, or a reader of results, needs."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tuneup_trainer.data import names_one_file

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

_TESTS_IN_A_CONDITION = 12


@dataclass(frozen=True)
class Grant:
    purpose: str
    bucket: str
    role: str
    condition: str | None
    """In IAM's expression language; None for the whole bucket."""

    @property
    def is_on_the_bucket(self) -> bool:
        """Whether it names no objects, so that two runs' grants of it are alike."""
        return self.condition in (None, _the_bucket_itself(self.bucket))


def split_address(address: str) -> tuple[str, str]:
    bucket, _, path = address.removeprefix("gs://").partition("/")
    return bucket, path


def _the_bucket_itself(bucket: str) -> str:
    return f'resource.name == "projects/_/buckets/{bucket}"'


def _test(bucket: str, path: str, *, exact: bool) -> str:
    name = json.dumps(f"projects/_/buckets/{bucket}/objects/{path}", ensure_ascii=False)
    return f"resource.name == {name}" if exact else f"resource.name.startsWith({name})"


def to_write(folders: Iterable[str], *, and_their_names: bool = False) -> list[Grant]:
    tests: dict[str, set[str]] = {}
    for folder in folders:
        bucket, path = split_address(f"{folder.rstrip('/')}/")
        tests.setdefault(bucket, set()).add(_test(bucket, path, exact=False))
        if and_their_names and path:
            tests[bucket].add(_test(bucket, path.rstrip("/"), exact=True))
    return _conditional("write", WRITE, tests)


def to_add(folder: str) -> list[Grant]:
    """New objects only: none can be replaced or deleted."""
    bucket, path = split_address(f"{folder}/")
    return [Grant("add", bucket, ADD, _test(bucket, path, exact=False))]


def to_list(addresses: Iterable[str]) -> list[Grant]:
    buckets = {split_address(address)[0] for address in addresses}
    return [Grant("list", bucket, LIST, None) for bucket in sorted(buckets)]


def to_find_absent(others: Sequence[Grant]) -> list[Grant]:
    """Without the right to list, Cloud Storage may answer 403 for an object that is not there.

    A run asks for such objects wherever it writes. This shows names there, but no contents.
    """
    listed = {grant.bucket for grant in others if grant.condition is None}
    written = {grant.bucket for grant in others if grant.role in (WRITE, ADD)}
    return [
        Grant("look", name, READ, _the_bucket_itself(name)) for name in sorted(written - listed)
    ]


def to_mount(buckets: Iterable[str]) -> list[Grant]:
    """Cloud Storage FUSE looks at every folder above a file, so no condition can narrow it."""
    return [Grant("mount", bucket, READ, None) for bucket in sorted(set(buckets))]


def to_read(addresses: Iterable[str], *, known_files: Iterable[str] = ()) -> list[Grant]:
    """Grants for files, folders and globs. Folders in `known_files` are read without listing."""
    tests: dict[str, set[str]] = {}
    listed = []
    for address in addresses:
        bucket, path = split_address(address)
        tests.setdefault(bucket, set()).update(_tests_for(bucket, path))
        if not names_one_file(address):
            listed.append(address)
    for folder in known_files:
        bucket, path = split_address(folder)
        tests.setdefault(bucket, set()).add(_test(bucket, f"{path}/", exact=False))
    return [*to_list(listed), *_conditional("read", READ, tests)]


def _conditional(purpose: str, role: str, tests: dict[str, set[str]]) -> list[Grant]:
    grants = []
    for bucket, found in sorted(tests.items()):
        ordered = sorted(found)
        for part, start in enumerate(range(0, len(ordered), _TESTS_IN_A_CONDITION)):
            condition = " || ".join(ordered[start : start + _TESTS_IN_A_CONDITION])
            name = f"{purpose}-{part + 1}" if part else purpose
            grants.append(Grant(name, bucket, role, condition))
    return grants


def _tests_for(bucket: str, path: str) -> Iterator[str]:
    fixed = re.split(r"[*?\[]", path)[0]
    if fixed != path or not path or path.endswith("/"):
        yield _test(bucket, fixed, exact=False)
        return
    yield _test(bucket, path, exact=True)
    if not names_one_file(path):  # with no known suffix, it may be a file or a folder
        yield _test(bucket, f"{path}/", exact=False)
