"""A GKE cluster that the stack creates, Standard or Autopilot."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_gcp as gcp
from pulumi import ResourceOptions

from tuneup.catalog import GPUS
from tuneup.components import google
from tuneup.components.network import POD_RANGE, Network
from tuneup.config.cluster import Cluster
from tuneup.observe.gke import ENFORCING_DATAPATH, kubeconfig
from tuneup.plan.grants import NODE_ROLES
from tuneup.plan.names import account_address, workload_pool
from tuneup.plan.nodes import POOL_TAINT, NodePool, region_of
from tuneup.plan.stack import Plan
from tuneup.plan.workload import GOOGLE_STACK_LABEL

# Roles limit the account. A narrower scope would stop the GPU driver's download.
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class CreatedCluster(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        plan: Plan,
        settings: Cluster,
        *,
        exists: bool,
        after: Sequence[pulumi.Resource],
    ) -> None:
        super().__init__("tuneup:index:Cluster", name)
        self._plan, self._project = plan, str(plan.stack.google.project)
        self.node_account = account_address(plan.names.node_account, self._project)
        self._as_nodes = {"service_account": self.node_account, "oauth_scopes": _SCOPES}
        network = Network(
            plan.names.stack,
            project=self._project,
            region=region_of(plan.stack.cluster_location),
            after=after,
            opts=ResourceOptions(parent=self),
        )
        self.node_identity = self._node_identity(after)
        self._cluster = self._control_plane(settings, network, self.node_identity, exists=exists)
        # Only the client key beside it is a secret.
        authority = pulumi.Output.unsecret(self._cluster.master_auth.cluster_ca_certificate)
        self.kubeconfig = pulumi.Output.all(self._cluster.endpoint, authority).apply(
            lambda found: kubeconfig(str(settings.name), *found)
        )
        self.ready: list[pulumi.Resource] = [self._cluster]
        self.pools: list[pulumi.Resource] = []
        if settings.has_own_pools:
            # GKE taints GPU nodes only if another pool is there first.
            self.ready.append(self._system_pool())
            self.pools = [self._run_pool(pool, most) for pool, most in plan.node_pools.items()]
        self.register_outputs({})

    def _node_identity(self, after: Sequence[pulumi.Resource]) -> list[pulumi.Resource]:
        names = self._plan.names
        account = google.account(
            "nodes",
            self._project,
            names.node_account,
            names.account_title("its nodes"),
            ResourceOptions(parent=self, depends_on=after),
        )
        return [
            gcp.projects.IAMMember(
                role,
                project=self._project,
                role=f"roles/{role}",
                member=f"serviceAccount:{self.node_account}",
                opts=ResourceOptions(parent=self, depends_on=[account]),
            )
            for role in (each.removeprefix("roles/") for each in NODE_ROLES)
        ]

    def _control_plane(
        self, settings: Cluster, network: Network, after: list[pulumi.Resource], *, exists: bool
    ) -> gcp.container.Cluster:
        # Autopilot has all of the rest built in, and refuses to be told so.
        mode: dict[str, Any] = {
            "enable_autopilot": True,
            "cluster_autoscaling": {"auto_provisioning_defaults": self._as_nodes},
        }
        if not settings.autopilot:
            mode = {
                "remove_default_node_pool": True,
                "initial_node_count": 1,
                "node_config": self._as_nodes,
                "datapath_provider": ENFORCING_DATAPATH,
                "workload_identity_config": {"workload_pool": workload_pool(self._project)},
                "addons_config": {"gcs_fuse_csi_driver_config": {"enabled": True}},
                "node_pool_defaults": {"node_config_defaults": {"gcfs_config": {"enabled": True}}},
                # It gives idle nodes back sooner.
                "cluster_autoscaling": {"autoscaling_profile": "OPTIMIZE_UTILIZATION"},
            }
        if settings.authorized_networks:
            blocks = [{"cidr_block": block} for block in settings.authorized_networks]
            mode["master_authorized_networks_config"] = {"cidr_blocks": blocks}
        # The provider reads some pool's settings back into it, then replaces the cluster.
        ignored = ["nodeConfig"]
        if exists:  # Changing the first would replace it. Its owner may turn the second on instead.
            ignored += ["datapathProvider", "networkPolicy"]
        return gcp.container.Cluster(
            "cluster",
            name=settings.name,
            project=self._project,
            location=self._plan.stack.cluster_location,
            network=network.network.id,
            subnetwork=network.subnetwork.id,
            ip_allocation_policy={"cluster_secondary_range_name": POD_RANGE},
            private_cluster_config={"enable_private_nodes": True},
            release_channel={"channel": "REGULAR"},
            deletion_protection=settings.deletion_protection,
            resource_labels={GOOGLE_STACK_LABEL: self._plan.names.stack},
            **mode,
            opts=ResourceOptions(
                parent=self,
                depends_on=[network, *after],
                # Or a destroy would take the pools and the NAT before Google refused it.
                protect=settings.deletion_protection,
                ignore_changes=ignored,
            ),
        )

    def _system_pool(self) -> pulumi.Resource:
        scaling = {"total_min_node_count": 1, "total_max_node_count": 3}
        nodes = {"machine_type": "e2-standard-2", "disk_size_gb": 50}
        return self._pool("system", nodes, autoscaling=scaling, initial_node_count=1)

    def _run_pool(self, pool: NodePool, most_nodes: int) -> pulumi.Resource:
        nodes: dict[str, Any] = {
            "machine_type": pool.machine,
            "disk_size_gb": pool.disk_gib,
            "spot": pool.spot,
            "taints": [{"key": POOL_TAINT, "value": "true", "effect": "NO_SCHEDULE"}],
        }
        if pool.gpu:
            gpu = GPUS[pool.gpu]
            # CUDA 13 needs a recent driver, and the most recent may drop a card that CUDA 13 has.
            driver = {"gpu_driver_version": "LATEST" if gpu.has_cuda_13 else "DEFAULT"}
            accelerator = {"type": gpu.accelerator, "count": pool.gpus}
            nodes["guest_accelerators"] = [accelerator | {"gpu_driver_installation_config": driver}]
        if pool.flex_start:
            nodes["flex_start"] = True
            nodes["reservation_affinity"] = {"consume_reservation_type": "NO_RESERVATION"}
        if reservation := pool.reservation:
            shared = reservation.project != self._project
            path = f"projects/{reservation.project}/reservations/{reservation.name}"
            name = path if shared else reservation.name
            nodes["reservation_affinity"] = {
                "consume_reservation_type": "SPECIFIC_RESERVATION",
                "key": "compute.googleapis.com/reservation-name",
                "values": [name],
            }
        return self._pool(
            pool.name,
            nodes,
            initial_node_count=0,
            node_locations=pool.zones(self._plan.stack) or None,
            autoscaling={
                "total_min_node_count": 0,
                "total_max_node_count": most_nodes,
                "location_policy": "ANY",
            },
            management={"auto_repair": not pool.flex_start, "auto_upgrade": True},
        )

    def _pool(self, name: str, nodes: dict[str, Any], **pool: Any) -> pulumi.Resource:
        every_node: Any = self._as_nodes | {
            "workload_metadata_config": {"mode": "GKE_METADATA"},
            "gcfs_config": {"enabled": True},
        }
        return gcp.container.NodePool(
            name,
            name=name,
            project=self._project,
            location=self._plan.stack.cluster_location,
            cluster=self._cluster.name,
            node_config=every_node | nodes,
            **pool,
            opts=ResourceOptions(
                parent=self,
                depends_on=list(self.ready),
                # GKE changes both, and either would replace the pool under its runs.
                ignore_changes=["initialNodeCount", "nodeConfig.ephemeralStorageLocalSsdConfig"],
            ),
        )
