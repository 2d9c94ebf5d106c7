"""Build and push the dependency image with Docker, Podman or buildah."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path

from tuneup.clients.programs import ProgramFailed, output_of
from tuneup.image.credentials import docker_folder, is_google, login_for
from tuneup.image.errors import ImageError
from tuneup.image.registry import is_on_this_machine

BUILDERS = ["docker", "podman", "buildah"]
LINES_OF_A_FAILURE = 30
_PULL_AGAIN = {"docker": "--pull", "podman": "--pull=always", "buildah": "--pull=always"}


def build_and_push(
    context: Path, image: str, base: str | None, wanted: str, *, afresh: bool = False
) -> None:
    builder = find_builder(wanted)
    print(f"Building {image} with {builder}. Later changes to the trainer's code need no build.")
    _run([builder, "build", *build_options(builder, image, base, afresh=afresh), str(context)])

    host = image.partition("/")[0]
    insecure = ["--tls-verify=false"] if builder != "docker" and is_on_this_machine(host) else []
    with tempfile.TemporaryDirectory() as folder:
        # For any other registry, the builder has the user's own login.
        login = _lend_login(host, Path(folder)) if is_google(host) else {}
        _run([builder, "push", *insecure, image], login)


def build_options(builder: str, image: str, base: str | None, *, afresh: bool) -> list[str]:
    """`afresh` uses none of the builder's cached layers, and pulls the base image again."""
    options = ["--platform", "linux/amd64", "--tag", image]
    if base:
        options += ["--build-arg", f"BASE={base}"]
    if afresh:
        options += ["--no-cache", _PULL_AGAIN[builder]]
    return options


def find_builder(wanted: str) -> str:
    candidates = BUILDERS if wanted == "auto" else [wanted]
    installed = [name for name in candidates if shutil.which(name)]
    for name in installed:  # Docker's client is often there without its engine
        with suppress(ProgramFailed):
            output_of(name, "info", seconds=60)
            return name
    found = f"`{installed[0]} info` fails" if installed else "none is installed"
    raise ImageError(
        f"The trainer's dependencies need a build with {' or '.join(candidates)}, and {found}",
        "Install or start one, set tuneup:image.builder to cloud_build, or name an image in "
        "tuneup:image.prebuilt.",
    )


def _lend_login(host: str, folder: Path) -> dict[str, str]:
    """Variables that log one push in, and keep its token out of the user's Docker settings."""
    login = base64.b64encode(":".join(login_for(host) or ()).encode()).decode()
    config: dict[str, object] = {"auths": {host: {"auth": login}}}
    own = docker_folder()
    if (own / "contexts").is_dir() and (own / "config.json").is_file():  # which engine to use
        shutil.copytree(own / "contexts", folder / "contexts")
        config["currentContext"] = json.loads((own / "config.json").read_text()).get(
            "currentContext"
        )
    (folder / "config.json").write_text(json.dumps(config))
    return {"DOCKER_CONFIG": str(folder), "REGISTRY_AUTH_FILE": str(folder / "config.json")}


def _run(command: list[str], settings: dict[str, str] | None = None) -> None:
    with subprocess.Popen(
        command,
        env=os.environ | (settings or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        tail = deque(process.stdout or [], maxlen=LINES_OF_A_FAILURE)
    if process.returncode != 0:
        raise ImageError(
            f"`{' '.join(command[:2])}` failed, so no run was started",
            "Its output ends:\n" + "".join(tail),
        )
