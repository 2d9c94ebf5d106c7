"""What a pod mounts: scratch space, its way to log in to Google, and buckets."""

from collections.abc import Iterator
from typing import Any

from tuneup.config.cluster import KeySecret
from tuneup.plan.workload import Workload

FUSE_DRIVER = "gcsfuse.csi.storage.gke.io"
LOGIN_FOLDER = "/var/run/google"
LOGIN_FILE = "credentials.json"
TOKEN_FILE = "token"

Mount = tuple[dict[str, Any], dict[str, Any]]
"""A volume of the pod, and its entry in the container's `volumeMounts`."""


def of(workload: Workload, *, shm_size: str) -> Iterator[Mount]:
    yield _mount("scratch", "/scratch", {"emptyDir": {}})
    yield _mount("tmp", "/tmp", {"emptyDir": {}})
    # It counts against the pod's memory.
    yield _mount("shm", "/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": shm_size}})
    if login := workload.login:
        sources: list[dict[str, Any]]
        if isinstance(login, KeySecret):
            key = {"key": login.key, "path": LOGIN_FILE}
            sources = [{"secret": {"name": login.name, "items": [key]}}]
        else:
            token = {"audience": login.audience, "expirationSeconds": 3600, "path": TOKEN_FILE}
            sources = [{"serviceAccountToken": token}, {"configMap": {"name": login.config_map}}]
        projected = {"projected": {"sources": sources}}
        yield _mount("google-login", LOGIN_FOLDER, projected, readOnly=True)
    for index, (bucket, folder) in enumerate(workload.mounts.items()):
        # Without `implicit-dirs`, a folder that has no object of its own would look empty.
        attributes = {"bucketName": bucket, "mountOptions": "implicit-dirs"}
        source = {"driver": FUSE_DRIVER, "readOnly": True, "volumeAttributes": attributes}
        yield _mount(f"bucket-{index}", folder, {"csi": source}, readOnly=True)


def _mount(name: str, folder: str, source: dict[str, Any], **options: bool) -> Mount:
    return {"name": name, **source}, {"name": name, "mountPath": folder, **options}
