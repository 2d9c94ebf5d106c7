"""What each release left in tests/releases. `tests.releases.keep` makes such a folder."""

import shutil
import tomllib

import pytest

from sandbox.cache import ROOT

FOLDER = ROOT / "tests/releases"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
each_release = pytest.mark.parametrize(
    "release", sorted(FOLDER.glob("[0-9]*")), ids=lambda release: release.name
)


def files_in(folder):
    """The content of each file, by its path inside `folder`."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def copy_inputs(release, folder):
    shutil.copytree(release / "model", folder / "model")
    shutil.copy(release / "rows.jsonl", folder)
