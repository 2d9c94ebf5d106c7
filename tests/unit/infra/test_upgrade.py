"""`tuneup upgrade`, on a project whose wheel stands in for an earlier release's."""

import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.support.releases import VERSION
from tuneup.cli import app
from tuneup.cli.init.shipped import REPOSITORY, github_files

NEW = "git+https://git.acme.example/ml/tuneup.git@0123abc"
WATCH, WHEEL = ".github/workflows/watch.yml", "vendor/tuneup-0.0.1-py3-none-any.whl"
NOW = github_files(REPOSITORY, "")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tuneup.config.schema.schema_text", lambda: "{}")
    earlier = {name: text for name, text in NOW.items() if "renew" not in name}
    earlier[WATCH] = NOW[WATCH].replace("timeout-minutes: 30", "timeout-minutes: 5")
    own = {"Pulumi.yaml": "name: x", ".venv/pyvenv.cfg": "", WHEEL: ""}
    own["requirements.txt"] = f"./{WHEEL}\npyyaml==5.0\ndropped==1\n"
    for name, text in (earlier | own).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    with zipfile.ZipFile(WHEEL, "w") as wheel:
        for name, text in (earlier | {"requirements.txt": "pyyaml==5.0\ndropped==1\n"}).items():
            wheel.writestr(f"tuneup/scaffold/repository/{name}", text)


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def upgrade():
    return CliRunner().invoke(app, ["upgrade", "--source", NEW], catch_exceptions=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_users_edits_stay_and_the_rest_is_this_releases():
    edit(WATCH, "*/3", "*/6")
    edit("requirements.txt", "dropped==1\n", "dropped==1\npulumi-datadog==4.1  # ours\n")
    Path(".github/preview-rbac.yaml").unlink()
    assert upgrade().exit_code == 0
    assert Path(WATCH).read_text() == NOW[WATCH].replace("*/3", "*/6")
    assert Path(".github/workflows/renew.yml").exists()
    assert not any(Path(x).exists() for x in [WHEEL, ".venv", ".github/preview-rbac.yaml"])
    lines = set(Path("requirements.txt").read_text().splitlines())
    assert {f"tuneup @ {NEW}", "pulumi-datadog==4.1  # ours"} <= lines
    assert not {"pyyaml==5.0", "dropped==1"} & lines


def test_an_edit_that_clashes_changes_nothing():
    edit(WATCH, "timeout-minutes: 5", "timeout-minutes: 7")
    before, done = contents(), upgrade()
    assert (done.exit_code, contents()) == (2, before)
    assert f'{WATCH} = "timeout-minutes: 7": is an edit' in done.stderr


def test_a_failure_halfway_changes_nothing(monkeypatch):
    before, replace = contents(), Path.replace

    def failing(self, target):
        if target.name == "watch.yml":
            raise OSError("The disk is full")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)
    assert (upgrade().exit_code, contents()) == (1, before)


def test_it_says_its_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"tuneup {VERSION}\n"
