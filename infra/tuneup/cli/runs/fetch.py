"""`tuneup fetch`: copy a finished run's output to this machine."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tuneup.cli.files import add_files, print_json, say, shell_path
from tuneup.cli.options import AsJson, OneRun, StackFile, StackName
from tuneup.cli.runs.finding import FoundRun, find_one_run
from tuneup.cli.runs.local import OUTPUTS, local_folder
from tuneup.plan.work import FINISHED
from tuneup_trainer.spec import METRICS, RESULT, BadInput, Fault
from tuneup_trainer.spec.log_files import LOGS
from tuneup_trainer.storage import sha256_of
from tuneup_trainer.storage.output import LEDGER
from tuneup_trainer.storage.partial import PARTIAL
from tuneup_trainer.storage.store import crc32c_of

_FOR_RESUMING = ("checkpoints/", LEDGER)


def fetch(
    run: OneRun,
    stack: StackName = None,
    file: StackFile = None,
    out: Annotated[str | None, typer.Option(help="The folder. By default outputs/RUN_ID.")] = None,
    checkpoints: Annotated[bool, typer.Option("--checkpoints", help="Fetch those too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Download a finished run's output. No file that is already there is changed."""
    found = find_one_run(run, stack, file)
    folder = local_folder(out or str(OUTPUTS / found.folder_name))
    new, here = fetch_output(
        found, folder, checkpoints=checkpoints, on_file=lambda name: say(f"  {name}")
    )
    if as_json:
        places = {"from": found.address, "to": str(folder)}
        print_json(places | {"downloaded": new, "already_here": here})
    else:
        counts = f"{len(new)} new, {len(here)} already there"
        print(f"The run's files are in {shell_path(folder)} ({counts}).")


def fetch_output(
    run: FoundRun, folder: Path, *, checkpoints: bool, on_file: Callable[[str], None]
) -> tuple[list[str], list[str]]:
    """Returns the names of the files that were downloaded, and of those that were here already."""
    checksums = _wanted_files(run, checkpoints)
    # The file that says "finished" comes last, so that a copy that was cut short does not say so.
    names = sorted(checksums, key=lambda name: (name in (RESULT, FINISHED), name))
    here = [name for name in names if os.path.lexists(folder / name)]
    remedy = "move it away, or name another folder with --out"
    if clashes := [
        Fault(str(folder / name), None, "differs from the run's, so nothing was fetched", remedy)
        for name in here
        # A log still grows for a moment after the result.
        if not name.startswith(LOGS) and not _has_checksum(folder / name, checksums[name], run)
    ]:
        raise BadInput(clashes)

    def download(name: str, path: Path) -> None:
        on_file(name)
        run.store.download(name, path)

    add_files(folder, {name: partial(download, name) for name in names})
    return [name for name in names if name not in here], here


def _wanted_files(run: FoundRun, checkpoints: bool) -> dict[str, str]:
    is_recipe = not run.store.exists(FINISHED)
    if is_recipe:
        run.result()
    left_out = _FOR_RESUMING if is_recipe and not checkpoints else ()
    files = {n: sum_ for n, sum_ in run.store.checksums().items() if not n.startswith(left_out)}
    files.pop(METRICS + PARTIAL, None)  # Rows that a killed start was about to append.
    for name in files:
        if {"", ".", ".."} & set(name.split("/")):
            problem = "has a name that no file in a folder can have"
            raise BadInput.of(f"{run.address}/{name}", None, problem, "rename or delete it")
    return files


def _has_checksum(path: Path, checksum: str, run: FoundRun) -> bool:
    if not path.is_file():
        return False
    if not run.address.startswith("gs://"):
        return sha256_of(path) == checksum
    with path.open("rb") as file:
        return crc32c_of(file) == checksum
