"""The local stack, made ready for the sandbox, whose pods can reach no hub and no base image."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import requests
import yaml

from sandbox.cache import ROOT, cached, say
from sandbox.cluster import STORAGE
from sandbox.cluster.outside import obstacle, run_in_sandbox
from sandbox.tools import SetupError
from tuneup_trainer.storage import open_store

STACK = "local"
RELEASE = "support"
STAGED_MODELS = "gs://models"
_MODEL_FILES = (".json", ".safetensors", ".txt", ".jinja", ".model")


def local_settings(data: Path | None = None, *, serve: bool = False) -> dict[str, Any]:
    settings: dict[str, Any] = yaml.safe_load((ROOT / f"stacks/Pulumi.{STACK}.yaml").read_text())
    if data:
        _run_in(settings)["data"]["train"] = str(data)
        del _run_in(settings)["train"]["max_length"]  # which suits only the example's short rows
    if serve:  # A release needs held-out rows that stay the same.
        _run_in(settings)["data"]["eval"] = str(data or "examples/golden.jsonl")
        release = {"from": "triage", "serve": {"gpu": "none", "memory": "3Gi", "disk": "1Gi"}}
        settings["config"]["tuneup:releases"] = {RELEASE: release}
    return settings


def _run_in(settings: dict[str, Any]) -> dict[str, Any]:
    run: dict[str, Any] = next(iter(settings["config"]["tuneup:runs"].values()))
    return run


def fetch_model(name: str = "") -> Path:
    name = name or _run_in(local_settings())["model"]

    def download(folder: Path) -> None:
        from huggingface_hub import hf_hub_download, list_repo_files

        try:
            # snapshot_download lists by commit, which some mirrors of the hub do not answer.
            for file in list_repo_files(name):
                if "/" not in file and file.endswith(_MODEL_FILES):
                    hf_hub_download(name, file, local_dir=folder)
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            raise SetupError(f"could not download {name}: {error}") from None

    return cached("model", [name], download)


def stage(folder: Path, address: str) -> str:
    """Copy a folder's files to a bucket of the emulator."""
    bucket = address.removeprefix("gs://").partition("/")[0]
    requests.post(f"{STORAGE}/storage/v1/b", json={"name": bucket}, timeout=30)
    store = open_store(address, emulator=STORAGE)
    for path in folder.glob("[!.]*"):
        store.upload(path, path.name)
    return address


def make_project(model: Path, settings: dict[str, Any]) -> Path:
    """Copy the project, because Pulumi writes to stack files and its state is throwaway."""
    project = Path(os.environ["TUNEUP_SANDBOX"], "project")
    shutil.copytree(ROOT / "stacks", project / "stacks")
    for name in ["Pulumi.yaml", "__main__.py", "requirements.txt", "examples", ".venv"]:
        (project / name).symlink_to(ROOT / name)
    run = _run_in(settings)
    run["model"] = stage(model, f"{STAGED_MODELS}/{run['model']}")
    if policy := os.environ.get("OMP_WAIT_POLICY"):  # the pod shares this machine's cores
        variables = [{"name": "OMP_WAIT_POLICY", "value": policy}]
        run["pod"] = {"spec": {"containers": [{"name": "trainer", "env": variables}]}}
    settings["config"]["tuneup:image"] = {
        "base": os.environ["TUNEUP_SANDBOX_BASE"],
        "builder": "buildah",
    }
    (project / f"stacks/Pulumi.{STACK}.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    pulumi(project, "stack", "init", STACK)
    return project


def pulumi(project: Path, *arguments: str) -> int:
    return subprocess.call(["pulumi", *arguments], cwd=project)


def open_shell(command: list[str], controllers: list[str]) -> int:
    """`./dev sandbox`: run a command, or open a shell in a copy of the project."""
    if reason := obstacle(node=True):
        say(f"No cluster: {reason}.")
        return 1
    if not command:
        command = [sys.executable, "-m", "sandbox.local_stack", str(fetch_model())]
    return run_in_sandbox(command, node=True, controllers=controllers)


if __name__ == "__main__":
    os.chdir(make_project(Path(sys.argv[1]), local_settings()))
    say("Try `pulumi up`, then `kubectl get pods -A`. Leaving this shell ends the sandbox.")
    shell = os.environ.get("SHELL", "sh")
    os.execvp(shell, [shell])
