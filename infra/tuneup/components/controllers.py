"""The JobSet controller and Kubeflow's training operator, installed on request."""

from collections.abc import Mapping
from pathlib import Path

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import ResourceOptions


class Controllers(pulumi.ComponentResource):
    def __init__(self, name: str, sources: Mapping[str, str], opts: ResourceOptions) -> None:
        """Each source is a file of manifests or a kustomization, by path or URL."""
        super().__init__("tuneup:index:Controllers", name, None, opts)
        child = ResourceOptions(parent=self, depends_on=opts.depends_on, transforms=[_kept])
        self.installed: list[pulumi.Resource] = [
            kubernetes.yaml.v2.ConfigFile(backend, file=source, opts=child)
            if Path(source).suffix in (".yaml", ".yml", ".json")
            else kubernetes.kustomize.v2.Directory(backend, directory=source, opts=child)
            for backend, source in sources.items()
        ]
        self.register_outputs({})


def _kept(resource: pulumi.ResourceTransformArgs) -> pulumi.ResourceTransformResult:
    """Keep the controller on destroy, since its CRDs would take other teams' workloads along."""
    kept = resource.opts.merge(ResourceOptions(retain_on_delete=resource.custom))
    return pulumi.ResourceTransformResult(resource.props, kept)
