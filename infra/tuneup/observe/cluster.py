"""How to reach a cluster, and what is in it."""

import json
from dataclasses import dataclass
from typing import Any

from tuneup.observe import Unknown
from tuneup.plan.workload import STACK_LABEL

REQUEST_SECONDS = 20


@dataclass(frozen=True)
class ClusterAccess:
    """A whole kubeconfig, or a context in the user's own. Neither holds a token."""

    kubeconfig: str | None = None
    context: str | None = None

    def client(self) -> Any:
        from kubernetes import config

        if self.kubeconfig:
            return config.new_client_from_config_dict(json.loads(self.kubeconfig))
        return config.new_client_from_config(context=self.context, persist_config=False)


def cluster_errors() -> tuple[type[Exception], ...]:
    from kubernetes import client, config
    from urllib3.exceptions import HTTPError

    return (client.ApiException, config.ConfigException, HTTPError, OSError)


def observe_jobs(access: ClusterAccess, namespace: str, stack: str) -> set[str] | Unknown:
    """The names of the stack's Jobs."""
    from kubernetes import client

    try:
        jobs: Any = client.BatchV1Api(access.client()).list_namespaced_job(
            namespace, label_selector=f"{STACK_LABEL}={stack}", _request_timeout=REQUEST_SECONDS
        )
    except cluster_errors() as error:
        return Unknown(f"Cannot list the Jobs in {namespace}: {str(error).splitlines()[0]}")
    return {job.metadata.name for job in jobs.items if not job.metadata.deletion_timestamp}
