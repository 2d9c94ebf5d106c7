"""What differs between the working tree and the commit that the branch left."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tuneup_trainer.spec import BadInput

_USUAL_BASES = ["origin/HEAD", "origin/main", "main"]


@dataclass(frozen=True)
class Change:
    root: Path
    base: str
    """The merge base's commit."""
    paths: frozenset[Path]
    """The changed files, as absolute paths. A renamed file is here under both names."""

    def copy_base(self, scratch: Path) -> Path:
        """Check the merge base out under `scratch`, leaving the repository's index as it is."""
        index, tree = {"GIT_INDEX_FILE": str(scratch / "index")}, scratch / "tree"
        _git(self.root, "read-tree", self.base, variables=index)
        _git(self.root, "checkout-index", "--all", f"--prefix={tree}/", variables=index)
        return tree


def change_since(reference: str | None, folder: Path) -> Change:
    root = Path(_git(folder, "rev-parse", "--show-toplevel").strip()).resolve()
    base = _merge_base(reference, root)
    edited = _git(root, "diff", "--name-only", "--no-renames", "-z", base, "--")
    untracked = _git(root, "ls-files", "--others", "--exclude-standard", "-z")
    names = filter(None, (edited + untracked).split("\0"))
    return Change(root, base, frozenset(root / name for name in names))


def _merge_base(reference: str | None, root: Path) -> str:
    if not reference and (target := os.environ.get("GITHUB_BASE_REF")):
        reference = f"origin/{target}"
    for candidate in [reference] if reference else _USUAL_BASES:
        with suppress(BadInput):
            return _git(root, "merge-base", "--end-of-options", candidate, "HEAD").strip()
    problem = "names no commit that shares history with HEAD" if reference else "is needed"
    remedy = "name the branch to merge into, and fetch it whole (actions/checkout: fetch-depth: 0)"
    raise BadInput.of("--base", reference, problem, remedy)


def _git(folder: Path, *arguments: str, variables: dict[str, str] | None = None) -> str:
    """Reads bytes, unlike `clients.programs`, because a file's name need not be UTF-8."""
    environment = os.environ | (variables or {})
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True)
    except FileNotFoundError:
        raise BadInput.of("git", None, "is not on PATH", "install it") from None
    if done.returncode:
        problem = f"`git {arguments[0]}` failed ({os.fsdecode(done.stderr).strip()})"
        remedy = "run this in a git checkout, or name the stacks with --stack and no --base"
        raise BadInput.of(str(folder), None, problem, remedy)
    return os.fsdecode(done.stdout)
