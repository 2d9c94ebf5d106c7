"""What a start does with an output folder that is not empty."""

import json
import shutil
import threading
from hashlib import sha256

import pytest
import safetensors.torch
import torch

from tests.trainer_support.processes import wait_until
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import labelled, pairs, save_tiny_model, write_jsonl
from tuneup_trainer.storage import open_store
from tuneup_trainer.training.checkpoints import Checkpointer
from tuneup_trainer.training.parallel import ParallelModel
from tuneup_trainer.training.tensor_stream import Abandoned, TensorStream

LONGER = {
    "data": {"eval": False},
    "lora": {"dropout": 0.1},
    "train": {"max_steps": None, "epochs": 3, "batch_size": 4},
    "checkpoint": {"every_steps": 2},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("unbroken"), pairs(14), **LONGER).finish()


@pytest.fixture
def stop_at(monkeypatch):
    """Run until a step's forward pass gives `outcome`, with every earlier checkpoint stored."""

    def run_until(run, step, outcome=None):
        accumulate, after_step, steps = ParallelModel.accumulate, Checkpointer.after_step, []

        def failing(model, *arguments):
            steps.append(None)
            if len(steps) == step and outcome is None:
                raise RuntimeError("the machine broke")
            return accumulate(model, *arguments) * (outcome if len(steps) >= step else 1)

        def unhurried(saver, snapshot):
            after_step(saver, snapshot)
            with saver._changed:
                saver._changed.wait_for(lambda: not saver._queued, 30)
            wait_until(lambda: not saver._uncommitted)

        with monkeypatch.context() as patch:
            patch.setattr(ParallelModel, "accumulate", failing)
            patch.setattr(Checkpointer, "after_step", unhurried)
            return run.fail(1 if outcome is None else 3)

    return run_until


def test_a_resume_in_a_later_epoch_equals_an_unbroken_run(tmp_path, unbroken, stop_at, capsys):
    run = make_run(tmp_path, pairs(14), **LONGER)
    stop_at(run, 8)
    assert run.saved_steps == [6, 7], "a crash saves the step before it"
    assert len(run.store.list("checkpoints/")) == 2
    write_jsonl(tmp_path / "rows.jsonl", [{"text": "Overwritten while the run was down."}])

    run.change(checkpoint={"every_steps": 5}).finish()
    log = capsys.readouterr().err
    assert "Resuming after step 7" in log
    assert "rows.jsonl has changed" in log
    assert run.adapter_bytes == unbroken.adapter_bytes
    assert run.history == unbroken.history
    assert run.result["starts"] == 2


@pytest.mark.parametrize("damage", ["cut off", "one bit", "deleted", "all"])
def test_a_damaged_checkpoint_is_skipped(tmp_path, unbroken, stop_at, capsys, damage):
    run = make_run(tmp_path, pairs(14), **LONGER)
    stop_at(run, 11)
    newest = run.folder / run.store.list("checkpoints/")[-1]
    content = newest.read_bytes()
    if damage == "all":
        shutil.rmtree(run.folder / "checkpoints")
    elif damage == "deleted":
        newest.unlink()
    else:
        newest.write_bytes(content[:-1] + (b"" if damage == "cut off" else b"\x0b"))

    run.finish()
    log = capsys.readouterr().err
    assert "Skipping the checkpoint of step 10" in log
    assert ("starting at step 1" if damage == "all" else "Resuming after step 8") in log
    assert run.adapter_bytes == unbroken.adapter_bytes
    assert run.history == unbroken.history


