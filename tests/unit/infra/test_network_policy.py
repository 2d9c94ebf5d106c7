"""Which runs get a NetworkPolicy, and what preview says of a cluster that enforces none."""

from dataclasses import replace

import pytest
import yaml

from tests.support.capacity import OUTSIDE_GKE, said, subject_of
from tests.support.stacks import COMMAND, RUN, settings
from tuneup.backends import BACKENDS
from tuneup.observe import gke
from tuneup.observe.contents import ClusterContents
from tuneup.observe.deployment import Surroundings
from tuneup.observe.fields import readable
from tuneup.observe.workloads import Workloads
from tuneup.preflight import cluster
from tuneup.views import plan as views

READERS = {"prefixes": ["gs://acme-rows"]}
TWO_NODES = {"compute": {"nodes": 2}}


def rendered(plan, run):
    section = "benchmarks" if "prefixes" in run else "runs"
    config = settings(**{"runs": {}, section: {"a": run}}, namespace={"name": "shared"})
    return list(yaml.safe_load_all(views.manifests(plan(config))))


def pod_labels(value):
    if isinstance(value, dict) and "containers" in value.get("spec", {}):
        return [value["metadata"]["labels"]]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [labels for each in inner for labels in pod_labels(each)]


@pytest.mark.parametrize(
    "run",
    [
        RUN | TWO_NODES,
        RUN | TWO_NODES | {"pod": {"metadata": {"labels": {"tuneup/run": None}}}},
        RUN | {"compute": {"gpus": 2}},
        RUN | {"compute": {"backend": "tfjob", "nodes": 2}},
        COMMAND | {"compute": {"backend": "jobset"}},
        COMMAND | {"compute": {"backend": "job", "nodes": 2}},
        COMMAND | {"command": ["sh", "-c", "torchrun --nproc-per-node=4 train.py"]},
        COMMAND | {"roles": {"chief": {}, "ps": {}, "evaluator": {}}},
        READERS | {"compute": {"backend": "jobset"}},
    ],
)
def test_only_a_runs_own_pods_may_reach_its_ranks(plan, run):
    policy, workload = rendered(plan, run)
    own = {"matchLabels": {"tuneup/stack": "tuneup-dev", "tuneup/run": "a"}}
    assert (policy["kind"], policy["metadata"]["namespace"]) == ("NetworkPolicy", "shared")
    assert policy["spec"] == {
        "podSelector": own,
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": own}]}],
    }
    assert {own["matchLabels"].items() <= each.items() for each in pod_labels(workload)} == {True}


@pytest.mark.parametrize(
    "run", [RUN, COMMAND, READERS, RUN | {"compute": {"backend": "vertex", "nodes": 2}}]
)
def test_other_runs_get_none(plan, run):
    assert len(rendered(plan, run)) == 1


@pytest.fixture
def told(monkeypatch):
    """What the check says, given what a stand-in for the Google provider knows of the cluster."""

    def check(config, **fields):
        subject = subject_of(config)
        stack, usual = subject.plan.stack, {"workloadIdentityConfigs": [{"workloadPool": "pool"}]}
        found = readable(usual | {"masterAuths": [{}]} | fields)
        monkeypatch.setattr(gke, "ask", lambda *_, **__: found)
        known = gke.find_cluster(stack, stack.config.cluster) if fields else None
        contents = ClusterContents({}, {}, {"key": ["key.json"]}, {}, {}, [])
        workloads = Workloads({name: [] for name in BACKENDS})
        facts = Surroundings(True, None, known, contents, workloads, {}, {}, {})
        return said(cluster.check(replace(subject, surroundings=facts)))

    return check


@pytest.mark.parametrize(
    ("fields", "enforces"),
    [
        ({"datapathProvider": "LEGACY_DATAPATH", "networkPolicies": [{"enabled": False}]}, False),
        ({"datapathProvider": ""}, False),
        ({"datapathProvider": "ADVANCED_DATAPATH"}, True),
        ({"networkPolicies": [{"enabled": True}]}, True),
        ({"enableAutopilot": True}, True),
    ],
)
def test_preview_says_if_the_cluster_enforces_none(told, fields, enforces):
    warning = "warning: The cluster enforces no NetworkPolicy"
    assert (warning in told(settings(TWO_NODES), **fields)) != enforces
    assert "NetworkPolicy" not in told(settings(), **fields)


def test_preview_says_where_a_policy_may_have_no_effect(told):
    outside = settings(TWO_NODES, cluster=OUTSIDE_GKE | {"key_secret": {"name": "key"}})
    assert "not checked: Whether its network plugin enforces" in told(outside)
    assert "hostNetwork" in told(settings(TWO_NODES | {"pod": {"spec": {"hostNetwork": True}}}))
    assert "NetworkPolicy" not in told(settings(TWO_NODES, cluster={"name": "a", "create": True}))
