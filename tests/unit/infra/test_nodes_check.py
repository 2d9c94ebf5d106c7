"""Clusters are written as Pulumi's Google provider sends them, and read through its own types."""

from types import SimpleNamespace

import pytest

from tests.support.capacity import OUTSIDE_GKE, gke_with, pool, provisioning, said, subject_of
from tests.support.stacks import COMMAND, settings
from tuneup.observe import Unknown
from tuneup.observe.nodes import nodes_of
from tuneup.preflight import nodes

FITS = "passed: It fits in the pool gpu."
KEY = "failed: tuneup:runs.reviews."
TEAM_TAINT = [{"key": "team", "value": "vision", "effect": "NO_SCHEDULE"}]
SPOT_TAINT = [{"key": "cloud.google.com/gke-spot", "value": "true", "effect": "NO_SCHEDULE"}]
RESERVED = {"consumeReservationType": "SPECIFIC_RESERVATION"}


def on_gke(config, *pools, **cluster):
    facts = SimpleNamespace(gke=gke_with(*pools, **cluster), contents=object())
    return said(nodes.check(subject_of(config, facts)))


def computing(**compute):
    return settings({"compute": compute})


def overlaid(**spec):
    return settings({"pod": {"spec": spec}})


@pytest.mark.parametrize(
    ("config", "found"),
    [
        (settings(), pool()),
        (computing(spot=True), pool(spot=True, effectiveTaints=SPOT_TAINT)),
        (computing(flex_start=True), pool(flexStart=True)),
        (computing(reservation="r"), pool(reservationAffinities=[RESERVED | {"values": ["r"]}])),
        (
            computing(reservation="projects/shared/zones/us-central1-a/reservations/r"),
            pool(reservationAffinities=[RESERVED | {"values": ["projects/shared/reservations/r"]}]),
        ),
        (computing(machine="g2-standard-4"), pool(machineType="g2-standard-4")),
        (computing(disk="200Gi"), pool(ephemeralStorageLocalSsdConfigs=[{"localSsdCount": 1}])),
        (
            computing(nodes=4),
            pool(scaling=[{"maxNodeCount": 2}], whole={"nodeLocations": ["a", "b"]}),
        ),
        (settings(), pool(scaling=[], whole={"nodeCount": 1})),
        (settings(), pool(effectiveTaints=[{"key": "team", "effect": "PREFER_NO_SCHEDULE"}])),
        (overlaid(tolerations=[{"key": "team", "value": "vision"}]), pool(taints=TEAM_TAINT)),
        (overlaid(nodeSelector={"team": "vision"}), pool(labels={"team": "vision"})),
        (computing(queue="team"), pool(effectiveTaints=TEAM_TAINT)),
    ],
)
def test_a_pool_that_takes_the_run(config, found):
    other = pool("cpu", machineType="e2-standard-4", guestAccelerators=[])
    assert on_gke(config, other, found) == FITS


@pytest.mark.parametrize(
    ("config", "found", "start", "remedy"),
    [
        (computing(gpu="t4"), pool(), 'compute.gpu = "t4"', "gke-accelerator=nvidia-tesla-t4"),
        (computing(gpus=2), pool(), "compute.gpus = 2: is more than the 1", "add a pool"),
        (computing(spot=True), pool(), "compute.spot = true: matches no l4 pool", "gke-spot=true"),
        (computing(flex_start=True), pool(), "compute.flex_start = true", "gke-flex-start=true"),
        (computing(reservation="r"), pool(), 'compute.reservation = "r"', "reservation-name=r"),
        (computing(machine="g2-standard-12"), pool(), "compute.machine", "type=g2-standard-12"),
        (settings(), pool(machineType="g2-standard-4"), "compute.cpu = 5.9", "to g2-standard-4"),
        (computing(memory="40Gi"), pool(), 'compute.memory = "40Gi"', "the 28.3Gi"),
        (computing(disk="60Gi"), pool(), 'compute.disk = "60Gi"', "the 49Gi"),
        (computing(nodes=3), pool(), "compute.nodes = 3", "most nodes of the pool gpu"),
        (settings(), pool(scaling=[]), "compute.nodes = 1", "can hold 0"),
        (settings(), pool(effectiveTaints=TEAM_TAINT), "pod.spec.tolerations", "{key: team,"),
        (settings(), pool(spot=True, effectiveTaints=SPOT_TAINT), "compute.spot = false", "Change"),
        (
            settings(),
            pool(whole={"queuedProvisionings": [{"enabled": True}]}),
            "compute.queue",
            "Kueue",
        ),
        (overlaid(nodeSelector={"team": "a"}), pool(), "pod.spec.nodeSelector.team", "team=a"),
        (
            settings(
                runs={"reviews": COMMAND | {"roles": {"chief": {}, "worker": {"replicas": 2}}}}
            ),
            pool(),
            "roles.chief.replicas",
            "room for 3 such pods",
        ),
    ],
)
def test_a_run_that_would_wait_for_ever_is_refused(config, found, start, remedy):
    other = pool("cpu", machineType="e2-standard-4", guestAccelerators=[])
    message = on_gke(config, other, found)
    assert message.startswith(KEY + start)
    assert remedy in message


