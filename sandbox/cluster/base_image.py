"""A stand-in for the official Python image, made from conda-forge, and the sandbox's builder."""

import os
import shutil
import ssl
import tempfile
from pathlib import Path

import requests

from sandbox.cache import ROOT, cached
from sandbox.cluster import REGISTRY
from sandbox.cluster.services import Services, run
from sandbox.tools import install_conda

PYTHON = ["python=3.12.12", "pip=25.3"]
C_LIBRARY = ["sysroot_linux-64=2.34"]
AUTHORITIES = "etc/ssl/certs/ca-certificates.crt"


def root_filesystem() -> Path:
    # The machine's own authorities, so that a build gets through a company's proxy.
    trusted = ssl.get_default_verify_paths().cafile or requests.certs.where()  # type: ignore[attr-defined]
    authorities = Path(trusted).read_text()

    def make(folder: Path) -> None:
        root = folder / "root"
        install_conda(root / "usr/local", PYTHON, final_prefix=Path("/usr/local"))
        with tempfile.TemporaryDirectory(dir=folder) as sysroot:
            install_conda(Path(sysroot), C_LIBRARY)
            (root / "lib64").mkdir()
            for library in Path(sysroot).glob("x86_64-conda-linux-gnu/sysroot/lib64/*.so.*"):
                shutil.copy(library, root / "lib64")
        (root / AUTHORITIES).parent.mkdir(parents=True)
        (root / AUTHORITIES).write_text(authorities)
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)

    return cached("base-image", [*PYTHON, *C_LIBRARY, authorities], make)


def publish(services: Services, files: Path) -> str:
    """Push the base image unless the registry has it. It is also the pods' pause image."""
    _set_up_builder(services)
    image = f"{REGISTRY}/sandbox/base:{files.name}"
    os.environ["TUNEUP_SANDBOX_BASE"] = image
    tags = requests.get(f"http://{REGISTRY}/v2/sandbox/base/tags/list", timeout=30).json()
    if files.name not in (tags.get("tags") or []):
        container = run("buildah", "from", "scratch")
        run("buildah", "copy", container, files / "root", "/")
        run(
            "buildah",
            "config",
            "--env=PATH=/usr/local/bin",
            f"--env=SSL_CERT_FILE=/{AUTHORITIES}",
            f"--env=PIP_CERT=/{AUTHORITIES}",
            '--cmd=["python", "-c", "import signal; signal.pause()"]',
            container,
        )
        run("buildah", "commit", "--rm", container, image)
        run("buildah", "push", "--tls-verify=false", image)
    return image


def _set_up_builder(services: Services) -> None:
    """Put `shims/buildah` first on PATH, with storage and settings of its own."""
    storage = f"""
        [storage]
        driver = "overlay"
        graphroot = "{services.folder}/buildah"
        runroot = "/run/buildah"
        """
    services.write("policy.json", {"default": [{"type": "insecureAcceptAnything"}]})
    buildah = Path(shutil.which("buildah") or "")
    os.environ.update(
        TUNEUP_SANDBOX_BUILDAH=str(buildah),
        CONTAINERS_HELPER_BINARY_DIR=str(buildah.parent.parent / "lib/podman"),
        CONTAINERS_STORAGE_CONF=str(services.write("storage.conf", storage)),
        CONTAINERS_REGISTRIES_CONF=str(services.write("registries.conf", "")),
        PATH=f"{ROOT}/sandbox/shims:{os.environ['PATH']}",
    )
