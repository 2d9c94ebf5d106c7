"""Read entries from Google's Cloud Logging, which has what Vertex AI jobs and GKE pods print."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from tuneup.backends.base import Line, Log
from tuneup.clients import NoAnswer
from tuneup.clients.google import LOG_IN, google_session
from tuneup.config.stack import Google
from tuneup_trainer.storage import StorageError

_ENDPOINT = "https://logging.googleapis.com/v2/"
_PAGE_SIZE = 1000
_PATIENCE_SECONDS = 90  # A project may read 60 pages a minute.
_LATEST_ARRIVAL = timedelta(minutes=1)  # An allowance: entries do not arrive in order.


class CloudLog(Log):
    def __init__(
        self, google: Google, fields: Mapping[str, str], source_label: str, since: datetime
    ) -> None:
        """The entries that have these `fields`. `source_label` tells the replicas apart."""
        self._project, self._since, self._source_label = google.project, since, source_label
        self._address = f"{(google.logging_endpoint or _ENDPOINT).rstrip('/')}/entries:list"
        self._terms = [f"{field}={json.dumps(value)}" for field, value in fields.items()]
        self._seen: set[tuple[str, str]] = set()

    def fresh(self) -> list[Line]:
        entries = {(each["timestamp"], each["insertId"]): each for each in self._entries()}
        lines = [self._line(each) for key, each in entries.items() if key not in self._seen]
        self._seen = set(entries)
        self._since = max([self._since, *(line.time - _LATEST_ARRIVAL for line in lines)])
        return lines

    def _line(self, entry: dict[str, Any]) -> Line:
        source = entry.get("resource", {}).get("labels", {}).get(self._source_label, "")
        payload = entry.get("jsonPayload", {})
        # Vertex AI wraps a plain line like this. Any other JSON is the program's own.
        if "message" in payload and set(payload) <= {"message", "levelname", "attrs"}:
            text = str(payload["message"])
        else:
            text = entry.get("textPayload", json.dumps(payload) if payload else "")
        return Line(datetime.fromisoformat(entry["timestamp"]), source, text.rstrip("\n"))

    def _entries(self) -> Iterator[dict[str, Any]]:
        request: dict[str, Any] = {
            "resourceNames": [f"projects/{self._project}"],
            "filter": " AND ".join([*self._terms, f'timestamp>="{self._since.isoformat()}"']),
            "orderBy": "timestamp asc",
            "pageSize": _PAGE_SIZE,
        }
        while True:
            page = self._page(request)
            yield from page.get("entries", [])
            if not page.get("nextPageToken"):  # A page can be empty while the search goes on.
                return
            request["pageToken"] = page["nextPageToken"]

    def _page(self, request: dict[str, Any]) -> dict[str, Any]:
        from google.api_core.exceptions import from_http_status
        from google.auth.exceptions import GoogleAuthError

        from tuneup_trainer.storage.google_api import patiently

        remedy = f"Check that you have roles/logging.viewer on the project {self._project}"

        def attempt(timeout: float) -> dict[str, Any]:
            try:
                reply = self._session.post(self._address, json=request, timeout=timeout)
            except GoogleAuthError:
                raise NoAnswer(
                    f"There are no usable Google credentials for Cloud Logging. {LOG_IN}"
                ) from None
            if reply.status_code in (401, 403):
                raise NoAnswer(f"Cloud Logging answered {reply.status_code}. {remedy}.")
            if not reply.ok:
                raise from_http_status(reply.status_code, "")
            return dict(reply.json())

        try:
            return patiently(attempt, _PATIENCE_SECONDS, "read from Cloud Logging", remedy)
        except StorageError as error:
            raise NoAnswer(str(error)) from None

    @cached_property
    def _session(self) -> Any:
        return google_session("logging.read")
