"""The trainer's dependencies, built and unpacked once, and shared by every node.

Unpacking writes over 2 GB, which would take each node minutes when several start together.
"""

import os
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import grpc  # type: ignore[import-untyped]
from google.protobuf.wrappers_pb2 import BytesValue, StringValue  # type: ignore[import-untyped]

from sandbox.cluster import REGISTRY
from sandbox.cluster.services import ServiceError
from tuneup.image import source
from tuneup.image.errors import ImageError
from tuneup.image.publish import publish


def build(base: str) -> str:
    """Publish the image as `pulumi up` does, and return its name."""
    try:
        with redirect_stdout(sys.stderr):
            return publish(
                f"{REGISTRY}/tuneup/trainer", "cpu", base, "buildah", source.code_layer()
            )
    except ImageError as error:
        raise ServiceError(str(error)) from None


def pull(socket: str, image: str) -> None:
    """Ask containerd for an image as the kubelet does, and wait until it is unpacked."""
    # The request is a name in the first field of a first field, so these two types can encode it.
    request = BytesValue(value=StringValue(value=image).SerializeToString())
    with grpc.insecure_channel(f"unix://{socket}") as channel:
        call = channel.unary_unary("/runtime.v1.ImageService/PullImage")
        call(request.SerializeToString(), wait_for_ready=True)


def share(unpacked: Path, own: Path) -> None:
    """Copy containerd's folder. Only its databases change, so the rest is linked."""

    def copy(file: str, to: str) -> None:
        (shutil.copy if file.endswith(".db") else os.link)(file, to)

    shutil.copytree(unpacked, own, copy_function=copy, ignore=shutil.ignore_patterns("fs"))
    for layer in unpacked.glob("*/snapshots/*/fs"):
        (own / layer.relative_to(unpacked)).symlink_to(layer)
