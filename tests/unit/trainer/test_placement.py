"""Which node this is, from tuneup's variables, Vertex AI's or Kubeflow's."""

import json

import pytest

from tuneup_trainer.runtime.placement import NodePlacement
from tuneup_trainer.spec import BadInput

OWN = {"TUNEUP_NODES": "4", "TUNEUP_NODE_RANK": "3", "TUNEUP_COORDINATOR": "ours:29500"}


def described(role, index=0, **replicas):
    cluster = {
        name: [f"run-{name}-{i}.ml.svc:2222" for i in range(count)]
        for name, count in replicas.items()
    }
    task = {"type": role, "index": index}
    return json.dumps({"cluster": cluster, "task": task, "environment": "cloud"})


TFJOB = described("worker", 1, worker=3, ps=1, master=1)
VERTEX = described("workerpool1", 0, workerpool0=1, workerpool1=2)


@pytest.fixture
def placed(monkeypatch):
    def placed(variables):
        for name in [*OWN, "CLUSTER_SPEC", "TF_CONFIG"]:
            monkeypatch.setenv(name, variables.get(name, ""))
        placement = NodePlacement.from_environment("cpu")
        return placement.nodes, placement.node_rank, *placement.coordinator

    return placed


@pytest.mark.parametrize(
    ("role", "index", "replicas", "nodes", "rank", "leader"),
    [
        ("chief", 0, {"worker": 2, "chief": 1}, 3, 0, "chief"),
        ("worker", 1, {"worker": 3, "ps": 2, "evaluator": 1, "master": 1}, 4, 2, "master"),
        ("worker", 1, {"ps": 1, "worker": 2}, 2, 1, "worker"),
        ("workerpool0", 0, {"workerpool0": 1, "workerpool1": 1}, 2, 0, "workerpool0"),
        (
            "workerpool1",
            1,
            {"workerpool2": 1, "workerpool1": 2, "workerpool0": 1},
            3,
            2,
            "workerpool0",
        ),
    ],
)
def test_the_leader_comes_first_and_then_the_workers(
    placed, role, index, replicas, nodes, rank, leader
):
    name = "CLUSTER_SPEC" if "pool" in role else "TF_CONFIG"
    expected = nodes, rank, f"run-{leader}-0.ml.svc", 2222
    assert placed({name: described(role, index, **replicas)}) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (1, 0, "", 0)),
        ({"TF_CONFIG": "{}"}, (1, 0, "", 0)),
        ({"CLUSTER_SPEC": described("workerpool0", workerpool0=1)}, (1, 0, "", 0)),
        ({"TF_CONFIG": described("chief", chief=1, ps=1)}, (1, 0, "", 0)),
        ({"TUNEUP_NODES": "1", "TF_CONFIG": TFJOB}, (1, 0, "", 0)),
        (OWN | {"CLUSTER_SPEC": "not read", "TF_CONFIG": TFJOB}, (4, 3, "ours", 29500)),
        (OWN | {"TUNEUP_COORDINATOR": "[::1]:80"}, (4, 3, "::1", 80)),
        ({"TUNEUP_COORDINATOR": "ours:1", "TF_CONFIG": TFJOB}, (4, 2, "ours", 1)),
        ({"TUNEUP_NODES": "4", "TF_CONFIG": TFJOB}, (4, 2, "run-master-0.ml.svc", 2222)),
        ({"CLUSTER_SPEC": VERTEX, "TF_CONFIG": TFJOB}, (3, 1, "run-workerpool0-0.ml.svc", 2222)),
    ],
)
def test_our_variables_win_and_then_vertex_ais(placed, variables, expected):
    assert placed(variables) == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (OWN | {"TUNEUP_NODES": "two"}, "TUNEUP_NODES.*whole number from 1"),
        (OWN | {"TUNEUP_NODE_RANK": "4"}, "TUNEUP_NODE_RANK.*too high"),
        (OWN | {"TUNEUP_NODE_RANK": ""}, "TUNEUP_NODE_RANK.*missing"),
        (OWN | {"TUNEUP_COORDINATOR": ""}, "TUNEUP_COORDINATOR.*HOST:PORT"),
        (OWN | {"TUNEUP_COORDINATOR": "host"}, "TUNEUP_COORDINATOR.*HOST:PORT"),
        (OWN | {"TUNEUP_COORDINATOR": "host:65536"}, "TUNEUP_COORDINATOR.*HOST:PORT"),
        (OWN | {"TUNEUP_COORDINATOR": "tcp://host:1"}, "TUNEUP_COORDINATOR.*HOST:PORT"),
        (OWN | {"TUNEUP_COORDINATOR": "a..b:1"}, "TUNEUP_COORDINATOR.*HOST:PORT"),
        ({"CLUSTER_SPEC": "{"}, "CLUSTER_SPEC.*cannot be read"),
        ({"TF_CONFIG": "[]"}, "TF_CONFIG.*cannot be read"),
        ({"TF_CONFIG": '{"cluster": {"worker": "a:1"}}'}, "TF_CONFIG.cluster.worker.*cannot be"),
        ({"TF_CONFIG": '{"cluster": {"worker": ["a:1"]}}'}, "TF_CONFIG.task.*missing"),
        ({"TF_CONFIG": TFJOB.replace(":2222", "")}, "TF_CONFIG.*not a host and a port"),
        ({"TF_CONFIG": described("worker", 2, worker=2)}, "TF_CONFIG.task.*not in the cluster"),
        ({"TF_CONFIG": described("worker", 1)}, "TF_CONFIG.task.*not in the cluster"),
        ({"TF_CONFIG": described("chief", chief=1, master=1)}, "several leaders"),
        ({"TF_CONFIG": described("ps", worker=1, ps=1)}, "task.type.*ps.*remove that role"),
        ({"TF_CONFIG": described("evaluator", worker=2)}, "task.type.*evaluator.*no part"),
    ],
)
def test_a_malformed_value_is_bad_input_that_names_its_variable(placed, variables, message):
    with pytest.raises(BadInput, match=f"(?i){message}"):
        placed(variables)


def test_a_dynamic_worker_takes_its_rank_from_a_tf_config_that_names_only_itself(placed):
    cluster = {"worker": {"2": "run-worker-2.ml.svc:2222"}, "ps": None}
    sparse = {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 2}})}
    assert placed(OWN | sparse | {"TUNEUP_NODE_RANK": ""}) == (4, 2, "ours", 29500)
    with pytest.raises(BadInput, match="enableDynamicWorker"):
        placed(sparse)
