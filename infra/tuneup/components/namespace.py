"""The stack's namespace, with its Hugging Face token and its queues."""

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import ResourceOptions

from tuneup.clients.kubernetes import KUEUE
from tuneup.components.kubernetes import KubernetesObject
from tuneup.plan.stack import TOKEN_SECRET_KEY, Plan
from tuneup.plan.workload import STACK_LABEL


class NamespaceComponent(pulumi.ComponentResource):
    def __init__(
        self, name: str, plan: Plan, token: pulumi.Output[str] | None, opts: ResourceOptions
    ) -> None:
        super().__init__("tuneup:index:Namespace", name, None, opts)
        names, settings = plan.names, plan.stack.config.namespace
        labels = {STACK_LABEL: names.stack}
        self.ready: list[pulumi.Resource] = []
        if settings.create:
            security = {
                f"pod-security.kubernetes.io/{mode}": settings.pod_security
                for mode in ["enforce", "warn"]
            }
            metadata = {"name": names.namespace, "labels": labels | security}
            namespace = KubernetesObject(
                name,
                {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata},
                opts=ResourceOptions(parent=self, depends_on=opts.depends_on),
            )
            self.ready.append(namespace)
            # A new namespace has no queue, so there `compute.queue` names a ClusterQueue.
            self.ready += [
                kubernetes.apiextensions.CustomResource(
                    queue,
                    api_version=KUEUE,
                    kind="LocalQueue",
                    metadata={"name": queue, "namespace": names.namespace, "labels": labels},
                    spec={"clusterQueue": queue},
                    opts=ResourceOptions(parent=self, depends_on=[namespace]),
                )
                for queue in plan.queues
            ]
        if token is not None:
            # Pods name the Secret and not its content, so a new token changes no workload.
            secret = kubernetes.core.v1.Secret(
                "hf-token",
                metadata={
                    "name": names.token_secret,
                    "namespace": names.namespace,
                    "labels": labels,
                },
                string_data={TOKEN_SECRET_KEY: token.apply(str.strip)},
                opts=ResourceOptions(parent=self, depends_on=list(self.ready)),
            )
            self.ready.append(secret)
        self.register_outputs({})
