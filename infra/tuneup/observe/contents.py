"""What the stack expects to find in its cluster. None stands for something that is not there."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tuneup.backends.volumes import FUSE_DRIVER
from tuneup.clients.kubernetes import KUEUE, ClusterAccess, ClusterError
from tuneup.observe import Unknown
from tuneup.observe.fields import readable
from tuneup.observe.nodes import NodeGroup, nodes_of
from tuneup.plan.stack import Plan

Labels = dict[str, str] | Unknown | None


@dataclass(frozen=True)
class ClusterContents:
    namespace: Labels
    accounts: dict[str, Labels]
    """The service accounts that are said to exist."""
    secrets: dict[str, list[str] | Unknown | None]
    """The keys of each Secret that the stack names."""
    queues: dict[str, list[str] | None] | Unknown | None
    """The queues that `compute.queue` can name, with the resources that each covers, if known.
    None without Kueue."""
    fuse_driver: Labels
    nodes: list[NodeGroup] | Unknown
    """The nodes, which are read only outside GKE. In GKE the node pools are read instead."""


def observe_contents(plan: Plan, access: ClusterAccess | None) -> ClusterContents:
    """`access` is None for a cluster that has yet to be created."""
    config, namespace = plan.stack.config, plan.names.namespace

    inside = f"/api/v1/namespaces/{namespace}"

    def labels(path: str) -> Labels:
        found = _ask(access, path)
        return found.metadata.labels or {} if _is_there(found) else found

    def keys(secret: str) -> Any:
        found = _ask(access, f"{inside}/secrets/{secret}")
        return sorted(found.data or {}) if _is_there(found) else found

    existing = [run.workload.account for run in plan.in_cluster if not run.settings.accounts.create]
    mounts = any(run.workload.mounts for run in plan.in_cluster)
    return ClusterContents(
        namespace={} if config.namespace.create else labels(inside),
        accounts={name: labels(f"{inside}/serviceaccounts/{name}") for name in existing},
        secrets={secret.name: keys(secret.name) for secret in plan.named_secrets},
        queues=_queues(plan, access) if plan.queues else {},
        fuse_driver=labels(f"/apis/storage.k8s.io/v1/csidrivers/{FUSE_DRIVER}") if mounts else {},
        nodes=_nodes(access) if plan.in_cluster and not plan.stack.on_gke else [],
    )


def _nodes(access: ClusterAccess | None) -> list[NodeGroup] | Unknown:
    found = _ask(access, "/api/v1/nodes")
    return nodes_of(readable(found["items"])) if _is_there(found) else found or []


def _queues(plan: Plan, access: ClusterAccess | None) -> Any:
    api = f"/apis/{KUEUE}"
    shared = _ask(access, f"{api}/clusterqueues")
    covered = {
        queue["metadata"]["name"]: [
            resource
            for group in queue["spec"].get("resourceGroups", [])
            for resource in group["coveredResources"]
        ]
        for queue in (shared["items"] if _is_there(shared) else [])
    }
    if plan.stack.config.namespace.create:
        return covered if _is_there(shared) else shared
    found = _ask(access, f"{api}/namespaces/{plan.names.namespace}/localqueues")
    if not _is_there(found):
        return found
    return {
        x["metadata"]["name"]: covered.get(x["spec"].get("clusterQueue")) for x in found["items"]
    }


def _is_there(found: object) -> bool:
    return found is not None and not isinstance(found, Unknown)


def _ask(access: ClusterAccess | None, path: str) -> Any:
    if access is None:
        return None
    try:
        return readable(access.read(path, HTTPStatus.NOT_FOUND))
    except ClusterError as error:
        return Unknown(str(error))
