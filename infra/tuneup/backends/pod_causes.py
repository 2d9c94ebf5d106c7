"""Why a pod waits or has ended: first in plain words, and then in the cluster's own."""

import re
from collections.abc import Sequence
from datetime import datetime

from tuneup.backends.base import OUT_OF_MEMORY, Manifest, Replica
from tuneup.catalog.labels import ACCELERATOR_LABEL
from tuneup_trainer.spec import EXIT_INTERRUPTED

_CANNOT_PULL = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName"}
_CANNOT_START = {"CreateContainerConfigError", "CreateContainerError", "CrashLoopBackOff"}

# In each table, the first pattern that matches wins.
_FROM_THE_SCHEDULER = {
    "Insufficient nvidia.com/gpu": "No node has enough free GPUs.",
    "Insufficient (cpu|memory)": (
        "No node has room for it. Lower compute.cpu or compute.memory, or set compute.machine."
    ),
    "Insufficient ephemeral-storage": "No node has enough disk. Lower compute.disk.",
    "pod anti-affinity": "Each of its pods needs a node of its own, and there are too few.",
    "node affinity/selector|no nodes available": "The cluster has no node with {wanted}.",
    "untolerated taint": "The nodes are set aside for other work. Add a toleration under `pod`.",
    "": "No node can take it.",
}
_FROM_THE_AUTOSCALER = {
    "quota exceeded": (
        "The project is out of quota, so no node can be added. Wait for other runs to end, "
        "or ask Google for more."
    ),
    "out of resources": (
        "Google has no such machine free in the cluster's zones. Wait, or change compute.gpu."
    ),
    "triggered scale-up": "A node is being added for it.",
    "max node group size reached": "Its node pool is at its largest size, so no node is added.",
}
_ON_PULLING = {
    r"\b40[13]\b(?![-/.]\w)|denied|[Uu]nauthorized|[Ff]orbidden": (
        "The node may not pull its image. Give the nodes' account read access to the registry."
    ),
    "not found|manifest unknown": "Its image is not in the registry. Raise `attempt`.",
    "": "The node cannot pull its image. Check that it can reach the registry.",
}
_ON_CREATING = {
    "exceeded quota|failed quota": (
        "The namespace's quota has no room for its pod. Wait for other runs, or raise the quota."
    ),
    "violates PodSecurity": (
        "The namespace's security level forbids its pod. Change `pod`, or namespace.pod_security."
    ),
    "": "The cluster refuses its pod.",
}


def _plainly(table: dict[str, str], said: str) -> str:
    return next((words for pattern, words in table.items() if re.search(pattern, said)), "")


def with_source(plain: str, said: str) -> str:
    return f"{plain}\nThe cluster says: {said.strip()}" if said.strip() else plain


def refusal(said: str) -> str:
    """Explain why the cluster refused a pod that a controller tried to create."""
    return with_source(_plainly(_ON_CREATING, said), said)


def has_ended(pod: Manifest) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def unplaced(pod: Manifest) -> Manifest | None:
    """The scheduler's verdict, if it found no node."""
    return conditions(pod, "False").get("PodScheduled")


def conditions(holder: Manifest, status: str = "True") -> dict[str, Manifest]:
    """The conditions of a pod or a workload that have this status, by type."""
    listed = holder.get("status", {}).get("conditions") or []
    return {each["type"]: each for each in listed if each["status"] == status}


def described(pod: Manifest, events: Sequence[Manifest] = ()) -> Replica:
    """What a pod that has not ended waits for. `events` are the autoscaler's, oldest first."""
    status = pod["status"]
    since = datetime.fromisoformat(status.get("startTime") or pod["metadata"]["creationTimestamp"])
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    states = [each.get("state", {}) for each in containers]
    for waiting in (state["waiting"] for state in states if "waiting" in state):
        said = waiting.get("message") or waiting.get("reason", "")
        if waiting.get("reason") in _CANNOT_PULL:
            return Replica(since, with_source(_plainly(_ON_PULLING, said), said), is_broken=True)
        if waiting.get("reason") in _CANNOT_START:
            return Replica(since, with_source("Its container cannot start.", said), is_broken=True)
    if verdict := unplaced(pod):
        return Replica(since, _without_a_node(pod, verdict, events))
    if status.get("phase") != "Running":
        placed = pod["spec"].get("nodeName")
        busy = "Its node is fetching the image, or mounting its volumes."
        return Replica(since, busy if placed else "It needs a node.")
    started = (state["running"].get("startedAt") for state in states if "running" in state)
    return Replica(max([since, *map(datetime.fromisoformat, filter(None, started))]))


def _without_a_node(pod: Manifest, verdict: Manifest, events: Sequence[Manifest]) -> str:
    # After a failure, the autoscaler's later events say only that it is backing off.
    for said in (event.get("message", "") for event in reversed(events)):
        if plain := _plainly(_FROM_THE_AUTOSCALER, said):
            return with_source(plain, said)
    said = (verdict.get("message") or verdict.get("reason", "")).partition(" preemption:")[0]
    labels = dict(pod["spec"].get("nodeSelector", {}))
    gpu = [f"the GPU {labels.pop(ACCELERATOR_LABEL)}"] if ACCELERATOR_LABEL in labels else []
    wanted = " and ".join([*gpu, *(f"the label {key}={value}" for key, value in labels.items())])
    plain = _plainly(_FROM_THE_SCHEDULER, said).format(wanted=wanted or "what its pod asks for")
    return with_source(plain, said)


def last_words(pods: Sequence[Manifest], container: str) -> str | None:
    """Why the newest pod that failed by itself did so. Pods that were stopped do not count."""
    for pod in reversed(pods):
        if (status := pod["status"]).get("reason") == "Evicted":
            said = status.get("message", "")
            key = "memory" if "memory" in said else "disk"
            return with_source(f"Its node ran short of {key}. Raise compute.{key}.", said)
        if "DisruptionTarget" in conditions(pod):
            continue
        for each in status.get("containerStatuses", []):
            ended = each["name"] == container and each.get("state", {}).get("terminated")
            if not ended or ended["exitCode"] in (0, EXIT_INTERRUPTED):
                continue
            if ended.get("reason") == "OOMKilled":
                return OUT_OF_MEMORY
            message = str(ended.get("message", "")).strip()
            return message or f"It exited with status {ended['exitCode']}."
    return None


def span(pods: Sequence[Manifest]) -> tuple[datetime | None, datetime | None]:
    """When the first of them got a node, and when the last ended, if all have."""
    starts = [pod["status"]["startTime"] for pod in pods if "startTime" in pod["status"]]
    ends = [
        each["state"]["terminated"].get("finishedAt")
        for pod in pods
        for each in pod["status"].get("containerStatuses", [])
        if "terminated" in each.get("state", {})
    ]
    if not starts:
        return None, None
    last = max(filter(None, [*starts, *ends]))
    ended = datetime.fromisoformat(last) if all(map(has_ended, pods)) else None
    return datetime.fromisoformat(min(starts)), ended
