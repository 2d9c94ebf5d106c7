"""The files of a new project, by their paths in it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import yaml

from tuneup.cli.init.answers import SMALL_MODEL, Answers
from tuneup.cli.init.ignoring import PRIVATE, pattern_for
from tuneup.cli.init.pin import VENDOR, Pin
from tuneup.config.schema import schema_text
from tuneup.config.values import LONGEST_RUN_NAME
from tuneup_trainer.data import local_files
from tuneup_trainer.spec import BadInput

_HERE = Path(__file__).parent
# A wheel holds these files of the repository; pyproject.toml lists them.
_REPOSITORY = _HERE / "repository" if (_HERE / "repository").is_dir() else _HERE.parents[3]
_EXAMPLE = "examples/tickets.jsonl"
_IGNORE_DATA = "# Your rows stay out of git.\n*\n!.gitignore\n"
_FROM_GITHUB = [
    "actions/set-up/action.yml",
    "preview-rbac.yaml",
    *(f"workflows/{name}.yml" for name in ["deploy", "deploy-stack", "list-stacks"]),
    *(f"workflows/{name}.yml" for name in ["preview", "watch"]),
]


@dataclass(frozen=True)
class File:
    name: str
    content: str | Path
    is_essential: bool = False
    """Whether another file of this name would make it a different project."""


def own_rows(folder: Path, answers: Answers) -> str | None:
    """Where in the project the user's data is or will be, unless it is remote or the example."""
    return _data(folder, answers.data)[0] if answers.data and "://" not in answers.data else None


def project_files(folder: Path, answers: Answers, pin: Pin, private: str | None) -> list[File]:
    """`private` is the data that git is to ignore."""
    data, data_files = _data(folder, answers.data)
    if private and data_files:  # A project's own .gitignore may be the user's.
        data_files.insert(0, File("data/.gitignore", _IGNORE_DATA))
    own_run = {"name": _run_name(answers.data), "task": answers.task, "data": data}
    local_run = own_run
    if answers.data_is_in_a_bucket:  # which the local stack's emulator does not have
        example, data_files = _data(folder, None)
        local_run = {"name": _run_name(None), "task": "sft", "data": example}
    model = answers.model or answers.default_model
    stack = "dev" if answers.project else "local"

    def rendered(template: str, **values: Any) -> str:
        return _templates().get_template(f"{template}.jinja").render(answers=answers, **values)

    local_model = SMALL_MODEL if answers.project else model
    stacks = {"local": rendered("local", run=local_run, model=local_model)}
    if answers.project:
        stacks |= {"dev": rendered("dev", run=own_run, model=model)}
        bucket = data.split("/")[2] if answers.data_is_in_a_bucket else None
        stacks |= {"bootstrap": rendered("bootstrap", data_bucket=bucket)}
    name = _slug(folder.name) or "fine-tuning"
    ignored = [*PRIVATE, *filter(None, [private])]
    return [
        File("Pulumi.yaml", rendered("project", name=name), is_essential=True),
        File("__main__.py", "from tuneup.program import run\n\nrun()\n", is_essential=True),
        File("requirements.txt", _requirements(pin), is_essential=True),
        *([File(f"{VENDOR}/{pin.wheel.name}", pin.wheel, is_essential=True)] if pin.wheel else []),
        *(File(f"stacks/Pulumi.{each}.yaml", text) for each, text in stacks.items()),
        File("stack.schema.json", schema_text()),
        File(".gitignore", rendered("gitignore", patterns=map(pattern_for, ignored))),
        *data_files,
        *(File(f".github/{each}", _REPOSITORY / ".github" / each) for each in _FROM_GITHUB),
        File(".gitattributes", rendered("gitattributes")),
        File("README.md", rendered("readme", name=name, stack=stack, private=private)),
    ]


def _data(folder: Path, given: str | None) -> tuple[str, list[File]]:
    """Its location for a stack file, and the copies that bring it into the project."""
    if given and "://" in given:
        return given, []
    path = Path(given) if given else _REPOSITORY / _EXAMPLE
    place = path.parent.resolve() / path.name  # a link to a file stays a link
    if place.resolve() == folder:
        problem = "is the project's own folder, whose files would be read as rows"
        raise BadInput.of("--data", given, problem, "name a file, or a folder inside it")
    if given and place.is_relative_to(folder):
        return place.relative_to(folder).as_posix(), []
    return f"data/{path.name}", list(_copies(path, folder))


def _copies(path: Path, project: Path) -> Iterator[File]:
    for file in local_files(str(path), path.parent):
        if not file.resolve().is_relative_to(project):  # which may lie inside the data's folder
            yield File(f"data/{file.relative_to(path.parent).as_posix()}", file, is_essential=True)


def _requirements(pin: Pin) -> str:
    locked = (_REPOSITORY / "requirements.txt").read_text(encoding="utf-8").splitlines()
    versions = [line for line in locked if not line.startswith(("#", "-e"))]
    return _templates().get_template("requirements.jinja").render(pin=pin, versions=versions)


def _run_name(data: str | None) -> str:
    if data is None:
        return "triage"
    name = _slug(data.rstrip("/").rpartition("/")[2].partition(".")[0])
    return name[:LONGEST_RUN_NAME].rstrip("-") or "tuned"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).lstrip("-0123456789").rstrip("-")


def _scalar(text: str) -> str:
    """Quoted, unless every reader of YAML would take it for this text."""
    plain = re.fullmatch(r"[A-Za-z][\w./-]+", text) and yaml.safe_load(text) == text
    return text if plain else json.dumps(text, ensure_ascii=False)


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    environment.filters["scalar"] = _scalar
    return environment
