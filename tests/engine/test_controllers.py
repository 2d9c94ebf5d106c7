"""The real controllers and their webhooks, on an API server with no node."""

import json
import uuid

import pytest
import yaml

from tests.support.controllers import crd_file, local_queue, running
from tests.support.project import eventually, items, kubectl, needs_sandbox

pytestmark = [needs_sandbox, pytest.mark.slow]
QUEUED = {"kueue.x-k8s.io/queue-name": "team"}
CONTAINER = {"name": "tensorflow", "image": "any", "resources": {"requests": {"cpu": "1"}}}
POD = {"spec": {"restartPolicy": "Never", "containers": [CONTAINER]}}
SPECS = {
    "Job": ("batch/v1", {"template": POD}),
    "JobSet": (
        "jobset.x-k8s.io/v1alpha2",
        {"replicatedJobs": [{"name": "worker", "template": {"spec": {"template": POD}}}]},
    ),
    "TFJob": ("kubeflow.org/v1", {"tfReplicaSpecs": {"Worker": {"template": POD}}}),
}


@pytest.fixture
def namespace():
    name = f"n{uuid.uuid4().hex[:8]}"
    kubectl("create", "namespace", name)
    return name


def create(kind, namespace, name, labels=None):
    version, spec = SPECS[kind]
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    document = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
    return json.loads(kubectl("create", "-o=json", "-f", "-", stdin=json.dumps(document)))


def additions():
    kinds = "crd,mutatingwebhookconfigurations,validatingwebhookconfigurations"
    return kubectl("get", kinds, "-o=name").split()


@pytest.mark.parametrize(
    ("name", "kind", "bad_name"),
    [("jobset", "JobSet", "x" * 55), ("tfjob", "TFJob", "1st")],
    ids=["JobSet", "TFJob"],
)
def test_a_controller_checks_names_makes_pods_and_leaves_nothing(namespace, name, kind, bad_name):
    before = additions()
    with running(name):
        with running(name), pytest.raises(AssertionError, match="denied the request"):
            create(kind, namespace, bad_name)
        create(kind, namespace, "run")
        (pod,) = eventually(lambda: items("pods", namespace))
        assert pod["metadata"]["name"].startswith("run-worker-0")
    assert additions() == before
    eventually(lambda: not items("jobs,pods,services", namespace))
    (crd,) = yaml.load_all(crd_file(name).read_text(), yaml.CSafeLoader)
    assert crd["spec"]["names"]["kind"] == kind


def test_kueue_holds_and_admits_queued_work_of_each_kind_and_no_other(namespace):
    before = additions()
    with running("tfjob", "kueue"), running("jobset"):
        queue = local_queue(namespace, "team", node_labels={"pool": "queued"}, held=True)
        for kind in SPECS:
            spec = create(kind, namespace, kind.lower(), QUEUED)["spec"]
            assert spec.get("runPolicy", spec)["suspend"] is True
        create("Job", namespace, "unqueued")
        eventually(lambda: len(items("workloads", namespace)) == 3)
        (pod,) = eventually(lambda: items("pods", namespace))
        assert pod["metadata"]["name"].startswith("unqueued-")

        queue.release()
        eventually(lambda: len(items("pods", namespace)) == 4)
        selectors = [pod["spec"].get("nodeSelector") for pod in items("pods", namespace)]
        assert selectors == [{"pool": "queued"}] * 3 + [None]
    assert additions() == before
    assert create("Job", namespace, "afterwards", QUEUED)["spec"]["suspend"] is False
