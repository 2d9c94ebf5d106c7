"""Calls to Google's JSON APIs with the application default credentials, outside Pulumi."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from typing import Any

import requests

Json = dict[str, Any]

LOG_IN = "Run `gcloud auth application-default login`."
_TIMEOUT_SECONDS = 30


class GoogleError(Exception):
    """Its text is the cause alone. `status` is None when nothing answered."""

    def __init__(self, status: int | None, cause: object) -> None:
        super().__init__(" ".join(str(cause).split()).rstrip("."))
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500

    @property
    def api_is_off(self) -> bool:
        return self.status == HTTPStatus.FORBIDDEN and "has not been used in project" in str(self)


class GoogleClient:
    def access_token(self) -> str:
        from google.auth.transport.requests import Request

        with _login_errors():
            self._session.credentials.refresh(Request())
        return str(self._session.credentials.token)

    def call(self, method: str, url: str, **options: Any) -> Json:
        try:
            with _login_errors():
                reply = self._session.request(method, url, timeout=_TIMEOUT_SECONDS, **options)
        except requests.RequestException as error:
            raise GoogleError(None, f"{url} did not answer: {type(error).__name__}") from None
        try:
            body: Json = reply.json()
            cause = None if reply.ok else body["error"]["message"]
        except (ValueError, KeyError, TypeError):  # as from a proxy
            cause = f"{url} gave a reply that is not Google's"
        if cause is not None:
            raise GoogleError(reply.status_code, cause)
        return body

    @cached_property
    def _session(self) -> Any:
        return google_session()


def google_session(scope: str = "cloud-platform") -> requests.Session:
    import google.auth
    from google.auth.transport.requests import AuthorizedSession

    return AuthorizedSession(google.auth.default([f"https://www.googleapis.com/auth/{scope}"])[0])


@contextmanager
def _login_errors() -> Iterator[None]:
    from google.auth.exceptions import GoogleAuthError, TransportError

    try:
        yield
    except GoogleAuthError as error:
        passing = isinstance(error, TransportError) or error.retryable
        cause = str(error.args[0] if error.args else error).partition(". ")[0]
        raise GoogleError(None if passing else HTTPStatus.UNAUTHORIZED, cause) from None
