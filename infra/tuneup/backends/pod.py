"""The trainer's pod.

A pod template cannot be edited, so any change to what this builds for an existing stack restarts
its unfinished runs. A test holds the result fixed.
"""

from typing import Any

from tuneup.backends.overlay import merge
from tuneup.plan.placement import Placement
from tuneup.plan.workload import SecretValue, Workload

TRAINER = "trainer"
USER_ID = 65532
# GKE mounts the driver here, and a plain Python image does not look there.
DRIVER_LIBRARIES = "/usr/local/nvidia/lib64"

_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_SCRATCH = {"HOME": "/scratch", "TMPDIR": "/tmp", "HF_HOME": "/scratch/huggingface"}


def pod_template(workload: Workload, image: str) -> dict[str, Any]:
    placement = workload.placement
    annotations = {"tuneup/attempt": str(workload.attempt)}
    if not placement.spot:  # or the autoscaler may evict the run to pack its nodes
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
    spec = {
        "restartPolicy": "Never",
        "serviceAccountName": workload.account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # Spot gives a pod 15 seconds, whatever it asks for.
        "terminationGracePeriodSeconds": 15 if placement.spot else 60,
        "nodeSelector": placement.node_labels or None,
        "tolerations": _tolerations(placement) or None,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER_ID,
            "runAsGroup": USER_ID,
            "fsGroup": USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_trainer(workload, image)],
        "volumes": [
            {"name": "scratch", "emptyDir": {}},
            {"name": "tmp", "emptyDir": {}},
            # It counts against the pod's memory.
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": _shm(placement)}},
        ],
    }
    ours = merge({}, {"metadata": {"annotations": annotations}, "spec": spec})
    template: dict[str, Any] = merge(merge(ours, workload.overlay), _labels(workload))
    for kind in ["containers", "initContainers"]:  # so that a plain sidecar is admitted
        for container in template["spec"].get(kind, []):
            container["securityContext"] = merge(_RESTRICTED, container.get("securityContext", {}))
    return template


def _labels(workload: Workload) -> dict[str, Any]:
    return {"metadata": {"labels": workload.labels}}


def _trainer(workload: Workload, image: str) -> dict[str, Any]:
    placement = workload.placement
    environment = {**workload.environment, **_SCRATCH, "TUNEUP_IMAGE": image}
    limits = {"memory": _size(placement.memory_mib)}
    if placement.gpus:
        environment["LD_LIBRARY_PATH"] = DRIVER_LIBRARIES
        limits["nvidia.com/gpu"] = str(placement.gpus)
    # No limit on these two: one would throttle the trainer, the other evict it.
    requests = {"cpu": _cores(placement.millicpu), "ephemeral-storage": _size(placement.disk_mib)}
    return {
        "name": TRAINER,
        "image": image,
        "command": [_literal(word) for word in workload.command],
        "env": [_variable(name, value) for name, value in environment.items()],
        "resources": {"requests": requests | limits, "limits": limits},
        "securityContext": {"readOnlyRootFilesystem": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "scratch", "mountPath": "/scratch"},
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }


def _variable(name: str, value: str | SecretValue) -> dict[str, Any]:
    if isinstance(value, str):
        return {"name": name, "value": _literal(value)}
    reference = {"name": value.secret, "key": value.key, "optional": value.optional}
    return {"name": name, "valueFrom": {"secretKeyRef": reference}}


def _literal(text: str) -> str:
    """Kubernetes would expand `$(HF_TOKEN)` in a user's text."""
    return text.replace("$", "$$")


def _tolerations(placement: Placement) -> list[dict[str, str]]:
    taints = {"nvidia.com/gpu": placement.gpus, "cloud.google.com/gke-spot": placement.spot}
    return [
        {"key": taint, "operator": "Exists", "effect": "NoSchedule"}
        for taint, applies in taints.items()
        if applies
    ]


def _shm(placement: Placement) -> str:
    return _size(max(placement.memory_mib // 4, 1))


def _size(mib: int) -> str:
    for unit, size in [("Ti", 2**20), ("Gi", 2**10)]:
        if mib % size == 0:
            return f"{mib // size}{unit}"
    return f"{mib}Mi"


def _cores(millicpu: int) -> str:
    return str(millicpu // 1000) if millicpu % 1000 == 0 else f"{millicpu}m"
