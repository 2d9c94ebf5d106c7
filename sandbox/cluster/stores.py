"""The image registry and the stand-in for Cloud Storage."""

import os
from pathlib import Path

import requests

from sandbox.cluster import REGISTRY, STORAGE
from sandbox.cluster.services import Services


def start(services: Services, images: Path) -> None:
    os.environ["OTEL_TRACES_EXPORTER"] = "none"
    settings = {
        "version": "0.1",
        "storage": {
            "filesystem": {"rootdirectory": str(images)},
            "delete": {"enabled": True},
        },
        "http": {"addr": REGISTRY},
    }
    services.start("registry", services.write("registry.json", settings))
    port = STORAGE.rpartition(":")[2]
    services.start("fake-gcs-server", "-scheme=http", "-backend=memory", f"-port={port}")
    services.wait_for("registry", lambda: requests.get(f"http://{REGISTRY}/v2/", timeout=5).ok)
    services.wait_for(
        "fake-gcs-server", lambda: requests.get(f"{STORAGE}/storage/v1/b", timeout=5).ok
    )
