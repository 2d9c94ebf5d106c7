"""Keep other pods from a run's ranks, which ask for no login and unpickle what they are sent."""

from tuneup.backends.base import Manifest, uses_torchrun
from tuneup.plan.names import Names
from tuneup.plan.workload import RUN_LABEL, STACK_LABEL, Workload


def has_ranks(workload: Workload) -> bool:
    """Whether its processes may listen for each other. In one pod they do so on its address too."""
    if not workload.in_cluster:
        return False
    if any(role.placement.gpus > 1 for role in workload.roles):
        return True
    several, have_addresses = workload.replicas > 1, workload.backend != "job"
    if workload.is_users_command:
        return several or have_addresses or any(map(uses_torchrun, workload.roles))
    return several and have_addresses


def network_policy(workload: Workload, names: Names) -> Manifest | None:
    """It admits the run's own pods on any port, since gloo and NCCL choose theirs at random."""
    if not has_ranks(workload):
        return None
    # Without the id, so that it also covers the pods of an earlier recipe while they stop.
    labels = {key: workload.labels[key] for key in (STACK_LABEL, RUN_LABEL)}
    name = names.in_namespace(f"{labels[RUN_LABEL]}-ranks")
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "namespace": workload.namespace, "labels": labels},
        "spec": {
            "podSelector": {"matchLabels": labels},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {"matchLabels": labels}}]}],
        },
    }