def test_pools_add_up_and_pods_share_a_node():
    large = pool("large", {"count": 2}, machineType="g2-standard-24", diskSizeGb=400)
    assert "passed: It fits in the pool gpu or large" in on_gke(computing(nodes=6), pool(), large)
    assert "can hold 6" in on_gke(computing(nodes=7), pool(), large)


@pytest.mark.parametrize(("backend", "verdict"), [("job", "warning"), ("jobset", "failed")])
def test_only_a_jobs_pods_can_take_turns(backend, verdict):
    benchmark = {"prefixes": ["gs://acme-reviews/a"], "compute": {"backend": backend}}
    config = settings(runs={}, benchmarks={"reads": benchmark})
    message = on_gke(config, pool(machineType="n2-standard-32", guestAccelerators=[]))
    assert message.startswith(verdict)
    assert "tuneup:benchmarks.reads.parallelism = 4" in message


@pytest.mark.parametrize(
    ("found", "caution"),
    [
        (
            pool(
                gpu={
                    "gpuDriverInstallationConfigs": [{"gpuDriverVersion": "INSTALLATION_DISABLED"}]
                }
            ),
            "GKE installs no GPU driver",
        ),
        (pool(spot=True), "It may land in the Spot pool gpu"),
    ],
)
def test_a_pool_that_may_disappoint_warns(found, caution):
    assert on_gke(settings(), found).startswith(f"warning: {caution}")


@pytest.mark.parametrize(
    ("config", "limits", "expected"),
    [
        (computing(nodes=2), {"nvidia_l4": 2}, "passed: Auto-provisioning can create"),
        (computing(nodes=3), {"nvidia_l4": 2}, "raise auto-provisioning's nvidia-l4 limit"),
        (settings(), {}, "raise auto-provisioning's nvidia-l4 limit"),
        (settings(), {"nvidia_l4": 2, "memory": 16}, "raise auto-provisioning's memory limit"),
        (computing(disk="60Gi"), {"nvidia_l4": 2}, "warning: Auto-provisioned nodes have 49Gi"),
        (overlaid(nodeSelector={"team": "a"}), {"nvidia_l4": 2}, "not checked"),
    ],
)
def test_auto_provisioning(config, limits, expected):
    assert expected in on_gke(config, autoscalings=provisioning(**limits))


def test_autopilot_creates_all_but_a_v100():
    assert on_gke(settings(), autopilot=True) == "passed: Autopilot creates its nodes."
    assert on_gke(computing(gpu="v100"), autopilot=True).startswith(f"{KEY}compute.gpu")


def test_what_cannot_be_judged_is_not_passed():
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}}
    for message in [
        said(nodes.check(subject_of(settings()))),
        on_gke(overlaid(affinity=affinity), pool()),
        on_gke(overlaid(nodeSelector={"topology.kubernetes.io/zone": "us-central1-a"}), pool()),
        on_gke(overlaid(nodeSelector={"cloud.google.com/compute-class": "gpus"})),
        on_gke(settings(), has_default_class=True),
        on_gke(overlaid(affinity=affinity), autopilot=True),
        on_gke(settings(), pool(machineType="g2-custom-8-32768")),
        outside_gke(Unknown("Forbidden.")),
        outside_gke([]),
    ]:
        assert message.startswith("not checked")
        assert "passed" not in message


def outside_gke(found):
    facts = SimpleNamespace(gke=None, contents=SimpleNamespace(nodes=found))
    return said(nodes.check(subject_of(settings(cluster=OUTSIDE_GKE), facts)))


def node(gpus="1", **spec):
    from kubernetes import client

    allocatable = {"cpu": "7910m", "memory": "30000000Ki"}
    return client.V1Node(
        metadata=client.V1ObjectMeta(name="box"),
        spec=client.V1NodeSpec(**spec),
        status=client.V1NodeStatus(allocatable=allocatable | {"nvidia.com/gpu": gpus}),
    )


def test_outside_gke_a_lack_of_nodes_only_warns():
    def among(*listed):
        return outside_gke(nodes_of(listed))

    assert among(node(), node("0")) == "passed: It fits on 1 of the cluster's 2 nodes."
    taint = {"key": "team", "effect": "NoSchedule"}
    for message in [among(node("0"), node(unschedulable=True)), among(node(taints=[taint]))]:
        assert message.startswith("warning: It will wait unless an autoscaler adds a node.")
