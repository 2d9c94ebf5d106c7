"""The lifecycle of a run that has finished. Tests share one, and leave its results as they were."""

import json
import os

import pytest

from tests.support.project import image_of, items, kubectl, needs_sandbox, store, uid

pytestmark = needs_sandbox
SIDECAR = {
    "name": "sidecar",
    "restartPolicy": "Always",
    "command": ["python", "-c", "import time; print('beside you', flush=True); time.sleep(999)"],
}
ON_SANDBOX = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["sandbox"]}
AFFINITY = {
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [ON_SANDBOX]}]
        }
    }
}


@pytest.fixture(scope="module")
def trained(new_scene):
    scene, sidecar = new_scene(), SIDECAR | {"image": os.environ["TUNEUP_SANDBOX_BASE"]}
    pod = {"initContainers": [sidecar], "affinity": AFFINITY, "terminationGracePeriodSeconds": 1}
    scene.set_token("first-token")
    scene.tiny = scene.run(wait=True, pod=pod, version="$(HF_TOKEN) costs $$5")
    scene.declare({"tiny": scene.tiny})
    scene.up()
    scene.first, scene.job = scene.outputs(), scene.jobs()["tiny"]
    scene.output = store(scene.first["runs"]["tiny"]["output"])
    scene.results = scene.output.checksums()
    return scene


@pytest.fixture
def scene(trained):
    trained.declare({"tiny": trained.tiny})
    yield trained
    assert trained.output.checksums() == trained.results


def test_up_leaves_an_adapter_and_a_result_in_the_bucket(scene):
    result = json.loads(scene.output.read("result.json"))
    assert result["steps"] == 4
    assert result["provenance"]["image"] == scene.first["image"] == image_of(scene.job)
    assert result["provenance"]["recipe"]["version"] == "$(HF_TOKEN) costs $$5"
    assert store(scene.first["runs"]["tiny"]["adapter"]).exists("adapter_model.safetensors")


def test_the_overlays_sidecar_ran_on_the_node_of_its_affinity(scene):
    (pod,) = items("pods", scene.namespace, "-l=tuneup/run=tiny")
    assert (pod["spec"]["affinity"], pod["status"]["phase"]) == (AFFINITY, "Succeeded")
    logs = kubectl("logs", "-n", scene.namespace, pod["metadata"]["name"], "-c=sidecar")
    assert logs == "beside you\n"


def test_up_in_another_clone_or_with_a_new_token_builds_and_restarts_nothing(scene, tmp_path):
    scene.up()
    clone = scene.clone(tmp_path)
    assert clone.up("--refresh").steps == []
    clone.set_token("second-token")
    assert clone.up().changes == {("update", "Secret")}
    assert uid(scene.jobs()["tiny"]) == uid(scene.job)


def test_after_an_edit_to_the_trainer_only_new_runs_use_the_new_image(scene):
    scene.up()
    scene.edit_trainer()
    assert scene.preview().changes == {("update", "Image")}
    scene.declare({"tiny": scene.tiny, "next": scene.run(compute={"gpu": "t4"})})
    assert "Building" not in scene.up().messages
    jobs, image = scene.jobs(), scene.outputs()["image"]
    assert image_of(jobs["next"]) == image != scene.first["image"]
    assert (uid(jobs["tiny"]), image_of(jobs["tiny"])) == (uid(scene.job), scene.first["image"])


def test_a_finished_run_is_left_alone_when_it_is_moved(scene):
    compute = scene.tiny["compute"] | {"gpu": "a100-40", "gpus": 2, "spot": True}
    scene.declare({"tiny": scene.tiny | {"compute": compute, "attempt": 2}})
    assert not [step for step in scene.up().steps if step[1:] == ("Job", "tiny")]
    assert uid(scene.jobs()["tiny"]) == uid(scene.job)


# The tests from here on take the run's Job away.


def test_a_lost_job_is_not_trained_again(scene):
    kubectl("delete", "jobs", "--all", "-n", scene.namespace)
    scene.cli("refresh", "--yes", "--skip-preview")
    assert ("create", "Job") not in scene.up().changes
    assert scene.jobs() == {}
    assert scene.outputs()["runs"] == scene.first["runs"]


def test_a_new_recipe_data_file_or_version_is_a_new_run_and_earlier_results_stay(scene):
    def started(operation):
        (run_id,) = [
            name for op, kind, name in operation.steps if (op, kind) == ("create", "OutputFolder")
        ]
        return run_id

    ids = {scene.first["runs"]["tiny"]["id"]}
    for change in [{"lora": {"rank": 4}}, {"version": 2}]:
        scene.declare({"tiny": scene.tiny | change})
        ids.add(started(scene.preview()))

    rows = scene.folder / "rows.jsonl"
    original = rows.read_text()
    rows.write_text(original + '{"prompt": "Say up", "completion": "up"}\n')
    scene.declare({"tiny": scene.tiny})
    ids.add(started(scene.up()))
    rows.write_text(original)
    assert len(ids) == 4
    result = json.loads(store(scene.outputs()["runs"]["tiny"]["output"]).read("result.json"))
    assert result["data"]["train"]["rows"] == 41


def test_removing_a_run_removes_its_workload_and_says_what_stays(scene):
    scene.up()
    scene.declare({})
    assert f"billed with it: {scene.output.address}" in scene.up().messages
    assert items("jobs,pods", scene.namespace) == []
    assert scene.google_resources(":BucketIAMMember") == []


def test_after_destroy_the_buckets_are_listed_then_adopted_and_the_run_stays_finished(scene):
    destroyed = scene.destroy()
    buckets = [bucket["name"] for bucket in scene.google_resources(":Bucket")]
    assert len(buckets) == len(scene.google_resources()) == 2
    for bucket in buckets:
        assert f"still billed: gs://{bucket}" in destroyed.messages
    assert scene.namespace not in kubectl("get", "namespaces")

    again = scene.up()
    assert {name for op, _, name in again.steps if op == "import"} == set(buckets)
    assert scene.jobs() == {}
    assert scene.outputs()["runs"] == scene.first["runs"]
    assert scene.up().steps == []
