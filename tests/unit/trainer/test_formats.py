"""A stored file from a newer release is refused as such, and left as it is."""

import json
import shutil
from hashlib import sha256

import pytest
import safetensors.torch

from tests.trainer_support.runs import make_run
from tuneup.observe.storage import GpuChoice, OwnerMark
from tuneup_trainer.spec import BadInput, RunFailure, RunRecord, RunResult
from tuneup_trainer.spec.benchmark import RankFailure, RankSummary
from tuneup_trainer.storage.output import Ledger

KINDS = [RunResult, RunRecord, RunFailure, Ledger, RankSummary, RankFailure, GpuChoice, OwnerMark]
NEWER = "is from a newer release (format 2"


@pytest.mark.parametrize("kind", KINDS)
def test_a_newer_format_is_not_taken_for_damage_whatever_its_fields(kind):
    changed = json.dumps(dict.fromkeys(kind.model_fields, ("other",)) | {"format_version": 2})
    with pytest.raises(BadInput, match=r"^here: is from a newer release .* Upgrade tuneup"):
        kind.from_bytes(changed, "here")
    with pytest.raises(ValueError, match="newer release"):
        kind.model_validate_json(changed)
    with pytest.raises(BadInput, match=r"^here: is damaged"):
        kind.from_bytes(changed[:-1], "here")


def test_added_fields_and_a_missing_version_are_the_known_format():
    assert GpuChoice.from_bytes('{"gpu": "l4", "added": 1}', "here").gpu == "l4"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("finished"), checkpoint={"every_steps": 2}).finish()


@pytest.fixture
def run(finished, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "out")
    return make_run(tmp_path)


@pytest.mark.parametrize("name", ["result.json", "record.json", "ledger.json"])
def test_the_trainer_touches_no_output_of_a_newer_release(run, name, capsys):
    if name != "result.json":
        run.reopen()
    run.store.write(name, json.dumps(run.json(name) | {"format_version": 2}).encode())
    before = run.store.checksums()
    assert run.train() == 2
    assert f"{name}: {NEWER}" in capsys.readouterr().err
    assert run.store.checksums() == before


def test_a_newer_checkpoint_is_neither_loaded_nor_discarded(run):
    ledger = run.reopen().json("ledger.json")
    saved = ledger["checkpoints"][-1]
    tensors = safetensors.torch.load(run.store.read(saved["name"]))
    content = safetensors.torch.save(tensors, {"format_version": "3"})
    saved["sha256"] = sha256(content).hexdigest()
    run.store.write(saved["name"], content)
    run.store.write("ledger.json", json.dumps(ledger).encode())
    assert "is from a newer release (format 3" in run.fail(2)["message"]
    assert run.store.read(saved["name"]) == content
    assert run.saved_steps[-1] == saved["step"]
