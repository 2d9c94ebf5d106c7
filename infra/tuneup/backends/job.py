"""A run as a Kubernetes Job."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tuneup.backends.pod import TRAINER, pod_template
from tuneup.observe.cluster import REQUEST_SECONDS
from tuneup.plan.workload import Workload
from tuneup_trainer.spec import EXIT_BAD_INPUT, EXIT_FINAL, EXIT_INTERRUPTED


def manifest(workload: Workload, image: str) -> dict[str, Any]:
    # There is no ttlSecondsAfterFinished: a refresh would take the removed Job for a lost one.
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": workload.name,
            "namespace": workload.namespace,
            "labels": workload.labels,
        },
        "spec": {
            "backoffLimit": workload.placement.retries,
            "activeDeadlineSeconds": workload.placement.deadline_seconds,
            "podFailurePolicy": {
                "rules": [  # the first that matches wins
                    {
                        "action": "Ignore",
                        "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
                    },
                    _on_exit("FailJob", EXIT_BAD_INPUT, EXIT_FINAL),
                    _on_exit("Ignore", EXIT_INTERRUPTED),
                ]
            },
            "template": pod_template(workload, image),
        },
    }


def _on_exit(action: str, *codes: int) -> dict[str, Any]:
    match = {"containerName": TRAINER, "operator": "In", "values": sorted(codes)}
    return {"action": action, "onExitCodes": match}


def stop(api: Any, namespace: str, name: str, uid: str) -> bool:
    """Ask for the Job to go, unless a later one has its name. True once it and its pods have."""
    from kubernetes import client

    options = {"propagationPolicy": "Foreground", "preconditions": {"uid": uid}}
    try:
        client.BatchV1Api(api).delete_namespaced_job(
            name,
            namespace,
            body=client.V1DeleteOptions.from_dict(options),
            _request_timeout=REQUEST_SECONDS,
        )
    except client.ApiException as error:
        if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            return True
        raise
    return False


@dataclass(frozen=True)
class Outcome:
    failure: str | None
    """None if the Job succeeded."""


def outcome(api: Any, namespace: str, name: str) -> Outcome | None:
    """How the Job ended, or None while it has not."""
    from kubernetes import client

    jobs: Any = client.BatchV1Api(api).list_namespaced_job(
        namespace, field_selector=f"metadata.name={name}", _request_timeout=REQUEST_SECONDS
    )
    if not jobs.items:
        return Outcome("Its Job is gone. Run `pulumi up --refresh` to continue it.")
    job = jobs.items[0]
    conditions = {c.type: c for c in job.status.conditions or [] if c.status == "True"}
    if "Complete" in conditions:
        return Outcome(None)
    if "Failed" not in conditions:
        return None
    if conditions["Failed"].reason == "DeadlineExceeded":
        return Outcome("It passed its deadline. Raise compute.deadline.")
    pods = client.CoreV1Api(api).list_namespaced_pod(
        namespace,
        label_selector=f"batch.kubernetes.io/controller-uid={job.metadata.uid}",
        _request_timeout=REQUEST_SECONDS,
    )
    return Outcome(_last_words(pods.items) or conditions["Failed"].message)


def _last_words(pods: list[Any]) -> str | None:
    for pod in sorted(pods, key=lambda pod: pod.metadata.creation_timestamp, reverse=True):
        for container in pod.status.container_statuses or []:
            if container.name == TRAINER and (ended := container.state.terminated):
                if ended.reason == "OOMKilled":
                    return "It ran out of memory. Raise compute.memory."
                return str(ended.message or f"It exited with status {ended.exit_code}.").strip()
    return None
