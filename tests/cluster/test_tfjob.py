"""Runs under Kubeflow's real training operator."""

import json
import re
from pathlib import Path

import pytest

from sandbox.local_stack import stage
from tests.cluster.groups import evict_midway, result_of, wait_for_end
from tests.cluster.pacing import running_pod, slow_down
from tests.stand_ins.vertex_ai import FakeVertex
from tests.support.controllers import running
from tests.support.project import ended, eventually, kubectl, log_of, needs_sandbox
from tests.trainer_support.tiny import labelled, tiny_model, write_jsonl

pytestmark = [needs_sandbox, pytest.mark.slow]
ROLL_CALL = Path(__file__).with_name("roll_call.py").read_text()


@pytest.fixture(scope="module", autouse=True)
def controllers():
    with running("jobset", "tfjob"):
        yield


def assert_log_has_pods_that_are_there_and_gone(scene, pod):
    """The test stands in for GKE's agent, which copies each line to Cloud Logging."""
    name, own = pod["metadata"]["name"], log_of(pod).strip()
    labels = {f"k8s-pod/{key}": value for key, value in pod["metadata"]["labels"].items()}
    with FakeVertex() as google:
        for source, line in {name: own, "gone-0": "\x1b[2J[red]bye"}.items():
            where = {"pod_name": source, "container_name": "tensorflow"}
            resource = {"type": "k8s_container", "labels": where}
            google.logged.add("acme-ml-dev", resource, line, labels=labels)
        scene.environment |= google.environment
        scene.cli("config", "set", "gcp:loggingCustomEndpoint", google.logging_endpoint)
        lines = [line.split(" ", 2)[2] for line in scene.tuneup("logs", "five").splitlines()]
        scene.cli("config", "rm", "gcp:loggingCustomEndpoint")
        scene.environment.clear()
    assert lines == [f"{name} | {own}", "gone-0 | \\x1b[2J[red]bye"]


def test_five_pods_of_a_tfjob_find_each_other_and_the_command_runs_once(new_scene):
    scene = new_scene()
    run = {
        "command": ["python", "-c", ROLL_CALL],
        "args": ["${tuneup.worker.replicas}"],
        "roles": {"master": {"args": ["ends"]}, "worker": {"replicas": 3}, "ps": {}},
        "wait": True,
    }
    scene.declare({"five": run | scene.placed(pod={"terminationGracePeriodSeconds": 1})})
    scene.up()
    (master,) = [pod for pod in scene.pods("five") if "master" in pod["metadata"]["name"]]
    everyone = ["master-0", "ps-0", "worker-0", "worker-1", "worker-2"]
    assert json.loads(log_of(master)) == {
        "args": ["3", "ends"],
        "met": dict.fromkeys(everyone, everyone),
    }
    eventually(lambda: len(scene.pods("five")) == 1)  # the others would have run for ever
    assert_log_has_pods_that_are_there_and_gone(scene, master)

    assert scene.output_of("five").exists("finished.json")
    assert scene.up().steps == []
    kubectl("delete", "tfjobs", "--all", "-n", scene.namespace)
    scene.up("--refresh")
    assert scene.jobs("tfjobs") == {}


def test_the_classifier_trains_on_two_replicas_of_a_tfjob_through_an_eviction(new_scene):
    scene = new_scene()
    write_jsonl(scene.folder / "rows.jsonl", labelled(90))
    run = scene.run(
        model=stage(tiny_model("bert"), "gs://models/bert"),
        task="classification",
        train={"max_steps": 150, "batch_size": 8, "learning_rate": 0.01},
        checkpoint={"every_steps": 10},
        compute={"backend": "tfjob", "nodes": 2, "cpu": 0.1},
    )
    # The surviving pod would wait a minute for the operator to see the other one go.
    linger = {"name": "TUNEUP_LINGER_SECONDS", "value": "5"}
    run["pod"]["spec"]["containers"][0]["env"].append(linger)
    scene.declare({"intents": run})
    scene.up()
    following, watching = scene.start("logs", "intents", "-f"), scene.start("status", "-w")
    evict_midway(scene, "intents")
    assert wait_for_end(scene, "tfjobs", "intents") == {"Succeeded"}
    output = scene.output_of("intents")
    assert json.loads(output.read("record.json"))["settings"]["processes"] == 2
    assert result_of(output)["starts"] == 2
    assert result_of(output)["eval"]["tuned"]["accuracy"] == 1

    code, followed, _ = ended(following)  # Each node's lines come in batches.
    assert (code, sorted(followed.splitlines())) == (
        0,
        sorted(scene.tuneup("logs", "intents").splitlines()),
    )
    code, shown, _ = ended(watching)
    assert code == 0
    assert re.search(r"intents +finished +150/150 \(100%\) +[\d.]+ +[\d,]+ +- +1 +\$", shown)
    assert "intents  running" in shown


def test_a_started_run_moves_from_a_job_to_a_jobset_to_a_tfjob(new_scene):
    scene = new_scene()
    endless = scene.run(
        train={"max_steps": 10**6, "batch_size": 2}, checkpoint={"every_seconds": 1}
    )
    steps, images = [], set()
    for compute in [{}, {"nodes": 2}, {"backend": "tfjob"}]:
        scene.edit_trainer()
        scene.declare(
            {"moving": endless | {"compute": endless["compute"] | compute | {"cpu": 0.1}}}
        )
        scene.up()
        pods = eventually(lambda: scene.pods("moving"))
        assert len({pod["metadata"]["ownerReferences"][0]["uid"] for pod in pods}) == 1
        log = eventually(lambda first=pods[0]: "Saved the check" in log_of(first) and log_of(first))
        slow_down(eventually(lambda: running_pod(scene)))  # any other pod then waits for it
        steps.append(int((re.findall(r"Resuming after step (\d+)", log) or [0])[0]))
        images.add(pods[0]["spec"]["containers"][0]["image"])
    assert 0 == steps[0] < steps[1] < steps[2]
    assert len(images) == 1
    scene.destroy()
    assert scene.pods("moving") == []
