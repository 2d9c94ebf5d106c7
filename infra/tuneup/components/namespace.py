"""What the stack puts into its cluster: a namespace with a token and queues, and controllers."""

from pathlib import Path
from typing import Any

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import ResourceOptions

from tuneup.clients.kubernetes import KUEUE
from tuneup.components.base import Component, KubernetesObject, Resources
from tuneup.plan.stack import TOKEN_SECRET_KEY, Plan
from tuneup.plan.workload import STACK_LABEL


def metadata_of(name: str, plan: Plan) -> Any:
    """The metadata of an object in the stack's namespace."""
    labels = {STACK_LABEL: plan.names.stack}
    return {"name": name, "namespace": plan.names.namespace, "labels": labels}


def declare_namespace(
    plan: Plan, token: pulumi.Output[str] | None, after: Resources, opts: ResourceOptions
) -> Resources:
    names, settings = plan.names, plan.stack.config.namespace
    ready: Resources = []
    with Component("tuneup:index:Namespace", "namespace", opts) as group:
        if settings.create:
            labels = {STACK_LABEL: names.stack}
            for mode in ["enforce", "warn"]:
                labels[f"pod-security.kubernetes.io/{mode}"] = settings.pod_security
            metadata = {"name": names.namespace, "labels": labels}
            manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
            namespace = KubernetesObject("namespace", manifest, group.child(*after))
            ready = [namespace, *(_queue(x, plan, group.child(namespace)) for x in plan.queues)]
        if token is not None:
            # Pods name the Secret and not its content, so a new token changes no workload.
            secret = kubernetes.core.v1.Secret(
                "hf-token",
                metadata=metadata_of(names.token_secret, plan),
                string_data={TOKEN_SECRET_KEY: token.apply(str.strip)},
                opts=group.child(*ready),
            )
            ready.append(secret)
    return ready


def _queue(name: str, plan: Plan, opts: ResourceOptions) -> pulumi.Resource:
    """A new namespace has no queue, so there `compute.queue` names a ClusterQueue."""
    metadata = metadata_of(name, plan)
    spec = {"clusterQueue": name}
    return kubernetes.apiextensions.CustomResource(name, KUEUE, "LocalQueue", spec, metadata, opts)


def install_controllers(
    sources: dict[str, str], after: Resources, opts: ResourceOptions
) -> Resources:
    """Each source is a file of manifests or a kustomization, by path or URL."""
    with Component("tuneup:index:Controllers", "controllers", opts) as group:
        child = group.child(*after, transforms=[_kept])
        return [
            kubernetes.yaml.v2.ConfigFile(backend, file=source, opts=child)
            if Path(source).suffix in (".yaml", ".yml", ".json")
            else kubernetes.kustomize.v2.Directory(backend, directory=source, opts=child)
            for backend, source in sources.items()
        ]


def _kept(resource: pulumi.ResourceTransformArgs) -> pulumi.ResourceTransformResult:
    """Keep the controller on destroy, since its CRDs would take other teams' workloads along."""
    kept = resource.opts.merge(ResourceOptions(retain_on_delete=resource.custom))
    return pulumi.ResourceTransformResult(resource.props, kept)
