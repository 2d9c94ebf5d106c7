"""A finished run whose files are deleted. The tests follow one another."""

import json

import pytest

from tests.support.project import ended, kubectl, needs_sandbox, store, uid
from tests.trainer_support.tiny import pairs, write_jsonl

pytestmark = needs_sandbox

WEIGHTS = "adapter/adapter_model.safetensors"
FILES = 850
"""Enough that their addresses fit in no variable."""


@pytest.fixture(scope="module")
def scene(new_scene):
    scene = new_scene()
    (scene.folder / "parts").mkdir()
    for number, row in enumerate(pairs(FILES)):
        write_jsonl(scene.folder / f"parts/{number}.jsonl", [row | {"number": number}])
    scene.tiny = scene.run(wait=True, data={"train": "parts", "eval": False})
    scene.declare({"tiny": scene.tiny})
    scene.up()
    scene.output = store(scene.outputs()["runs"]["tiny"]["output"])
    return scene


def fetching(scene):
    code, _, errors = ended(scene.start("fetch", "tiny", "--out", "copy"))
    return code, errors


def result_of(scene):
    return json.loads(scene.output.read("result.json"))


def test_a_run_too_large_for_a_variable_reads_all_its_files(scene):
    (container,) = scene.jobs()["tiny"]["spec"]["template"]["spec"]["containers"]
    (given,) = (each["value"] for each in container["env"] if each["name"] == "TUNEUP_RUN")
    assert given.startswith("gs://")
    assert len(result_of(scene)["data"]["train"]["files"]) == FILES


def test_cut_weights_are_noticed_and_exported_again_with_no_step(scene):
    weights, metrics = scene.output.read(WEIGHTS), scene.output.read("metrics.jsonl")
    job = scene.jobs()["tiny"]
    scene.output.write(WEIGHTS, weights[:-100])
    damage = f"has finished, but {WEIGHTS} is damaged"
    code, runs = scene.status()
    assert (code, runs["tiny"]["state"]) == (1, "damaged")
    code, errors = fetching(scene)
    assert code == 2
    assert damage in runs["tiny"]["reason"]
    assert damage in errors

    scene.edit_trainer()
    messages = scene.up().messages
    assert f"{damage}. `up` gives it a finishing start" in messages
    assert "At most $" in messages
    assert uid(scene.jobs()["tiny"]) != uid(job)
    assert scene.outputs()["image"] in json.dumps(scene.jobs()["tiny"])
    assert (scene.output.read(WEIGHTS), scene.output.read("metrics.jsonl")) == (weights, metrics)
    assert (scene.status()[0], fetching(scene)[0]) == (0, 0)


def test_an_output_that_is_gone_is_trained_again_only_on_a_new_attempt(scene):
    for name in scene.output.list():
        scene.output.delete(name)
    kubectl("delete", "jobs", "--all", "-n", scene.namespace)
    refreshed, gone = scene.up("--refresh"), "It had finished, but its output is gone"
    assert gone in refreshed.messages
    assert scene.jobs() == {}
    code, runs = scene.status()
    assert (code, runs["tiny"]["state"]) == (1, "gone")
    assert gone in fetching(scene)[1]

    scene.declare({"tiny": scene.tiny | {"attempt": 2}})
    assert gone not in scene.up().messages
    assert result_of(scene)["steps"] == 4
