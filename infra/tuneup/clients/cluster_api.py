"""Calls to a cluster, which answer with plain JSON."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from tuneup.clients import NoAnswer
from tuneup.clients.kubernetes import REQUEST_SECONDS, ClusterAccess, cluster_errors, describe

Manifest = dict[str, Any]
Site = Mapping[str, Any]


def connection(site: Site) -> Any:
    return ClusterAccess(site.get("kubeconfig"), site.get("context")).client()


@contextmanager
def asking(*expected: HTTPStatus) -> Iterator[None]:
    """An expected refusal ends the block quietly."""
    try:
        yield
    except cluster_errors() as error:
        if getattr(error, "status", None) not in expected:
            raise NoAnswer(describe(error)) from None


def pods(site: Site, label_selector: str) -> list[Manifest]:
    """Oldest first."""
    with asking():
        found = json.loads(_call(site, "list_namespaced_pod", label_selector=label_selector))
    return sorted(found["items"], key=lambda pod: pod["metadata"]["creationTimestamp"])


def events(site: Site, field_selector: str) -> list[Manifest]:
    """Oldest first. They only add detail, so without the right to read them there are none."""
    with asking(HTTPStatus.FORBIDDEN):
        found = json.loads(_call(site, "list_namespaced_event", field_selector=field_selector))
        return sorted(found["items"], key=last_seen)
    return []


def last_seen(event: Manifest) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


def queue_entries(site: Site, uid: str) -> list[Manifest]:
    """Kueue's Workloads for an object. Like events, they only add detail."""
    from kubernetes import client

    with asking(HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
        found: Any = client.CustomObjectsApi(connection(site)).list_namespaced_custom_object(
            *("kueue.x-k8s.io", "v1beta2", site["namespace"], "workloads"),
            label_selector=f"kueue.x-k8s.io/job-uid={uid}",
            _request_timeout=REQUEST_SECONDS,
        )
        return list(found["items"])
    return []


def container_log(site: Site, pod: str, container: str, seconds: int | None) -> str:
    """Of the last so many seconds, each line after its time. Empty before the container starts."""
    with asking(HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
        options = {"container": container, "since_seconds": seconds, "timestamps": True}
        return _call(site, "read_namespaced_pod_log", name=pod, **options).decode(errors="replace")
    return ""


def _call(site: Site, method: str, **options: Any) -> bytes:
    from kubernetes import client

    call = getattr(client.CoreV1Api(connection(site)), method)
    reply = call(
        namespace=site["namespace"],
        _preload_content=False,
        _request_timeout=REQUEST_SECONDS,
        **options,
    )
    if reply.status >= HTTPStatus.BAD_REQUEST:
        raise client.ApiException(reply.status, reply.reason)
    return bytes(reply.data)
