"""Stacks on Vertex AI, against a stand-in for its API that runs each job's command here."""

import json

import pytest
from transformers import AutoModelForSequenceClassification

from sandbox.cluster import STORAGE
from tests.stand_ins.vertex_ai import FakeVertex
from tests.support import tofu
from tests.support.mocks import refusal_of
from tests.support.project import needs_sandbox, store
from tests.support.stacks import shipped
from tests.trainer_support.hub import TOKEN, stand_in_hub
from tests.trainer_support.tiny import labelled, tiny_model, write_jsonl

pytestmark = [needs_sandbox, pytest.mark.slow]


def connected(project, vertex, runs=None):
    project.environment |= vertex.environment
    config = shipped("vertex") | {
        "gcp:vertexAiCustomEndpoint": vertex.endpoint,
        "gcp:loggingCustomEndpoint": vertex.logging_endpoint,
    }
    return config | ({"tuneup:runs": runs} if runs else {})


def test_vertex(project, tmp_path):
    project.set_token(TOKEN)
    with FakeVertex() as vertex:
        config = connected(project, vertex)
        project.configure(config)
        assert ("create", "VertexJob") in project.preview().changes
        vertex.fail("create", 503, "Try later.")
        logs = project.up().raw
        (request,), state = vertex.requests, project.state()
        (pool,), (account,) = (
            request["jobSpec"]["workerPoolSpecs"],
            project.google_resources(":Account"),
        )
        assert pool["machineSpec"]["acceleratorType"] == "NVIDIA_TESLA_V100"
        assert pool["containerSpec"]["imageUri"] == project.outputs()["image"]
        assert [r["inputs"]["variant"] for r in state if r["type"].endswith(":Image")] == ["cuda12"]
        assert request["jobSpec"]["serviceAccount"].startswith(f"{account['accountId']}@")
        assert not [r for r in state if "kubernetes" in r["type"]]
        assert TOKEN not in logs + json.dumps([state, request])
        (waited_for,) = [r["dependencies"] for r in state if r["type"].endswith(":VertexJob")]
        assert {r["urn"] for r in state if r["type"].lower().endswith("iammember")} <= set(
            waited_for
        )
        assert tofu.validate(project.google_resources(), tmp_path / "tofu") == []

        project.edit_trainer()
        project.set_token("another-token")
        assert {kind for _, kind in project.up("--refresh").changes} == {"Image", "SecretVersion"}

        project.configure(config | {"tuneup:runs": {}, "tuneup:forbid_stopping": True})
        assert "is still running, and `up` stops it" in refusal_of(project)

        run = config["tuneup:runs"]["imdb"]
        project.configure(config | {"tuneup:runs": {"imdb": run | {"paused": True}}})
        assert "`up` pauses it after a checkpoint" in project.up().messages
        assert vertex.jobs == []
        run["compute"]["spot"] = True
        project.configure(config)
        project.up()
        (moved,) = vertex.jobs
        assert moved["jobSpec"]["scheduling"]["strategy"] == "SPOT"
        assert moved["jobSpec"]["workerPoolSpecs"][0]["containerSpec"] == pool["containerSpec"]

        vertex.finish(moved["name"], "FAILED", "The replica exited with a non-zero status of 1.")
        run["wait"] = True
        project.configure(config)
        assert "non-zero status of 1" in project.up(fails=True).messages
        run |= {"wait": False, "attempt": 2}
        project.configure(config)
        project.up()
        (retried,) = vertex.jobs
        outputs = project.outputs()
        assert outputs["image"] in json.dumps(retried)

        store(outputs["runs"]["imdb"]["output"]).write("result.json", b"{}")
        run["compute"]["spot"] = False
        project.configure(config)
        assert project.up().steps == []
        project.destroy()
        project.up()
        assert (vertex.jobs, vertex.created) == ([], 3)


def test_a_classifier_trained_on_two_nodes_lands_in_the_bucket(project, tmp_path):
    write_jsonl(project.folder / "rows.jsonl", labelled(90))
    run = shipped("vertex")["tuneup:runs"]["imdb"] | {
        "model": "acme/gated-bert",
        "data": {"train": "rows.jsonl"},
        "train": {"max_steps": 60, "batch_size": 8, "learning_rate": 0.003},
        "compute": {"backend": "vertex", "gpu": "none", "nodes": 2},
        "wait": True,
        "waive": ["data"],  # so that the job itself meets the bad row
    }
    project.set_token(TOKEN)
    files = {path.name: path.read_bytes() for path in tiny_model("bert").iterdir()}
    with stand_in_hub({"acme/gated-bert": files}) as hub, FakeVertex(run=True) as vertex:
        vertex.job_environment = {
            "STORAGE_EMULATOR_HOST": STORAGE,
            "HF_ENDPOINT": hub,
            "HF_HOME": str(tmp_path / "hub"),
            "OMP_NUM_THREADS": "1",
        }
        vertex.secrets = lambda _: project.google_resources(":SecretVersion")[0]["secretData"]
        project.configure(connected(project, vertex, {"intents": run}))
        project.up()
        outputs = project.outputs()["runs"]["intents"]
        (secret,) = project.google_resources(":Secret")
        assert {read.split("/")[3] for read in vertex.secret_reads} == {secret["secretId"]}
        finished = project.status()[1]["intents"]
        assert (finished["state"], finished["progress"]["step"]) == ("finished", 60)
        assert finished["cost"]["dollars"] > 0
        assert "node0 | Step 60 of 60" in project.tuneup("logs", "intents")

        (project.folder / "rows.jsonl").write_text('{"text": "cut off\n')
        assert "rows.jsonl:1" in project.up(fails=True).messages
        code, found = project.status()
        assert (code, found["intents"]["state"]) == (1, "failed")
        assert "rows.jsonl:1" in found["intents"]["reason"].splitlines()[0]

    output = store(outputs["output"])
    assert json.loads(output.read("record.json"))["settings"]["processes"] == 2
    assert json.loads(output.read("result.json"))["eval"]["tuned"]["accuracy"] == 1
    saved = store(outputs["adapter"])
    for name in saved.list():
        (tmp_path / "model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "model" / name).write_bytes(saved.read(name))
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    assert (model.config.model_type, model.num_labels) == ("bert", 3)


def test_a_command_that_succeeded_unwatched_is_not_run_again(project):
    run = {"command": ["python", "-c", "print('once')"], "compute": {"backend": "vertex"}}
    with FakeVertex(run=True) as vertex:
        project.configure(connected(project, vertex, {"mine": run}))
        project.up()
        assert vertex.wait(vertex.jobs[0]["name"])["state"] == "JOB_STATE_SUCCEEDED"
        assert project.tuneup("logs", "mine", "--follow").endswith(" workerpool0-0 | once\n")
        project.destroy()
        project.up()
        assert vertex.created == 1
