"""Which files a data location names."""

import glob
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from tuneup_trainer.spec import BadInput

FORMATS = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "table",
    ".tsv": "table",
    ".parquet": "parquet",
    ".txt": "text",
}
GLOB = re.compile(r"[*?\[]")
# What sits beside the data in a data set's folder.
_NOT_DATA = re.compile(r"(readme|licen[cs]e|notice|dataset_infos?|dataset_dict)\b", re.IGNORECASE)


def format_of(name: str) -> str | None:
    return FORMATS.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)


def names_one_file(location: str) -> bool:
    """Whether a remote address can be read without listing."""
    return format_of(location) is not None and not GLOB.search(location) and location[-1] != "/"


def data_files(names: Iterable[str]) -> list[str]:
    """Of the relative names in a folder, those that hold data."""
    return sorted(
        name
        for name in names
        if format_of(name)
        and not any(part.startswith((".", "_", "~$")) for part in name.split("/"))
        and not _NOT_DATA.match(PurePosixPath(name).name)
    )


def matches(name: str, pattern: str) -> bool:
    """Match as a shell does: `*` stays within a folder, and `**` crosses any number."""
    first, _, rest = pattern.partition("/")
    head, _, tail = name.partition("/")
    if first == "**":
        return not rest or matches(name, rest) or (bool(tail) and matches(tail, pattern))
    return fnmatchcase(head, first) and (matches(tail, rest) if rest and tail else rest == tail)


def local_files(location: str, base: Path) -> list[Path]:
    """The sorted data files that a local file, folder or glob names."""
    path = base / Path(location).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        inside = (p.relative_to(path).as_posix() for p in path.rglob("*") if p.is_file())
        found = [path / name for name in data_files(inside)]
    else:
        pattern = str(Path(location).expanduser())
        hits = (base / hit for hit in glob.glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207
        found = sorted(hit for hit in hits if hit.is_file() and data_files([hit.name]))
    if found:
        return found
    if path.is_dir() or GLOB.search(location):
        raise no_data_files(location)
    remedy = "check the path; write a bucket as gs://BUCKET/PATH, a hub data set as hf://OWNER/NAME"
    raise BadInput.of(location, None, f"does not exist (looked for {path})", remedy)


def no_data_files(location: str) -> BadInput:
    remedy = f"check it; data files end in {', '.join(FORMATS)}, with or without .gz"
    return BadInput.of(location, None, "names no data files", remedy)
