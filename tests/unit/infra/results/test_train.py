import importlib.metadata
import importlib.util
import json
import shlex
import tomllib

import pytest

from sandbox.cache import ROOT
from tests.support.outputs import write_output
from tests.support.stacks import COMMAND, settings
from tests.trainer_support.tiny import pairs, tiny_model, write_jsonl
from tuneup_trainer.cli.main import main


def test_a_trial_trains_here_and_no_other_run_accepts_its_output(
    tuneup, stack_file, run_plan, tmp_path, monkeypatch, capsys
):
    write_jsonl(tmp_path / "rows.jsonl", pairs())
    run = {"model": str(tiny_model()), "data": {"train": "rows.jsonl"}, "evaluate": {"samples": 0}}
    deployed = run_plan(settings(run))
    # A newcomer has not named a project or a cluster yet.
    unnamed = {"gcp:project": "CHANGE-ME", "tuneup:cluster": {"name": "CHANGE-ME"}}
    file = stack_file(settings(run | {"mlflow": {"tracking_uri": "http://127.0.0.1:9"}}) | unnamed)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    trial = ["train", "--file", file, "reviews", "--steps", 2, "--json"]
    output = tmp_path / f"elsewhere/outputs/{deployed.id}-local-2"
    assert json.loads(tuneup(*trial).stdout) == {"id": output.name, "output": str(output)}
    (reported,) = json.loads(tuneup("report", output, "--json").stdout)["runs"]
    assert (reported["steps"], reported["local"]) == (2, True)

    same_but_deployed = run | {"train": {"max_steps": 2}, "output": str(output)}
    monkeypatch.setenv("TUNEUP_RUN", json.dumps(same_but_deployed))
    assert main(["train"]) == 2
    assert "another recipe, which differs in version" in capsys.readouterr().err
    write_jsonl(tmp_path / "rows.jsonl", pairs(25))
    tuneup(*trial, "--out", output, code=2)


def test_the_deployed_output_and_other_files_are_refused(tuneup, stack_file, run_plan, tmp_path):
    deployed, file = run_plan(settings()), stack_file(settings())
    for out, message in {
        deployed.output: "is not on this machine",
        f"mounted/{deployed.id}": "named as the deployed run is",
        tmp_path: "holds files that no local run wrote",
        file: "is a file",
    }.items():
        assert message in tuneup("train", "-f", file, "reviews", "--out", out, code=2).stderr


@pytest.mark.parametrize(
    ("name", "message"), [("mine", "command of your own"), ("mien", "Use one of mine")]
)
def test_only_a_recipe_can_be_trained(tuneup, stack_file, name, message):
    file = stack_file(settings(runs={"mine": COMMAND}))
    assert message in tuneup("train", "--file", file, name, code=2).stderr


def test_without_torch_the_remedy_is_a_command(tuneup, stack_file, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "torch" else find(n))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extra = project["optional-dependencies"]["train"]
    declared = [*project["dependencies"], *(f"{each}; extra == 'train'" for each in extra)]
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: declared)
    train = ["train", "--file", stack_file(settings()), "reviews"]
    for command in (train, ["predict", write_output(tmp_path / "run"), "up"]):
        assert f" {shlex.join(extra)}`" in tuneup(*command, code=2).stderr
