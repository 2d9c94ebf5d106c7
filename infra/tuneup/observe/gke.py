"""Look up an existing GKE cluster through Pulumi's Google provider."""

import json
from dataclasses import dataclass
from typing import Any

import pulumi_gcp as gcp

from tuneup.observe.cluster import ClusterAccess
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


def find_cluster(project: str, location: str, name: str) -> GkeCluster:
    try:
        number = gcp.organizations.get_project(project_id=project).number
        cluster = gcp.container.get_cluster(project=project, location=location, name=name)
    except Exception as error:  # Pulumi raises a bare Exception for a failed look-up
        remedy = (
            f"check `gcloud container clusters list --project {project}`, and set "
            "tuneup:cluster.location if the cluster is in a zone or another region"
        )
        problem = f"could not be looked up in {location} ({' '.join(str(error).split())})"
        raise BadInput.of("tuneup:cluster.name", name, problem, remedy) from None

    pools = [config.workload_pool for config in cluster.workload_identity_configs or []]
    if not any(pools):
        remedy = (
            f"run `gcloud container clusters update {name} --location {location} "
            f"--workload-pool={project}.svc.id.goog`"
        )
        raise BadInput.of("tuneup:cluster.name", name, "has no Workload Identity", remedy)
    return GkeCluster(
        identifier=f"projects/{project}/locations/{location}/clusters/{name}",
        project=project,
        project_number=number,
        access=ClusterAccess(kubeconfig=_kubeconfig(name, cluster)),
        workload_pool=pools[0],
        node_accounts=_node_accounts(cluster, f"{number}-compute@developer.gserviceaccount.com"),
    )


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
