"""Every command has the settings that Pulumi gives the program, from the project and from ESC."""

import json
import os

import pytest
import yaml
from typer.testing import CliRunner

from tests.support.stacks import GKE, RUN, SMALL_MODEL, settings
from tuneup.cli import app
from tuneup.config.sources import from_stack_name

CHEAP = {"compute": {"gpu": "a100-40", "spot": True, "deadline": "2h"}}


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(stack, project=None, ending="yaml"):
        (tmp_path / f"Pulumi.{ending}").write_text(yaml.safe_dump({"name": "a"} | (project or {})))
        (tmp_path / f"Pulumi.dev.{ending}").write_text(yaml.safe_dump(stack))

    monkeypatch.chdir(tmp_path)
    return write


@pytest.fixture
def pulumi(tmp_path, monkeypatch):
    def write(script):
        (tmp_path / "pulumi").write_text(f'#!/bin/sh\necho "$@" >> calls\n{script}\n')
        (tmp_path / "pulumi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return write


def tuneup(*arguments, status=0):
    done = CliRunner().invoke(app, [*arguments, "--stack=dev"], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def planned():
    return json.loads(tuneup("plan", "--offline", "--json").stdout)


@pytest.mark.parametrize("ending", ["yaml", "yml"])
def test_a_stacks_section_replaces_the_projects(write, ending):
    project = {"config": {"tuneup:defaults": {"value": CHEAP}}}
    write({"config": settings()}, project, ending)
    assert (planned()["cost"]["most"], planned()["warnings"]) == (3.86, [])

    write({"config": settings(defaults={"compute.gpu": "a100-40"})}, project, ending)
    (warning,) = planned()["warnings"]
    assert planned()["cost"]["most"] == 88.16
    assert (
        "do not apply: tuneup:defaults.compute.deadline, tuneup:defaults.compute.spot." in warning
    )


def test_a_projects_dotted_key_fills_in_what_the_stack_lacks(write):
    dotted = {f"tuneup:defaults.compute.{key}": value for key, value in CHEAP["compute"].items()}
    write({"config": settings(defaults={"compute": {"deadline": "4h"}})}, {"config": dotted})
    assert planned()["cost"]["most"] == 7.71


def test_a_file_that_pulumi_ignores_is_ignored(write, tmp_path):
    write({"config": settings()})
    (tmp_path / "Pulumi.dev.yml").write_text(yaml.safe_dump({"config": settings(CHEAP)}))
    assert planned()["cost"]["most"] == 20.49
    (tmp_path / "Pulumi.dev.yaml").unlink()
    assert "Write Pulumi.dev.yaml there" in tuneup("plan", "--offline", status=2).stderr


def test_an_environment_is_opened_by_pulumi(write, pulumi, tmp_path):
    write({"environment": ["team/gpus"]})
    config = settings(SMALL_MODEL | {"compute.gpu": "T4"})
    listed = {
        key: {"value": x if isinstance(x, str) else json.dumps(x), "secret": False}
        for key, x in config.items()
    }
    (tmp_path / "listed").write_text(json.dumps(listed | {"tuneup:hf_token": {"secret": True}}))
    pulumi("cat listed")
    raw = from_stack_name("acme/a/dev")
    assert (raw.secret_keys, raw.unseen) == ({"tuneup:hf_token"}, ())
    assert (tmp_path / "calls").read_text().startswith("config --json --open --stack=acme/a/dev ")
    assert "nvidia-tesla-t4" in tuneup("render").stdout


@pytest.mark.parametrize("command", ["plan", "render", "status", "doctor", "report"])
def test_no_command_goes_on_without_an_environment_that_it_could_not_open(write, pulumi, command):
    write({"environment": ["team/gpus"], "config": settings()})
    pulumi("echo 'error: not logged in' >&2; exit 255")
    assert "cannot be opened (not logged in)" in tuneup(command, status=2).stderr


def test_offline_an_environment_is_said_to_be_missing(write, pulumi, tmp_path):
    pulumi("exit 1")
    write({"environment": ["team/gpus"], "config": settings()})
    assert "ESC environment, which is not opened offline" in planned()["warnings"][0]
    write({"environment": ["team/gpus"], "config": {"tuneup:runs": {"a": RUN}}})
    assert "ESC environment" in tuneup("plan", "--offline", status=2).stderr
    assert not (tmp_path / "calls").exists()


@pytest.mark.parametrize(
    ("program", "warns"),
    [
        ('"""Ours."""\n# As written.\nfrom tuneup.program import run\nrun()\n', False),
        ("import tuneup\ntuneup.declare({'defaults': {}})\n", True),
    ],
)
def test_plan_says_that_it_runs_no_program(write, tmp_path, program, warns):
    write({"config": GKE | {"tuneup:runs": {"a": RUN}}})
    (tmp_path / "__main__.py").write_text(program)
    assert any("tuneup.declare" in each for each in planned()["warnings"]) == warns
