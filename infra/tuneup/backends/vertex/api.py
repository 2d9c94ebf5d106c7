"""Authenticated calls to one region's API."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import requests

from tuneup.backends.vertex.errors import Passing, Unanswered, VertexError, refusal
from tuneup.clients.google import LOG_IN, Json, google_session
from tuneup.clients.waiting import tries

_LONGEST_CALL_SECONDS = 60
_SHORTEST_CALL_SECONDS = 5


@dataclass(frozen=True)
class VertexAccess:
    """Safe to keep in state: the application default credentials are found at each use."""

    project: str
    region: str
    endpoint: str | None = None

    @property
    def base(self) -> str:
        default = f"https://{self.region}-aiplatform.googleapis.com/v1"
        return (self.endpoint or default).rstrip("/")


class Api:
    def __init__(self, access: VertexAccess, patience: float) -> None:
        self._access = access
        self._patience = patience

    def call(self, method: str, path: str, **options: Any) -> Json:
        """For calls that are safe to repeat."""
        for _ in tries(self._patience):
            try:
                return self.call_once(method, path, **options)
            except Passing as error:
                last = error
        raise last

    def call_once(self, method: str, path: str, **options: Any) -> Json:
        from google.auth.exceptions import GoogleAuthError, TransportError

        access = self._access
        timeout = max(_SHORTEST_CALL_SECONDS, min(self._patience, _LONGEST_CALL_SECONDS))
        try:
            reply = self._session.request(
                method, f"{access.base}/{path}", timeout=timeout, **options
            )
        except GoogleAuthError as error:
            cause = str(error.args[0] if error.args else error).partition(". ")[0]
            if isinstance(error, TransportError) or error.retryable:
                raise Passing(
                    f"Could not get a Google access token ({cause}). Check the network."
                ) from None
            raise VertexError(
                f"There are no usable Google credentials for Vertex AI ({cause}). {LOG_IN}"
            ) from None
        except requests.RequestException as error:
            # requests reports a malformed address as a ValueError, which no retry will cure.
            raise (VertexError if isinstance(error, ValueError) else Unanswered)(
                f"Vertex AI did not answer at {access.base} ({type(error).__name__}). "
                "Check the network, the region and, if it is set, gcp:vertexAiCustomEndpoint."
            ) from None
        try:
            body = reply.json()
        except ValueError:
            body = None
        if not reply.ok:
            described = body.get("error") if isinstance(body, dict) else None
            details = described if isinstance(described, dict) else {}
            raise refusal(reply.status_code, details, access.project, access.region)
        if not isinstance(body, dict):
            raise Unanswered(
                f"The reply from {access.base} is not Vertex AI's. "
                "Check any proxy and, if it is set, gcp:vertexAiCustomEndpoint."
            )
        return body

    @cached_property
    def _session(self) -> requests.Session:
        return google_session()