def test_a_resume_is_exact_in_bf16_on_two_threads_too(tmp_path, stop_at, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    changes = LONGER | {"train": {"precision": "bf16", "max_steps": 4}}
    whole, run = (make_run(tmp_path, name=name, **changes) for name in ("whole", "out"))
    stop_at(run, 3)
    assert run.finish().adapter_bytes == whole.finish().adapter_bytes


def test_the_loss_scale_resumes_too(tmp_path, stop_at):
    train = {"precision": "fp16", "max_steps": 8, "batch_size": 1}
    changes = {"task": "classification", "train": train, "checkpoint": {"every_steps": 2}}
    whole = make_run(tmp_path, labelled(), name="whole", **changes).finish()
    assert whole.metrics[0]["grad_norm"] is None, "the first scale should overflow"
    run = make_run(tmp_path, **changes)
    stop_at(run, 6)
    assert run.finish().history == whole.history
    assert run.adapter_bytes == whole.adapter_bytes


def test_checkpoints_can_go_by_time(tmp_path, stop_at):
    run = make_run(tmp_path, train={"max_steps": 5}, checkpoint={"every_seconds": 1e-6, "keep": 1})
    stop_at(run, 4)
    assert run.saved_steps == [3]


def test_a_non_finite_loss_fails_for_good_and_keeps_the_last_checkpoint(tmp_path, stop_at):
    run = make_run(tmp_path, train={"max_steps": 6}, checkpoint={"every_steps": 2})
    failure = stop_at(run, 3, float("nan"))
    assert failure["cause"] == "non_finite_loss"
    assert "step 3" in failure["message"]
    assert (run.saved_steps, run.store.list("adapter/")) == ([2], [])


def test_a_step_that_was_only_half_applied_is_not_saved(tmp_path, unbroken, monkeypatch):
    run, step = make_run(tmp_path, pairs(14), **LONGER), torch.optim.AdamW.step

    def failing(optimizer):
        step(optimizer)
        if next(iter(optimizer.state.values()))["step"] == 5:
            raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        patch.setattr(torch.optim.AdamW, "step", failing)
        run.fail(3)
    assert run.saved_steps[-1] == 4
    assert run.finish().adapter_bytes == unbroken.adapter_bytes


def test_a_run_whose_data_or_model_is_gone_does_not_go_on_with_others(tmp_path, stop_at):
    model = save_tiny_model(tmp_path / "model")
    run = make_run(tmp_path, model=model, checkpoint={"every_steps": 1})
    stop_at(run, 3)
    run.store.delete("examples.bin")
    write_jsonl(tmp_path / "rows.jsonl", pairs(25))
    assert "data: has changed since the run began" in run.fail(2)["message"]

    write_jsonl(tmp_path / "rows.jsonl", pairs())
    save_tiny_model(model, initializer_range=0.1)
    assert "has changed since the run began" in run.fail(2)["message"]
    save_tiny_model(model)
    assert run.finish().result["steps"] == 3


@pytest.mark.parametrize("finished", [True, False])
def test_an_output_that_holds_another_recipe_is_refused_untouched(tmp_path, capsys, finished):
    run = make_run(tmp_path).finish()
    if not finished:
        run.reopen()
    before = run.store.checksums()
    assert run.change(train={"seed": 1}).train() == 2
    assert "another recipe, which differs in train.seed" in capsys.readouterr().err
    assert run.store.checksums() == before


def test_weights_that_no_run_recorded_are_not_overwritten(tmp_path, capsys):
    model = save_tiny_model(tmp_path / "model")
    before = open_store(str(model)).checksums()
    assert make_run(tmp_path, model=model, lora=False, output=tmp_path).train() == 2
    assert "already holds model/" in capsys.readouterr().err
    assert open_store(str(model)).checksums() == before


def test_a_finished_run_is_left_alone(tmp_path):
    run = make_run(tmp_path).finish()
    before = run.store.checksums()
    (tmp_path / "rows.jsonl").unlink()
    assert run.change(train={"seed": 42}, attempt=2).train() == 0  # A default, now spelled out.
    assert run.store.checksums() == before


def test_a_resume_keeps_the_defaults_that_the_run_began_with(tmp_path, stop_at):
    run = make_run(tmp_path, train={"max_steps": 4}, checkpoint={"every_steps": 1})
    stop_at(run, 3)
    record = run.json("record.json")
    record["recipe"]["train"]["schedule"] = "constant"  # As an earlier release might have had it.
    run.store.write("record.json", json.dumps(record).encode())
    assert run.finish().metrics[-1]["learning_rate"] == 1e-2


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_checkpoint_streams_as_a_safetensors_file_until_it_is_abandoned(size):
    tensors = {"text": torch.tensor([1, 2, 3], dtype=torch.uint8), "step": torch.tensor(4.0)}
    tensors["weight"] = torch.randn(3, 5)
    stream = TensorStream(tensors, {"format_version": "1"}, abandon := threading.Event())
    content = b"".join(iter(lambda: stream.read(size), b""))
    torch.testing.assert_close(safetensors.torch.load(content), tensors, rtol=0, atol=0)
    assert (stream.seek(0, 2), stream.sha256()) == (len(content), sha256(content).hexdigest())
    stream.seek(9)
    assert stream.read() == content[9:]
    abandon.set()
    with pytest.raises(Abandoned):
        stream.read()
