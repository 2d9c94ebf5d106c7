"""How to reach a cluster, and what is in it."""

import json
from dataclasses import dataclass
from typing import Any

from tuneup.observe import Unknown
from tuneup.plan.workload import POD_FINGERPRINT, STACK_LABEL
from tuneup_trainer.spec import BadInput

REQUEST_SECONDS = 20


@dataclass(frozen=True)
class ClusterAccess:
    """A whole kubeconfig, or a context in the user's own. Neither holds a token."""

    kubeconfig: str | None = None
    context: str | None = None

    @classmethod
    def by_context(cls, context: str) -> "ClusterAccess":
        from kubernetes import config

        try:
            known = [each["name"] for each in config.list_kube_config_contexts()[0]]
        except config.ConfigException:  # such as a kubeconfig with no current context
            return cls(context=context)
        if context not in known:
            problem = "is not in your kubeconfig"
            raise BadInput.of("tuneup:cluster.context", context, problem, f"use {', '.join(known)}")
        return cls(context=context)

    def client(self) -> Any:
        from kubernetes import config

        if self.kubeconfig:
            return config.new_client_from_config_dict(json.loads(self.kubeconfig))
        return config.new_client_from_config(context=self.context, persist_config=False)


def cluster_errors() -> tuple[type[Exception], ...]:
    from kubernetes import client, config
    from urllib3.exceptions import HTTPError

    return (client.ApiException, config.ConfigException, HTTPError, OSError)


def observe_jobs(access: ClusterAccess, namespace: str, stack: str) -> dict[str, str] | Unknown:
    """The stack's Jobs by name, each with the fingerprint of the pod that it was declared with."""
    from kubernetes import client

    try:
        jobs: Any = client.BatchV1Api(access.client()).list_namespaced_job(
            namespace, label_selector=f"{STACK_LABEL}={stack}", _request_timeout=REQUEST_SECONDS
        )
    except cluster_errors() as error:
        return Unknown(f"Cannot list the Jobs in {namespace}: {str(error).splitlines()[0]}")
    live = [job.metadata for job in jobs.items if not job.metadata.deletion_timestamp]
    return {job.name: (job.annotations or {}).get(POD_FINGERPRINT, "") for job in live}
