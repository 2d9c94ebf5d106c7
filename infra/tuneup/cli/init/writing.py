"""Put files into a folder without changing any that is there."""

import errno
import filecmp
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuneup.cli.init.contents import File
from tuneup_trainer.spec import BadInput, Fault
from tuneup_trainer.storage.partial import partial_beside, remove_partial_files


@dataclass(frozen=True)
class Written:
    new: list[str]
    kept: list[str]
    """The user's files that differ from what would have been written."""


def write_project(folder: Path, files: Sequence[File]) -> Written:
    """Writes nothing if the folder holds another project. After a failure, it can be run again."""
    try:
        new = [file for file in files if not os.path.lexists(folder / file.name)]
        kept = [file for file in files if file not in new and not _is_same(folder, file)]
        if clashes := [file for file in kept if file.is_essential]:
            problem, remedy = "exists, and differs", "move it aside, or choose another folder"
            raise BadInput(
                Fault(str(folder / file.name), None, problem, remedy) for file in clashes
            )
        for each in {(folder / file.name).parent for file in files}:
            remove_partial_files(each)  # of an `init` that was killed
        # The stack files come last, so that no command can take half of a folder's data for all.
        for file in sorted(new, key=lambda file: file.name.startswith("stacks/")):
            _create(folder / file.name, file.content)
    except OSError as error:
        where = str(error.filename or folder)
        problem = f"cannot be used ({error.strerror})"
        raise BadInput.of(where, None, problem, "put that right, and run this again") from None
    return Written([file.name for file in new], [file.name for file in kept])


def _is_same(folder: Path, file: File) -> bool:
    path = folder / file.name
    if not path.is_file():
        return False
    if isinstance(file.content, Path):
        return filecmp.cmp(path, file.content, shallow=False)
    return path.read_bytes().replace(b"\r\n", b"\n") == file.content.encode()


def _create(path: Path, content: str | Path) -> None:
    """Write a file whole or not at all, since half of one would pass for the user's own."""
    with partial_beside(path) as partial:
        if isinstance(content, Path):
            shutil.copyfile(content, partial)
        else:
            partial.write_bytes(content.encode())
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "it appeared just now", str(path))
        partial.rename(path)
