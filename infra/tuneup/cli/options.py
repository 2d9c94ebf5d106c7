"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from tuneup.config import sources

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StackName = Annotated[str | None, typer.Option("--stack", "-s", help="A stack of this project.")]
StackFile = Annotated[Path | None, typer.Option("--file", "-f", help="A stack file instead.")]
OneRun = Annotated[
    str, typer.Argument(help="A run's output folder or gs:// prefix; with --stack, its name.")
]
DeployedStack = Annotated[
    str | None, typer.Option("--stack", "-s", help="By default, the one that Pulumi has selected.")
]


def raw_stack(name: str | None, file: Path | None, *, offline: bool = False) -> sources.RawStack:
    if bool(name) == bool(file):
        raise typer.BadParameter("give either --stack NAME or --file PATH")
    if file:
        return sources.from_file(file, offline=offline)
    return sources.from_stack_name(str(name), offline=offline)
