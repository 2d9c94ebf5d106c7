"""Which files a data location names."""

import glob
import re
from collections.abc import Mapping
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
# Those of them that surely hold no rows. `notice-2024.csv` may, but to read it would change ids.
_PAPERWORK = re.compile(
    r"(README|LICEN[CS]E|NOTICE)\b.*\.txt"
    r"|(?i:(readme\b.*|licen[cs]e|notice)\.txt|dataset_(infos?|dict)\.json)"
)
_UNREADABLE = re.compile(
    r"\.(zstd?|bz2|xz|lz4|zip|7z|tar|tgz|xls[xmb]?|ods|arrow|feather|avro|orc)(\.gz)?$",
    re.IGNORECASE,
)
_NAMES_SHOWN = 3

Named = Mapping[str, str]
"""The files in a folder or glob, in order, each with the part of its path that can hide it."""


def format_of(name: str) -> str | None:
    return FORMATS.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)


def names_one_file(location: str) -> bool:
    """Whether a remote address can be read without listing."""
    return format_of(location) is not None and not GLOB.search(location) and location[-1] != "/"


def data_files(named: Named) -> list[str]:
    return [file for file, name in _visible(named).items() if _is_read(PurePosixPath(name).name)]


def passed_over(named: Named) -> list[str]:
    """The files that may hold rows and are not read. `a.xlsx` is none if `a.csv` is beside it."""
    read = {*map(_without_endings, data_files(named))}
    names = {file: PurePosixPath(name).name for file, name in _visible(named).items()}
    return [
        file
        for file, name in names.items()
        if (format_of(name) and not (_is_read(name) or _PAPERWORK.fullmatch(name)))
        or (_UNREADABLE.search(name) and _without_endings(file) not in read)
    ]


def refuse_passed_over(location: str, files: list[str]) -> None:
    if files:
        shown = ", ".join(PurePosixPath(file).name for file in files[:_NAMES_SHOWN])
        more = f" and {len(files) - _NAMES_SHOWN:,} more" if files[_NAMES_SHOWN:] else ""
        remedy = (
            "list the files that you mean; or, to have a file read, unpack it, export it as CSV, "
            "or give it a name unlike a licence's; to leave it out, start its name with _"
        )
        raise BadInput.of(location, None, f"would leave out {shown}{more}", remedy)


def _visible(named: Named) -> Named:
    return {
        file: name
        for file, name in named.items()
        if not any(part.startswith((".", "_", "~$")) for part in name.split("/"))
    }


def _is_read(name: str) -> bool:
    return bool(format_of(name)) and not _NOT_DATA.match(name)


def _without_endings(file: str) -> str:
    name = _UNREADABLE.sub("", file).removesuffix(".gz")
    return name.rpartition(".")[0] if format_of(name) else name


def matches(name: str, pattern: str) -> bool:
    """Match as a shell does: `*` stays within a folder, and `**` crosses any number."""
    first, _, rest = pattern.partition("/")
    head, _, tail = name.partition("/")
    if first == "**":
        return not rest or matches(name, rest) or (bool(tail) and matches(tail, pattern))
    return fnmatchcase(head, first) and (matches(tail, rest) if rest and tail else rest == tail)


def local_files(location: str, base: Path, *, all_or_none: bool = False) -> list[Path]:
    """The sorted data files that a local file, folder or glob names.

    `all_or_none` refuses to pass over a file that may hold rows. It is for runs that are yet to
    begin: the others keep their files, and so their ids.
    """
    path = base / Path(location).expanduser()
    if path.is_file():
        return [path]
    named = _named_on_disk(location, base)
    found = data_files(named)
    if all_or_none or not found:
        refuse_passed_over(location, passed_over(named))
    if found:
        return [*map(Path, found)]
    if path.is_dir() or GLOB.search(location):
        raise no_data_files(location)
    remedy = "check the path; write a bucket as gs://BUCKET/PATH, a hub data set as hf://OWNER/NAME"
    raise BadInput.of(location, None, f"does not exist (looked for {path})", remedy)


def _named_on_disk(location: str, base: Path) -> Named:
    if (path := base / Path(location).expanduser()).is_dir():
        inside = (p.relative_to(path).as_posix() for p in path.rglob("*") if p.is_file())
        return {str(path / name): name for name in sorted(inside)}
    pattern = str(Path(location).expanduser())
    hits = (base / hit for hit in glob.glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207
    return {str(hit): hit.name for hit in sorted(hits) if hit.is_file()}


def no_data_files(location: str) -> BadInput:
    remedy = f"check it; data files end in {', '.join(FORMATS)}, with or without .gz"
    return BadInput.of(location, None, "names no data files", remedy)
