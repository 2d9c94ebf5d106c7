"""A network for a created cluster. Its nodes have no public address, and go out through NAT."""

from typing import Any

import pulumi_gcp as gcp
from pulumi import ResourceOptions

from tuneup.components.base import Component, Resources
from tuneup.plan.nodes import region_of
from tuneup.plan.stack import Plan

POD_RANGE = "pods"


class Network(Component):
    def __init__(self, plan: Plan, after: Resources, opts: ResourceOptions) -> None:
        super().__init__("tuneup:index:Network", "network", opts)
        stack = plan.stack
        name = plan.names.stack
        ours: Any = {"name": name, "project": stack.google.project, "opts": self.child(*after)}
        regional = ours | {"region": region_of(stack.cluster_location)}
        self.network = gcp.compute.Network("network", auto_create_subnetworks=False, **ours)
        self.subnetwork = gcp.compute.Subnetwork(
            "nodes",
            network=self.network.id,
            ip_cidr_range="10.0.0.0/20",
            secondary_ip_ranges=[{"range_name": POD_RANGE, "ip_cidr_range": "10.4.0.0/14"}],
            private_ip_google_access=True,  # so that no byte of a bucket pays for NAT
            **regional,
        )
        gcp.compute.RouterNat(
            "nat",
            router=gcp.compute.Router("nat", network=self.network.id, **regional).name,
            nat_ip_allocate_option="AUTO_ONLY",
            source_subnetwork_ip_ranges_to_nat="ALL_SUBNETWORKS_ALL_IP_RANGES",
            # The default 64 ports a node are too few for parallel downloads from the model hub.
            enable_dynamic_port_allocation=True,
            enable_endpoint_independent_mapping=False,
            **regional,
        )
        self.register_outputs({})
