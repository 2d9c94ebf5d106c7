"""Write what a command was asked for, or say why it cannot be done."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from tuneup_trainer.spec import EXIT_BAD_INPUT, BadInput, printable
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.partial import partial_beside


def write(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, encoding="utf-8")
            return
        with partial_beside(path.resolve()) as partial:
            partial.write_text(text, encoding="utf-8")
            partial.replace(path.resolve())
    except OSError as error:
        typer.echo(f"{path} cannot be written ({error.strerror}). Name another place.", err=True)
        raise typer.Exit(EXIT_BAD_INPUT) from None


@contextmanager
def explained() -> Iterator[None]:
    """Ends with 2 for what the user must change, and 1 for what may go better another time."""
    try:
        yield
    except (BadInput, StorageError, OSError) as error:
        typer.echo(printable(str(error)), err=True)
        raise typer.Exit(EXIT_BAD_INPUT if isinstance(error, BadInput) else 1) from None


def shell_path(path: Path | str) -> str:
    """As the user would type it in this folder."""
    path = Path(path).absolute()
    short = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return printable(shlex.quote(f"./{short}" if short.startswith("-") else short))
