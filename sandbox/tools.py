"""The programs that the sandbox runs, pinned, and installed on first use."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from sandbox.cache import CACHE, ROOT, cached

CONDA_FORGE = {
    "pulumi": ["pulumi-core=3.125.0", "pulumi-sdk-python=3.125.0"],
    "go": ["go-nocgo=1.26.3"],
    "kubernetes": [
        "kubernetes-server=1.34.3",
        "kubernetes-client=1.34.3",
        "etcd=3.4.16",
        "util-linux=2.42.2",
    ],
    "node": ["runc=1.4.1", "cni-plugins=1.3.0", "coredns=1.8.4", "buildah=1.43.0"],
    "opentofu": ["opentofu=1.11.5", "terraform-provider-google=7.33.0"],
}

# Each is a Go module of its own under sandbox/go, with the packages to build from it.
GO_PROGRAMS = {
    "fake-gcs-server": "tool",
    "pulumi-resource-kubernetes": ".",
    "registry": ".",
    "containerd": "tool",
    "pulumi-current": "tool",
}

# Google's libraries would otherwise probe the metadata server, and the others phone home.
NO_CLOUD = {
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "PULUMI_SKIP_UPDATE_CHECK": "true",
    "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def install_conda(prefix: Path, specs: Sequence[str]) -> None:
    python = Path(os.environ["TUNEUP_DEV_INSTALLERS"]) / "python"
    subprocess.run([python, "-m", "sandbox.setup", prefix, *specs], cwd=ROOT, check=True)


def conda_tools(name: str) -> Path:
    specs = CONDA_FORGE[name]
    return cached(name, specs, lambda prefix: install_conda(prefix, specs))


def go_program(name: str) -> Path:
    module = ROOT / "sandbox/go" / name

    def build(folder: Path) -> None:
        go = conda_tools("go") / "bin/go"
        settings = {
            "CGO_ENABLED": "0",
            "GOBIN": str(folder / "bin"),
            "GOCACHE": str(CACHE / "downloads/go-build"),
            "GOMODCACHE": str(CACHE / "downloads/go"),
            "GOFLAGS": "-modcacherw -buildvcs=false -trimpath",
            "GOTOOLCHAIN": "local",
        }
        inherited = {key: value for key, value in os.environ.items() if key != "GOROOT"}
        # Inlining and debug data take a large share of the build, and nothing here needs them.
        flags = ["-gcflags=all=-l -dwarf=false", "-ldflags=-s -w"]
        command = [str(go), "install", *flags, GO_PROGRAMS[name]]
        built = subprocess.run(
            command, cwd=module, env=inherited | settings, capture_output=True, text=True
        )
        if built.returncode != 0:
            raise RuntimeError(f"could not build {name}:\n{built.stderr[-2000:]}")

    sources = sorted(path for path in module.rglob("*") if path.is_file())
    return cached(name, [path.read_text() for path in sources], build)


def use(*names: str) -> None:
    """Install the named tools if need be, and put them first on PATH."""
    for name in names:
        folder = go_program(name) if name in GO_PROGRAMS else conda_tools(name)
        os.environ["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
