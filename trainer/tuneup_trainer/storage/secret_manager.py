"""Read a token from Google's Secret Manager. No message here holds any of it."""

import base64
import os
import re

from google.api_core.exceptions import from_http_status
from google.auth.transport.requests import AuthorizedSession

from tuneup_trainer.spec import BadInput
from tuneup_trainer.storage.google_api import find_credentials, patiently

_ENDPOINT = "https://secretmanager.googleapis.com"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_VERSION = re.compile(r"projects/[\w.:-]+/secrets/[\w-]+/versions/[\w-]+", re.ASCII)
_ROLE = "roles/secretmanager.secretAccessor"


def read_secret(key: str, version: str, patience: float) -> str:
    if not _VERSION.fullmatch(version):  # Not quoted, as it may be the token itself.
        remedy = "write it as projects/PROJECT/secrets/SECRET/versions/latest"
        raise BadInput.of(key, None, "does not name a version of a secret", remedy)
    endpoint = (os.environ.get("TUNEUP_SECRET_MANAGER_ENDPOINT") or _ENDPOINT).rstrip("/")

    def attempt(timeout: float) -> str:
        with AuthorizedSession(find_credentials(_SCOPES, timeout)) as session:
            reply = session.get(f"{endpoint}/v1/{version}:access", timeout=timeout)
        if reply.status_code in (400, 404):
            problem = "does not exist, or is disabled or destroyed"
            raise BadInput.of(key, version, problem, "check the name, or add a version")
        if not reply.ok:
            raise from_http_status(reply.status_code, "")
        return str(reply.json().get("payload", {}).get("data", ""))

    remedy = f"Check that this identity has {_ROLE} on that secret"
    token = base64.b64decode(patiently(attempt, patience, f"read {version}", remedy)).strip()
    # An HTTP client that refuses a header quotes it in its error.
    if not re.fullmatch(rb"[!-~]+", token):
        raise BadInput.of(key, version, "does not hold a token", "store the token alone")
    return token.decode()
