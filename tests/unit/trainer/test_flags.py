"""The flags of Google's Vertex AI sample."""

import pytest

from tests.trainer_support.runs import make_run
from tuneup_trainer.cli.main import main
from tuneup_trainer.cli.samples import run_from_flags

VERTEX = {"AIP_MODEL_DIR": "gs://acme/jobs/model/"}


def test_with_no_flags_the_run_is_the_samples():
    run = run_from_flags({}, VERTEX)
    assert run.output == "gs://acme/jobs/model/finetuned-bert-classifier"
    assert (run.task, run.lora, run.train.max_length) == ("classification", False, 128)
    train = run.train
    assert (train.batch_size, train.epochs, train.seed) == (16, 1, 42)
    assert (train.learning_rate, train.weight_decay) == (2e-5, 0.01)


@pytest.mark.parametrize(
    ("given", "output"), [("gs://acme/ours", "gs://acme/ours/b"), ("", "gs://acme/jobs/model/b")]
)
def test_a_job_dir_wins_over_vertex_ais_unless_it_is_empty(given, output):
    assert run_from_flags({"--job-dir": given, "--model-name": "b"}, VERTEX).output == output


@pytest.mark.parametrize(
    ("arguments", "faults"),
    [
        (["--seed", "1"], ["--job-dir: is missing", "AIP_MODEL_DIR"]),
        (["--job-dir", "s3://a"], ['--job-dir = "s3://a"', "gs://BUCKET/PREFIX"]),
        (
            ["--job-dir=out", "train", "--batch-size=0", "--learning-rate=fast"],
            ["--batch-size = ", '--learning-rate = "fast"'],
        ),
    ],
)
def test_faults_are_named_as_flags(monkeypatch, capsys, arguments, faults):
    monkeypatch.delenv("AIP_MODEL_DIR", raising=False)
    assert main(arguments) == 2
    said = capsys.readouterr().err
    assert [fault for fault in faults if fault not in said] == []


def test_a_flag_beside_a_run_is_refused_rather_than_ignored(tmp_path, capsys):
    run = make_run(tmp_path)
    assert main(["train", str(run.file), "--num-epochs=3"]) == 2
    assert "cannot be given beside a run. Set train.epochs in it" in capsys.readouterr().err
    assert not run.folder.exists()


def test_vertex_ais_folder_does_not_replace_a_runs_output(tmp_path, monkeypatch):
    monkeypatch.setenv("AIP_MODEL_DIR", str(tmp_path / "vertex"))
    assert make_run(tmp_path).finish().result["steps"] == 3
    assert not (tmp_path / "vertex").exists()
