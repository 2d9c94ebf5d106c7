"""Get a stack's raw settings from its file, or from the Pulumi engine."""

import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuneup.config.unquoted import resolved
from tuneup.config.values import LONGEST_VARIABLE
from tuneup_trainer.spec import BadInput, Fault, read_document


@dataclass(frozen=True)
class RawStack:
    project: str
    name: str
    folder: Path
    values: dict[str, Any]
    """By full key, such as `gcp:region`. Secrets are left out."""
    secret_keys: frozenset[str]


def from_engine(project: str, stack: str) -> RawStack:
    from pulumi.runtime import config

    secret_keys = frozenset(config.get_config_secret_keys_env())
    texts = config.get_config_env()
    values = {key: _decoded(text) for key, text in texts.items() if key not in secret_keys}
    folder = project_folder(Path.cwd())
    # The engine has already respelled what it took for a date or an octal number.
    if folder and (file := _stack_files(folder).get(stack)):
        _full_keys(project, mapping_in(file, mark_unquoted=True).get("config") or {})
    return RawStack(project, stack, folder or Path.cwd(), values, secret_keys)


def _decoded(text: str) -> Any:
    """The engine passes sections as JSON, and every other value as text."""
    try:
        return json.loads(text) if text.startswith(("{", "[")) else text or None
    except ValueError:
        return text


def from_stack_name(name: str) -> RawStack:
    folder = project_folder(Path.cwd())
    if folder is None:
        remedy = "run this in a Pulumi project, or pass --file"
        raise BadInput.of("--stack", name, "there is no Pulumi.yaml here or above", remedy)
    files, short = _stack_files(folder), name.rpartition("/")[2]
    if short not in files:
        remedy = f"use {', '.join(files)}" if files else f"write Pulumi.{short}.yaml there"
        raise BadInput.of("--stack", name, f"has no file in {stacks_folder(folder)}", remedy)
    return from_file(files[short], folder)


def from_file(path: Path, folder: Path | None = None) -> RawStack:
    beside = Path(os.path.abspath(path)).parent  # noqa: PTH100 - links stay as the user wrote them
    folder = folder or project_folder(beside)
    project = mapping_in(folder / "Pulumi.yaml", mark_unquoted=True) if folder else {}
    name = str(project.get("name", "tuneup"))
    stack = mapping_in(path, mark_unquoted=True)
    if not isinstance(stack.get("config"), dict):
        raise BadInput.of(str(path), None, "has no settings", "put them under the key `config`")
    if stray := [key for key in map(str, stack) if key.strip().startswith(("tuneup:", "gcp:"))]:
        raise BadInput.of(stray[0], None, "stands outside `config`", "indent it with spaces")

    defaults = _full_keys(name, dict(_project_defaults(project)))
    values = laid_over(defaults, _full_keys(name, stack["config"]))
    secret_keys = frozenset(key for key, value in values.items() if _holds_secret(value))
    public = {key: value for key, value in values.items() if key not in secret_keys}
    return RawStack(name, stack_name(path), folder or beside, public, secret_keys)


def too_large_for_pulumi(raw: RawStack) -> Iterator[Fault]:
    """Pulumi hands a program all its settings in one variable, with each section as JSON text."""

    def as_json(value: Any) -> str:
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
        return re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", text)  # as Go writes it

    texts = {key: x if isinstance(x, str) else as_json(x) for key, x in raw.values.items()}
    size = len(f"PULUMI_CONFIG={as_json(texts)}".encode(errors="replace"))
    if size > LONGEST_VARIABLE and sys.platform == "linux":
        problem = (
            f"takes {size:,} bytes, and on Linux Pulumi can start no program with over 128 KiB"
        )
        remedy = "use tuneup:defaults or a sweep, or give long values to `tuneup.declare` instead"
        yield Fault("config", None, problem, remedy)


def _full_keys(project: str, config: dict[Any, Any]) -> dict[str, Any]:
    """Raises BadInput where Pulumi would not read what was meant."""
    values: dict[str, Any] = {}
    faults: list[Fault] = []
    for given, value in config.items():
        key = str(given) if ":" in str(given) else f"{project}:{given}"
        if key in values:
            faults.append(Fault(key, None, "is given with and without its prefix", "keep one"))
        values[key] = resolved(key, value, faults)
    if faults:
        raise BadInput(faults)
    return values


def _project_defaults(project: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, entry in (project.get("config") or {}).items():
        yield key, entry.get("value", entry.get("default")) if isinstance(entry, dict) else entry


def laid_over(default: Any, value: Any) -> Any:
    """Sections merge and all else is replaced, as Pulumi lays a stack over its project."""
    if isinstance(default, dict) and isinstance(value, dict):
        return default | {key: laid_over(default.get(key), inner) for key, inner in value.items()}
    return value


def project_folder(start: Path) -> Path | None:
    return next((f for f in [start, *start.parents] if (f / "Pulumi.yaml").is_file()), None)


def stacks_folder(project: Path) -> Path:
    return project / str(mapping_in(project / "Pulumi.yaml").get("stackConfigDir", "."))


def _stack_files(project: Path) -> dict[str, Path]:
    paths = sorted(stacks_folder(project).glob("Pulumi.*.y*ml"))
    return {stack_name(path): path for path in paths}


def stack_name(path: Path) -> str:
    return path.stem.removeprefix("Pulumi.")


def mapping_in(path: Path, *, mark_unquoted: bool = False) -> dict[str, Any]:
    document = read_document(path, mark_unquoted=mark_unquoted)
    return document if isinstance(document, dict) else {}


def _holds_secret(value: object) -> bool:
    if isinstance(value, dict):
        return set(value) == {"secure"} or any(map(_holds_secret, value.values()))
    return isinstance(value, list) and any(map(_holds_secret, value))
