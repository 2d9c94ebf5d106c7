"""A run of `lora.start_from` keeps to the adapter's base through its whole life."""

import json
import shutil

import pytest

from tests.support.releases import each_release
from tests.trainer_support.hub import COMMIT, OLD_COMMIT, files_in
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import TEMPLATE, labelled, save_tiny_model, tiny_model
from tuneup_trainer.cli.main import main

SHOUTING = TEMPLATE.replace("m.role", "m.role | upper")
HELD_OUT = {"data": {"eval": "rows.jsonl"}}


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    """The same shapes as the tiny model, and other weights."""
    return save_tiny_model(tmp_path_factory.mktemp("twin"), initializer_range=0.1)


def later(folder, start_from="out/adapter", **changes):
    lora = {"rank": None, "start_from": start_from}
    return make_run(folder, name="later", lora=lora, **changes)


def test_another_base_is_refused_unless_the_user_vouches_for_it(tmp_path, twin, capsys):
    make_run(tmp_path).finish()
    run = later(tmp_path, model=twin)
    assert run.fail(2)["message"].endswith(
        f"was trained on {tiny_model()}, and {twin} has other weights. Name its base as model, or "
        "set lora.same_base: true if this is the same model."
    )
    assert main(["check", str(run.file)]) == 2
    capsys.readouterr()
    run.change(lora={"same_base": True}).finish()
    assert "has other weights than the adapter was trained on" in capsys.readouterr().err


def test_predict_says_that_another_base_was_given(tmp_path, twin, capsys):
    run = make_run(tmp_path).finish()
    moved = shutil.copytree(tiny_model(), tmp_path / "moved")
    for base, is_other in [(moved, False), (twin, True)]:
        capsys.readouterr()
        assert main(["predict", str(run.folder), "up", "--max-new-tokens=1", f"--base={base}"]) == 0
        assert ("has other weights" in capsys.readouterr().err) == is_other


def test_the_base_is_the_adapters_commit_and_not_the_newest(tmp_path, hub, twin):
    hub.repos |= {"acme/m": files_in(twin), f"acme/m@{OLD_COMMIT}": files_in(tiny_model())}
    first = make_run(tmp_path, model="acme/m", model_revision=OLD_COMMIT, **HELD_OUT).finish()
    second = later(tmp_path, model="acme/m", **HELD_OUT).finish()
    assert second.result["provenance"]["model_revision"] == OLD_COMMIT
    assert second.json("adapter/adapter_config.json")["revision"] == OLD_COMMIT
    before = second.result["eval"]["base"]["loss"]
    assert before == pytest.approx(first.result["eval"]["tuned"]["loss"], abs=1e-6)


def test_an_outage_is_not_taken_for_a_commit_that_is_gone(tmp_path, hub, twin):
    hub.repos |= {"acme/m": files_in(twin), f"acme/m@{OLD_COMMIT}": files_in(tiny_model())}
    make_run(tmp_path, model="acme/m", model_revision=OLD_COMMIT).finish()
    shutil.rmtree(tmp_path / "hf")
    hub.rule = lambda request: 503 if OLD_COMMIT in request.path else None
    assert later(tmp_path, model="acme/m").fail(1)["cause"] == "storage"


def test_a_run_that_began_on_another_base_resumes_and_finishes(tmp_path, twin):
    first = make_run(tmp_path, model=twin).finish()
    run = later(tmp_path, model=twin).finish()
    exported = run.exported
    shutil.rmtree(first.folder)
    make_run(tmp_path).finish()  # Now the earlier adapter is another base's.

    assert run.reopen().finish().adapter_bytes == exported["adapter/adapter_model.safetensors"]
    run.store.delete("adapter/adapter_model.safetensors")
    assert run.finish().adapter_bytes == exported["adapter/adapter_model.safetensors"]


@each_release
def test_a_released_adapter_knows_its_base_in_another_folder(release, tmp_path, twin):
    adapter = str(release / "result/adapter")
    base = "/project/model" if release.name == "0.1.0" else f"/dev/shm/{release.name}/model"
    assert f"was trained on {base}" in later(tmp_path, adapter, model=twin).fail(2)["message"]
    later(tmp_path, adapter, model=release / "model").finish()


@pytest.fixture
def on_a_hub_adapter(tmp_path, hub):
    """A finished run from an adapter whose chat template is not its base's."""
    first = make_run(tmp_path, data={"chat_template": SHOUTING}).finish()
    hub.repos["acme/adapter"] = files_in(first.folder / "adapter")
    return later(tmp_path, "acme/adapter").finish()


def test_a_hub_adapter_brings_its_tokenizer_and_stays_at_its_commit(on_a_hub_adapter, hub):
    run = on_a_hub_adapter
    assert run.result["provenance"]["adapter_commit"] == COMMIT
    hub.requests.clear()
    assert run.reopen().finish().exported["adapter/chat_template.jinja"] == SHOUTING.encode()
    run.store.delete("adapter/chat_template.jinja")
    assert run.finish().exported["adapter/chat_template.jinja"] == SHOUTING.encode()
    assert hub.requests == []


def test_a_run_that_began_with_the_bases_tokenizer_keeps_it(on_a_hub_adapter):
    run, result = on_a_hub_adapter, on_a_hub_adapter.result
    del result["provenance"]["adapter_commit"]  # As in the results of 0.1.0.
    run.store.write("result.json", json.dumps(result).encode())
    run.store.delete("adapter/chat_template.jinja")
    assert run.finish().exported["adapter/chat_template.jinja"] == TEMPLATE.encode()


def test_a_hub_adapter_brings_its_labels(tmp_path, hub):
    classifier = {"task": "classification", "model": tiny_model("bert")}
    first = make_run(tmp_path, labelled(), **classifier).finish()
    hub.repos["acme/adapter"] = files_in(first.folder / "adapter")
    second = later(tmp_path, "acme/adapter", rows=labelled()[:20], **classifier).finish()
    assert second.result["data"]["labels"] == first.result["data"]["labels"]
