"""Look up an existing GKE cluster through Pulumi's Google provider."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pulumi_gcp as gcp

from tuneup.observe.cluster import ClusterAccess
from tuneup.plan.workload import GOOGLE_STACK_LABEL
from tuneup_trainer.spec import BadInput

_AUTH_PLUGIN = {
    "apiVersion": "client.authentication.k8s.io/v1beta1",
    "command": "gke-gcloud-auth-plugin",
    "installHint": "Run: gcloud components install gke-gcloud-auth-plugin",
    "provideClusterInfo": True,
}


@dataclass(frozen=True)
class GkeCluster:
    identifier: str
    project: str
    project_number: str
    access: ClusterAccess
    workload_pool: str
    node_accounts: list[str]
    cautions: list[str]
    """What would go wrong on some of its GPU nodes."""


@contextmanager
def _looking_up(key: str, value: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pulumi raises a bare Exception for a failed look-up
        problem = f"could not be looked up ({' '.join(str(error).split())})"
        raise BadInput.of(key, value, problem, remedy) from None


def find_repository_owner(project: str, location: str, name: str) -> str | None:
    """The stack that made an existing repository, if one did."""
    with _looking_up("tuneup:registry.name", name, "check it and tuneup:registry.location"):
        found = gcp.artifactregistry.get_repository(location.lower(), project, name)
    return (found.effective_labels or {}).get(GOOGLE_STACK_LABEL)


def find_cluster(project: str, location: str, name: str) -> GkeCluster:
    remedy = "check it, and run `gcloud services enable cloudresourcemanager.googleapis.com`"
    with _looking_up("gcp:project", project, remedy):
        number = gcp.organizations.get_project(project_id=project).number
    remedy = f"check it, and set tuneup:cluster.location if it is not in {location}"
    with _looking_up("tuneup:cluster.name", name, remedy):
        cluster = gcp.container.get_cluster(project=project, location=location, name=name)

    pools = [config.workload_pool for config in cluster.workload_identity_configs or []]
    if not any(pools):
        remedy = (
            f"run `gcloud container clusters update {name} --location {location} "
            f"--workload-pool={project}.svc.id.goog`, then update its node pools with "
            "--workload-metadata=GKE_METADATA"
        )
        raise BadInput.of("tuneup:cluster.name", name, "has no Workload Identity", remedy)
    return GkeCluster(
        identifier=f"projects/{project}/locations/{location}/clusters/{name}",
        project=project,
        project_number=number,
        access=ClusterAccess(kubeconfig=_kubeconfig(name, cluster)),
        workload_pool=pools[0],
        node_accounts=_node_accounts(cluster, f"{number}-compute@developer.gserviceaccount.com"),
        cautions=list(_cautions(cluster)),
    )


def _cautions(cluster: Any) -> Iterator[str]:
    old_driver = "default GPU driver, which may be older than the 580 that the image needs"
    if cluster.enable_autopilot:
        selector = "cloud.google.com/gke-gpu-driver-version: latest"
        yield f"Autopilot installs its {old_driver}, unless a run's pod selects `{selector}`."
    for pool in [] if cluster.enable_autopilot else cluster.node_pools or []:
        for config in pool.node_configs or []:
            gpus = config.guest_accelerators or []
            if gpus and any(
                m.mode != "GKE_METADATA" for m in config.workload_metadata_configs or []
            ):
                yield (
                    f"Pods in the node pool {pool.name} act as their node, without their own "
                    "grants. Update the pool with --workload-metadata=GKE_METADATA."
                )
            drivers = [d for gpu in gpus for d in gpu.gpu_driver_installation_configs or []]
            if any(driver.gpu_driver_version == "DEFAULT" for driver in drivers):
                yield f"The node pool {pool.name} has the {old_driver}."


def _kubeconfig(name: str, cluster: Any) -> str:
    """With the auth plugin, because a token in state would have expired by the next refresh."""
    server = {
        "server": f"https://{cluster.endpoint}",
        "certificate-authority-data": cluster.master_auths[0].cluster_ca_certificate,
    }
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": server}],
            "users": [{"name": name, "user": {"exec": _AUTH_PLUGIN}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
    )


def _node_accounts(cluster: Any, default: str) -> list[str]:
    """Nodes pull images as their own account, including nodes that GKE has yet to create."""
    configs = [config for pool in cluster.node_pools or [] for config in pool.node_configs or []]
    for autoscaling in cluster.cluster_autoscalings or []:
        if autoscaling.enabled or cluster.enable_autopilot:
            configs += autoscaling.auto_provisioning_defaults or []
    accounts = {config.service_account or "default" for config in configs} or {"default"}
    return sorted({default if account == "default" else account for account in accounts})
