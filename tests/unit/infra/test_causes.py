"""What a cluster or Vertex AI says, in plain words."""

import pytest

from tuneup.backends import pod_causes
from tuneup.backends.vertex.backend import _failure
from tuneup.backends.vertex.jobs import CustomJob

WRONG_NODES = "2 node(s) didn't match Pod's node affinity/selector"
FAILED_SCALE_UP = "Node scale up in zones a associated with this pod failed: GCE"


def pod(**status):
    labels = {"cloud.google.com/gke-accelerator": "nvidia-l4", "pool": "{0}"}
    metadata = {"creationTimestamp": "2027-01-01T00:00:00Z"}
    return {"metadata": metadata, "spec": {"nodeSelector": labels}, "status": status}


def ended(code, conditions=(), **details):
    state = {"terminated": {"exitCode": code, **details}}
    container = {"name": "trainer", "state": state}
    return pod(phase="Failed", containerStatuses=[container], conditions=conditions)


@pytest.mark.parametrize(
    ("scheduler", "autoscaler", "plain"),
    [
        (WRONG_NODES, [], "The cluster has no node with the GPU nvidia-l4 and the label pool={0}."),
        (f"1 Insufficient nvidia.com/gpu, {WRONG_NODES}", [], "No node has enough free GPUs."),
        (f"1 Insufficient memory, {WRONG_NODES}", [], "No node has room for it."),
        ("1 Insufficient ephemeral-storage", [], "No node has enough disk."),
        ("1 node(s) had untolerated taint {team: a}", [], "The nodes are set aside"),
        ("something new. preemption: 1 Insufficient cpu", [], "No node can take it."),
        (WRONG_NODES, ["pod triggered scale-up: [{pool 0->1}]"], "A node is being added"),
        (WRONG_NODES, [f"{FAILED_SCALE_UP} out of resources."], "Google has no such machine"),
        (
            WRONG_NODES,
            [
                "pod triggered scale-up: [{pool 0->1}]",
                f"{FAILED_SCALE_UP} quota exceeded.",
                "pod didn't trigger scale-up: 1 in backoff after failed scale-up",
            ],
            "The project is out of quota",
        ),
    ],
)
def test_why_a_pod_has_no_node(scheduler, autoscaler, plain):
    verdict = {"type": "PodScheduled", "status": "False", "message": scheduler}
    events = [{"message": message} for message in autoscaler]
    words = pod_causes.described(pod(phase="Pending", conditions=[verdict]), events).waits_for
    assert words.startswith(plain)
    assert "\nThe cluster says: " in words


def test_last_words_are_those_of_the_newest_pod_that_failed_by_itself():
    def words(*pods):
        return pod_causes.last_words(pods, "trainer")

    preempted = ended(137, [{"type": "DisruptionTarget", "status": "True"}])
    assert words(preempted, ended(143), ended(0)) is None
    assert words(ended(1), ended(2, message="No rows.\n"), preempted, ended(143)) == "No rows."
    assert words(ended(137, reason="OOMKilled")).startswith("It ran out of memory.")
    evicted = pod(reason="Evicted", message="The node was low on resource: ephemeral-storage.")
    assert words(evicted).startswith("Its node ran short of disk. Raise compute.disk.")


@pytest.mark.parametrize(
    ("error", "minutes", "plain"),
    [
        ("The following quota metrics exceed quota limits: l4", 0, "The project is out of quota"),
        ("Resources are insufficient in region: us-central1.", 0, "Google has no such machine"),
        ("The replica workerpool0-0 ran out-of-memory", 5, "It ran out of memory"),
        ("CANCELED", 5, "Vertex AI says: CANCELED"),
        ("CANCELED", 10, "It passed its deadline"),
    ],
)
def test_why_a_job_on_vertex_ai_failed(error, minutes, plain):
    times = {
        "startTime": "2027-01-01T00:00:00Z",
        "endTime": f"2027-01-01T00:{minutes:02}:00.000000001Z",
    }
    spec = {"scheduling": {"timeout": "600s"}}
    job = CustomJob(name="job", state="FAILED", error={"message": error}, jobSpec=spec, **times)
    assert _failure(job).reason.startswith(plain)


@pytest.mark.parametrize(
    ("said", "plain"),
    [
        ("reg/acme/trainer: 403 Forbidden", "The node may not pull"),
        ("reg/acme/trainer: unexpected status: 401", "The node may not pull"),
        ("reg/acme-403/trainer@sha256:ab401f: not found", "Its image is not in the registry"),
        ("dial tcp: i/o timeout", "The node cannot pull"),
    ],
)
def test_why_an_image_is_not_pulled(said, plain):
    waiting = {"state": {"waiting": {"reason": "ErrImagePull", "message": said}}}
    assert pod_causes.described(pod(containerStatuses=[waiting])).waits_for.startswith(plain)
