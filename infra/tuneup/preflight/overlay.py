"""Does a `pod` overlay give a pod that Kubernetes will run?"""

import re
from collections.abc import Iterator
from typing import Any

from tuneup.backends.pod import TRAINER, pod_template
from tuneup.config.stack import Stack
from tuneup.plan.stack import RunPlan
from tuneup.preflight import schema
from tuneup_trainer.spec import Fault

_ALLOWED_VOLUMES = {
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
}
_FORBIDDEN = [
    *((name, True) for name in ["hostNetwork", "hostPID", "hostIPC", "privileged"]),
    ("allowPrivilegeEscalation", True),
    ("runAsNonRoot", False),
    ("runAsUser", 0),
]


def faults(run: RunPlan, stack: Stack) -> Iterator[Fault]:
    overlay, key = run.workload.overlay, f"{run.key}.pod"
    if not overlay:
        return
    if misfits := list(schema.misfits(overlay, "V1PodTemplateSpec", key)):
        yield from misfits
        return
    spec = overlay.get("spec", {})
    if spec is None or spec.get("containers", []) is None:
        empty = f"{key}.spec" if spec is None else f"{key}.spec.containers"
        yield Fault(empty, None, "is empty, which would leave no trainer", "remove it")
        return
    if spec.get("restartPolicy", "Never") != "Never":
        problem = "cannot be used with the Job's failure policy"
        remedy = "remove it, and set compute.retries"
        yield Fault(f"{key}.spec.restartPolicy", spec["restartPolicy"], problem, remedy)
    for kind in ["containers", "initContainers"]:
        for index, container in enumerate(spec.get(kind) or []):
            image_key = f"{key}.spec.{kind}[{index}].image"
            is_ours = (kind, container["name"]) == ("containers", TRAINER)
            if is_ours and "image" in container:
                remedy = "name it in tuneup:image.prebuilt, or in a command's image"
                yield Fault(image_key, container["image"], "would not be pinned", remedy)
            elif not is_ours and not container.get("image"):
                remedy = f"add it, or name the container {TRAINER} to change tuneup's own"
                yield Fault(image_key, None, "is missing", remedy)
    for role in run.workload.roles:
        merged = pod_template(run.workload, role, {role.image: ""}, {})["spec"]
        for container in [*merged["containers"], *merged.get("initContainers", [])]:
            yield from _container_faults(container, merged, f"{key}.spec")
    namespace = stack.config.namespace
    if namespace.create and namespace.pod_security == "restricted":
        remedy = "remove it, or lower tuneup:namespace.pod_security"
        for place, value in _unrestricted(spec, f"{key}.spec"):
            yield Fault(place, value, "is forbidden at the restricted Pod Security level", remedy)


def _container_faults(container: dict[str, Any], spec: dict[str, Any], key: str) -> Iterator[Fault]:
    from kubernetes.utils import parse_quantity

    key = f"{key}.containers[{container['name']}]"
    volumes = [volume["name"] for volume in spec.get("volumes", [])]
    for mount in container.get("volumeMounts") or []:
        if (volume := mount.get("name")) not in volumes:
            yield Fault(f"{key}.volumeMounts", volume, "is not a volume", "add it to spec.volumes")
    resources = container.get("resources") or {}
    for name, limit in (resources.get("limits") or {}).items():
        request = (resources.get("requests") or {}).get(name) or 0
        if limit is not None and parse_quantity(request) > parse_quantity(limit):
            problem = f"is under the request of {request}"
            remedy = "lower the request too, or use the keys under compute"
            yield Fault(f"{key}.resources.limits.{name}", limit, problem, remedy)


def _unrestricted(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """What a restricted namespace would refuse, so that the Job is accepted but gets no pod."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unrestricted(item, f"{key}[{index}]")
    elif isinstance(value, dict):
        for name, inner in value.items():
            if _is_forbidden(key, name, inner):
                yield f"{key}.{name}", inner
            yield from _unrestricted(inner, f"{key}.{name}")


def warnings(run: RunPlan) -> Iterator[str]:
    for container in (run.workload.overlay.get("spec") or {}).get("containers") or []:
        if container["name"] != TRAINER:
            yield (
                f"{run.name} holds its node until the container {container['name']} exits. "
                "Put a sidecar under initContainers, with restartPolicy: Always."
            )


def _is_forbidden(parent: str, name: str, value: Any) -> bool:
    if re.search(r"\.volumes\[\d+\]$", parent):
        return name != "name" and name not in _ALLOWED_VOLUMES and value is not None
    if parent.endswith(".capabilities") and name == "add":
        return any(added != "NET_BIND_SERVICE" for added in value or [])
    if name == "securityContext" and parent.endswith(".spec"):
        return value is None
    return (name, value) in _FORBIDDEN or (name == "hostPort" and bool(value))
