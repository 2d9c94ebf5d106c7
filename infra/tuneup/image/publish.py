"""Publish the trainer's image, or find the digest of a prebuilt one."""

import json
import threading
from collections.abc import Sequence
from typing import Any

from tuneup.catalog.container import DRIVER_LIBRARIES, USER_ID
from tuneup.image import packages, source
from tuneup.image.builders import build_and_push
from tuneup.image.cloud_build import CloudBuild
from tuneup.image.errors import ImageError, RegistryError
from tuneup.image.registry import DOCKER_MANIFEST, OCI_MANIFEST, Manifest, Repository, split_name

_PACKAGES = "your packages"
_LAYER_TYPES = {
    OCI_MANIFEST: "application/vnd.oci.image.layer.v1.tar+gzip",
    DOCKER_MANIFEST: "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
# So that the image also runs under manifests that are not ours.
_ENVIRONMENT = {
    "PYTHONPATH": f"/{source.CODE_FOLDER}",
    "PYTHONUNBUFFERED": "1",
    "LD_LIBRARY_PATH": DRIVER_LIBRARIES,
    "HOME": "/tmp",
    "USER": "trainer",
}
# Pulumi publishes a stack's variants at once, and they share layers. A registry that keeps files on
# a disk refuses an image as incomplete while another upload rewrites one of its layers.
_ONE_AT_A_TIME = threading.Lock()


def publish(
    name: str,
    variant: str,
    base: str | None,
    builder: str | CloudBuild,
    code: source.Layer,
    rebuild: str | None = None,
    own_packages: Sequence[str] = (),
    index_url: str | None = None,
) -> str:
    """Returns the image by digest. A builder runs only if the registry lacks the dependencies."""
    repository = Repository(name)
    tag = source.dependency_tag(variant, base, rebuild)
    dependencies = repository.manifest(tag)
    if dependencies is None:
        with source.context_for(variant, index_url) as context:
            image, afresh = f"{name}:{tag}", rebuild is not None
            if isinstance(builder, CloudBuild):
                builder.build_and_push(context, image, base, afresh=afresh)
            else:
                build_and_push(context, image, base, builder, afresh=afresh)
        dependencies = repository.manifest(tag)
    if dependencies is None:
        raise ImageError(f"{name}:{tag} was pushed but is not there", "Run `pulumi up` again.")
    layers = {_PACKAGES: packages.layer(own_packages, index_url)} if own_packages else {}
    layers["the trainer's code"] = code
    with _ONE_AT_A_TIME:
        return f"{name}@{_append(repository, dependencies, layers, variant)}"


def resolve(image: str) -> str:
    name, reference = split_name(image)
    repository = Repository(name)
    by_digest = reference.startswith("sha256:")
    try:
        manifest = repository.manifest(reference)
    except RegistryError:
        if by_digest:  # the nodes may reach a registry that this machine cannot
            return f"{name}@{reference}"
        raise
    if manifest is None:
        raise ImageError(f"{name} has no image {reference}", "Push it, or correct the name.")
    repository.configuration(manifest)  # refuses another platform
    return f"{name}@{reference if by_digest else manifest.digest}"


def _append(
    repository: Repository, under: Manifest, layers: dict[str, source.Layer], variant: str
) -> str:
    """Add layers inside the registry. The layers under them are never downloaded."""
    configuration = repository.configuration(under)
    configuration["rootfs"]["diff_ids"] += [each.diff_id for each in layers.values()]
    if "history" in configuration:
        configuration["history"] += [{"created_by": f"tuneup: {what}"} for what in layers]
    process = configuration.setdefault("config", {})
    inherited = dict(entry.split("=", 1) for entry in process.get("Env") or [])
    environment = inherited | _ENVIRONMENT | {"TUNEUP_IMAGE_VARIANT": variant}
    if _PACKAGES in layers:
        environment["PYTHONPATH"] += f":/{packages.FOLDER}"
    process["Env"] = [f"{key}={value}" for key, value in environment.items()]
    process |= {
        "Entrypoint": ["python", "-m", "tuneup_trainer"],
        "Cmd": None,
        "User": f"{USER_ID}:{USER_ID}",
        "WorkingDir": "/tmp",
    }

    media_type = under.content.get("mediaType", OCI_MANIFEST)
    layer_type = {"mediaType": _LAYER_TYPES[media_type]}
    added = [layer_type | repository.put_blob(each.compressed) for each in layers.values()]
    config_type = {"mediaType": under.content["config"]["mediaType"]}
    manifest = _canonical(
        {
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": config_type | repository.put_blob(_canonical(configuration)),
            "layers": [*under.content["layers"], *added],
        }
    )
    digest = source.digest_of(manifest)
    # A tag that never moves keeps every image that a run may be pinned to from clean-up rules.
    repository.put_manifest(
        f"{variant}-{digest.removeprefix('sha256:')[:16]}", manifest, media_type
    )
    return digest


def _canonical(document: Any) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
