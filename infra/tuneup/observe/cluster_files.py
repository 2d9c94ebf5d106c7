"""The local files that `tuneup:cluster` names."""

import json
from pathlib import Path

from tuneup.backends import BACKENDS
from tuneup.config.stack import Stack
from tuneup_trainer.spec import BadInput, Fault


def check_cluster_files(stack: Stack) -> list[Fault]:
    faults: list[Fault] = []
    for read in [controller_sources, federation_keys]:
        try:
            read(stack)
        except BadInput as error:
            faults += error.faults
    return faults


def controller_sources(stack: Stack) -> dict[str, str]:
    """The manifests of each controller to install. Paths stay relative, as state holds them."""
    releases: dict[str, str] = {name: backend.release for name, backend in BACKENDS.items()}
    asked = stack.config.cluster.install.model_dump() if stack.config.cluster else {}
    sources = {name: releases[name] if at is True else at for name, at in asked.items() if at}
    for name, source in sources.items():
        if not source.startswith("https://") and not (stack.folder / source).exists():
            problem = f"does not exist (looked in {stack.folder})"
            remedy = "use true, an https:// address, or the path of the manifests"
            raise BadInput.of(f"tuneup:cluster.install.{name}", source, problem, remedy)
    return sources


def federation_keys(stack: Stack) -> str | None:
    federation = stack.config.cluster and stack.config.cluster.federation
    if not (federation and federation.jwks):
        return None
    try:  # as bytes, so that the encoding of a file saved by PowerShell is detected
        keys = json.loads((stack.folder / Path(federation.jwks).expanduser()).read_bytes())["keys"]
        if keys and all("kty" in key and "d" not in key for key in keys):
            return json.dumps({"keys": keys}, sort_keys=True)
        problem = "holds no public keys"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    except (ValueError, KeyError, TypeError):
        problem = "is not a JSON key set"
    remedy = "save the output of `kubectl get --raw /openid/v1/jwks` there"
    raise BadInput.of("tuneup:cluster.federation.jwks", federation.jwks, problem, remedy)
