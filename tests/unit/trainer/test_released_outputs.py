"""The checkpoints and results of every release stay usable."""

import json
import re
import shutil

import peft
import pytest
import torch
import transformers
import yaml
from typer.testing import CliRunner

from tests.support.releases import FOLDER, VERSION, each_release, files_in
from tests.trainer_support.runs import Run
from tuneup.cli import app
from tuneup_trainer.cli.main import main
from tuneup_trainer.storage import open_store


@pytest.fixture
def copy(release, tmp_path):
    return shutil.copytree(release, tmp_path / "moved")


def run_in(folder, name):
    return Run(folder / f"{name}.yaml", open_store(str(folder / name)))


def close(expected):
    """Another processor or PyTorch sums in another order."""
    return pytest.approx(expected, rel=1e-4)


def test_this_release_is_kept():
    assert (FOLDER / VERSION).is_dir(), "Run: ./dev run python -m tests.releases.keep"


@each_release
def test_a_checkpoint_resumes_to_the_result_of_its_own_release(copy, capsys):
    run, unbroken = run_in(copy, "checkpoint"), run_in(copy, "result")
    earlier, saved = run.metrics, run.saved_steps[-1]
    assert 0 < len(earlier) == saved < unbroken.result["steps"]

    run.finish()
    assert f"Resuming after step {saved}." in capsys.readouterr().err
    assert run.metrics[:saved] == earlier
    assert [row["loss"] for row in run.metrics] == close([row["loss"] for row in unbroken.metrics])
    assert run.result["eval"]["tuned"]["loss"] == close(unbroken.result["eval"]["tuned"]["loss"])


@each_release
def test_a_result_is_not_trained_again(release, copy):
    run_in(copy, "result").finish()
    assert files_in(copy / "result") == files_in(release / "result")


@each_release
def test_a_report_reads_both(copy, tmp_path):
    outputs = [str(copy / "result"), str(copy / "checkpoint")]
    done = CliRunner().invoke(app, ["report", *outputs, "--json", f"--out={tmp_path}/page.html"])
    assert done.exit_code == 0, done.output
    result = run_in(copy, "result").result
    assert {run["state"]: run["steps"] for run in json.loads(done.stdout)["runs"]} == {
        "finished": result["steps"],
        "unfinished": run_in(copy, "checkpoint").saved_steps[-1],
    }
    assert f"{result['eval']['tuned']['loss']:.3f}" in (tmp_path / "page.html").read_text()


@each_release
def test_predict_answers_as_the_release_did(copy, capsys):
    run = run_in(copy, "result")
    (sample,) = run.result["eval"]["samples"]
    asked = re.search(r"Say [a-z ]+", sample["prompt"])[0]
    limit = yaml.safe_load(run.file.read_text())["evaluate"]["max_new_tokens"]
    options = [f"--base={copy / 'model'}", f"--max-new-tokens={limit}", "--json"]
    assert main(["predict", str(copy / "result"), asked, *options]) == 0
    (answer,) = json.loads(capsys.readouterr().out)["predictions"]
    assert sample["base"] != sample["tuned"]
    assert (answer["base"]["text"], answer["tuned"]["text"]) == (sample["base"], sample["tuned"])


@each_release
def test_peft_alone_loads_the_adapter(copy):
    model = transformers.AutoModelForCausalLM.from_pretrained(copy / "model")
    tokens = torch.arange(3, 9)[None]
    before = model(tokens).logits
    after = peft.PeftModel.from_pretrained(model, copy / "result/adapter")(tokens).logits
    assert not torch.allclose(before, after, atol=0.01)
