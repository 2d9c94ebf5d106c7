"""How to reach a cluster, and what is in it."""

import json
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tuneup.observe import Unknown
from tuneup.plan.workload import POD_FINGERPRINT, RUN_LABEL, STACK_LABEL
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


@dataclass(frozen=True)
class LiveJob:
    run: str
    pod_fingerprint: str
    active: bool


def observe_jobs(access: ClusterAccess, namespace: str, stack: str) -> dict[str, LiveJob] | Unknown:
    """The stack's Jobs, by name."""
    selector = f"{STACK_LABEL}={stack}"
    jobs = _ask(access, "BatchV1Api", "list_namespaced_job", namespace, label_selector=selector)
    if isinstance(jobs, Unknown):
        return jobs
    return {
        job.metadata.name: LiveJob(
            run=job.metadata.labels.get(RUN_LABEL, ""),
            pod_fingerprint=(job.metadata.annotations or {}).get(POD_FINGERPRINT, ""),
            active=bool(job.status.active),
        )
        for job in (jobs.items if jobs else [])
        if not job.metadata.deletion_timestamp
    }


def observe_namespace_labels(access: ClusterAccess, name: str) -> dict[str, str] | Unknown | None:
    found = _ask(access, "CoreV1Api", "read_namespace", name)
    return found if found is None or isinstance(found, Unknown) else found.metadata.labels or {}


def observe_secret_keys(
    access: ClusterAccess, namespace: str, name: str
) -> list[str] | Unknown | None:
    found = _ask(access, "CoreV1Api", "read_namespaced_secret", name, namespace)
    return found if found is None or isinstance(found, Unknown) else sorted(found.data or {})


def _ask(access: ClusterAccess, api: str, call: str, *arguments: str, **options: str) -> Any:
    """The answer, None if there is no such object, or Unknown."""
    from kubernetes import client

    try:
        method = getattr(getattr(client, api)(access.client()), call)
        return method(*arguments, **options, _request_timeout=REQUEST_SECONDS)
    except cluster_errors() as error:
        if getattr(error, "status", None) == HTTPStatus.NOT_FOUND:
            return None
        reason = getattr(error, "reason", None) or error
        return Unknown(f"The cluster did not answer: {str(reason).splitlines()[0]}")
