"""Find the login for a registry. It is fetched when needed, and never becomes a resource input."""

import base64
import json
import os
from contextlib import suppress
from pathlib import Path

from tuneup.clients.google import LOG_IN, GoogleClient, GoogleError
from tuneup.clients.programs import ProgramFailed, output_of
from tuneup.image.errors import ImageError

Login = tuple[str, str]

DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")
_DOCKER_HUB_LOGIN = "https://index.docker.io/v1/"  # where `docker login` files it


def is_google(host: str) -> bool:
    return host == "gcr.io" or host.endswith((".pkg.dev", ".gcr.io"))


def docker_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def login_for(host: str) -> Login | None:
    if is_google(host):
        return "oauth2accesstoken", _google_token()
    files = [
        os.environ.get("REGISTRY_AUTH_FILE"),
        Path(os.environ.get("XDG_RUNTIME_DIR", "/run"), "containers/auth.json"),
        Path.home() / ".config/containers/auth.json",
        docker_folder() / "config.json",
    ]
    keys = [*DOCKER_HUB, _DOCKER_HUB_LOGIN] if host in DOCKER_HUB else [host]
    present = [Path(file) for file in files if file and Path(file).is_file()]
    logins = (_saved_login(file, key) for file in present for key in keys)
    return next(filter(None, logins), None)


def _google_token() -> str:
    try:
        return GoogleClient().access_token()
    except GoogleError as error:
        raise ImageError(
            f"There are no Google credentials for the registry ({error})", LOG_IN
        ) from None


def _saved_login(file: Path, host: str) -> Login | None:
    """The login that `docker login` or `podman login` saved for a host."""
    try:
        config = json.loads(file.read_bytes())
        if saved := config.get("auths", {}).get(host, {}).get("auth"):
            user, _, password = base64.b64decode(saved).decode().partition(":")
            return user, password
    except (OSError, ValueError, AttributeError) as error:
        raise ImageError(f"Cannot read {file} ({error})", "Correct it, or log in again.") from None
    if helper := config.get("credHelpers", {}).get(host) or config.get("credsStore"):
        with suppress(ProgramFailed, ValueError, KeyError):  # it has no login for this host
            answer = json.loads(output_of(f"docker-credential-{helper}", "get", given=host))
            return answer["Username"], answer["Secret"]
    return None
