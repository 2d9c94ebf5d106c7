"""A team's own files and packages in real pods, and looking after the runs a week later."""

import json

import pytest

from sandbox.cluster import STORAGE
from tests.support.project import conditions, ended, eventually, image_of, log_of, needs_sandbox
from tests.support.wheels import index_with

pytestmark = [needs_sandbox, pytest.mark.slow]

TRANSFORM = """
import os
from shouting import shout

def clean(row):
    return row | {"completion": shout(row["completion"]) + os.environ.get("ENDING", "")}
"""


@pytest.fixture(scope="module")
def deploy(new_scene, tmp_path_factory):
    scene = new_scene()
    scene.environment["STORAGE_EMULATOR_HOST"] = STORAGE
    (scene.folder / "jobs/lib").mkdir(parents=True)
    (scene.folder / "jobs/lib/words.txt").write_text("from the folder")
    (scene.folder / "jobs/prep.py").write_text(
        "from shouting import shout\nprint(shout(open('lib/words.txt').read()))"
    )
    (scene.folder / "rows.py").write_text(TRANSFORM)
    prep = scene.placed({"gpu": "none"}) | {"command": ["python", "prep.py"], "code": "jobs"}
    data = {"train": "rows.jsonl", "transform": "rows.py:clean"}
    tuned = scene.run(data=data, evaluate={"samples": 1, "max_new_tokens": 4}, env={"ENDING": "!"})
    with index_with(tmp_path_factory.mktemp("index"), shouting=["pyyaml"]) as url:

        def up(**changes):
            runs = {"prep": prep | {"wait": True}, "tuned": tuned | {"wait": True} | changes}
            scene.declare(runs, {"packages": ["shouting==1.0"], "index_url": url})
            scene.up(fails="pod" in changes)
            return scene

        yield up


@pytest.fixture(scope="module")
def first(deploy):
    scene = deploy()
    return scene, scene.outputs()["runs"]["tuned"]["id"], scene.output_of("tuned")


def test_a_command_and_a_transform_have_their_files_and_packages(first):
    scene, _, output = first
    assert log_of(*scene.pods("prep")).strip() == "FROM THE FOLDER"
    (sample,) = json.loads(output.read("result.json"))["eval"]["samples"]
    assert sample["reference"] == sample["reference"].upper()
    assert sample["reference"].endswith("!")
    assert image_of(scene.jobs()["prep"]) == scene.outputs()["image"]


def test_a_version_that_fails_hides_no_earlier_model_and_prune_keeps_that(first, deploy):
    scene, good, output = first
    crash = {"spec": {"containers": [{"name": "trainer", "command": ["sh", "-c", "exit 2"]}]}}
    # The log's last lines follow the result, so let the pod end before it is replaced.
    eventually(lambda: "Complete" in conditions(scene.jobs()["tuned"]))
    deploy(version=2, pod=crash)
    code, printed, _ = ended(scene.start("status", "--all", "--json"))
    status = json.loads(printed)
    assert f"Its last good model is {good}" in status["runs"]["tuned"]["reason"]
    assert (code, [(x["id"], list(x["scores"])) for x in status["earlier"]]) == (
        1,
        [(good, ["loss"])],
    )
    assert f"name {good} instead" in ended(scene.start("fetch", "tuned"))[2]
    assert "Finished" in scene.tuneup("logs", good)

    before = output.list()
    assert "--yes removes" in scene.tuneup("prune")
    assert output.list() == before
    scene.tuneup("prune", "--yes", "--weights")
    assert {name.partition("/")[0] for name in {*before} - {*output.list()}} == {"checkpoints"}
    assert "outputs/" + good in scene.tuneup("fetch", good)
