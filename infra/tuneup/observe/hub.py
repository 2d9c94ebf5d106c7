"""A quick look at a repository on the Hugging Face hub, with the token that a run would have.

A preview tries each request once, and gives it 3 s to connect. HfApi's listing of a tree takes no
timeout, it reads no ranges, and importing it would add a fifth of a second to every preview.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import quote

import requests

from tuneup.config.load import SET_TOKEN
from tuneup.plan.stack import Plan, RunPlan
from tuneup_trainer.spec import BadInput
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.store import Entry

_TIMEOUTS = (3, 10)  # To connect, and between bytes.
_CHUNK = 1 << 16


class LocalToken(str):
    """This machine's token, which need not be the stack's."""


def local_token() -> LocalToken | None:
    """This machine's token: HF_TOKEN, or else the saved login."""
    from huggingface_hub import get_token

    token = get_token()
    return LocalToken(token) if token else None


@dataclass(frozen=True)
class HubAccess:
    """Where a run gets its token for the hub, and the token that a preview can try for it."""

    source: Literal["none", "stack", "elsewhere"]
    token: str | None = field(repr=False)
    local: bool
    offline: bool

    @classmethod
    def of(cls, plan: Plan, run: RunPlan, token: str | None, *, offline: bool) -> "HubAccess":
        config, local = plan.stack.config, isinstance(token, LocalToken)
        token = (token or "").strip() or None
        pod = run.settings.pod
        if config.hf_secret or any(word in repr(pod) for word in ("HF_TOKEN", "envFrom")):
            return cls("elsewhere", token, local, offline)
        if config.hf_token:
            return cls("stack", token, local, offline)
        # The run has no token, which trying this machine's login would hide.
        return cls("none", None, False, offline)

    @property
    def name(self) -> str:
        return "this machine's login (or HF_TOKEN)" if self.local else "tuneup:hf_token"

    @property
    def untried(self) -> str | None:
        """Why the run's own token could not be tried."""
        if self.source == "elsewhere":
            return "the run's token is in a Secret, which a preview does not read"
        if self.source == "stack" and (self.local or not self.token):
            return "the stack's token is encrypted, so only `pulumi preview` can try it"
        return None


def _entry(file: dict[str, Any]) -> Entry:
    """A file from either of the hub's two listings, which name its fields differently."""
    large = file.get("lfs") or {}
    sha256 = large.get("sha256") or large.get("oid") or ""
    version = file.get("blobId") or file.get("oid") or ""
    # It writes stars in place of a checksum that the reader may not see.
    return Entry(int(file["size"]), version, sha256="" if "*" in sha256 else sha256)


class HubRepo:
    """Raises BadInput where a run would be refused, and StorageError where that is not known."""

    def __init__(
        self, kind: Literal["model", "dataset"], name: str, revision: str | None, access: HubAccess
    ) -> None:
        if access.offline:
            raise StorageError("Offline.")
        if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
            raise StorageError("HF_HUB_OFFLINE is set.")
        endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self.page = f"{endpoint}/{'datasets/' if kind == 'dataset' else ''}{quote(name)}"
        self._access, self._session = access, requests.Session()
        api, at = f"{endpoint}/api/{kind}s/{quote(name)}", quote(revision or "main", safe="")
        try:
            info = self._json(f"{api}{f'/revision/{at}' if revision else ''}?blobs=true")
            self.commit = str(info["sha"])
            self.name = str(info.get("id") or name)
            files = {x["rfilename"]: x for x in info["siblings"]}
            if any(x.get("size") is None for x in files.values()):  # Some mirrors leave sizes out.
                tree = self._json(f"{api}/tree/{at}?recursive=true")
                files = {x["path"]: x for x in tree if x["type"] == "file"}
            self._entries = {path: _entry(file) for path, file in files.items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StorageError("The hub's reply was not understood.") from None
        self.restricted = bool(info.get("gated") or info.get("private"))

    @property
    def untried(self) -> str | None:
        """Why it is not known that the run can open this, though it opened here."""
        reason = self._access.untried
        return reason and f"It needs a token, and {reason}." if self.restricted else None

    def entries(self, prefix: str = "") -> dict[str, Entry]:
        return {name: entry for name, entry in self._entries.items() if name.startswith(prefix)}

    def part(self, name: str, start: int, size: int) -> bytes:
        address = f"{self.page}/resolve/{self.commit}/{quote(name)}"
        with self._get(address, Range=f"bytes={start}-{start + size - 1}") as reply:
            if start and reply.status_code != HTTPStatus.PARTIAL_CONTENT:
                raise StorageError("The hub does not serve parts of a file.")
            content = bytearray()
            for chunk in reply.iter_content(_CHUNK):
                content += chunk
                if len(content) > size:  # The range was ignored.
                    break
        if len(content) < size:
            raise StorageError(f"The hub sent only a part of {name}.")
        return bytes(content[:size])

    def _json(self, address: str) -> Any:
        with self._get(address) as reply:
            if "next" in reply.links:
                raise StorageError(f"{self.page} holds too many files to list here.")
            return json.loads(reply.content)

    @contextmanager
    def _get(self, address: str, **headers: str) -> Iterator[requests.Response]:
        token = self._access.token
        if token and not (token.isascii() and token.isprintable()):
            raise self._bad_token()

        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if token:  # As `auth`, or a .netrc entry would take its place.
                request.headers["Authorization"] = f"Bearer {token}"
            return request

        headers["Accept-Encoding"] = "identity"
        try:
            with self._session.get(
                address, headers=headers, auth=sign, timeout=_TIMEOUTS, stream=True
            ) as reply:
                if not reply.ok:
                    raise self._explained(reply)
                yield reply
        except requests.RequestException as error:  # Its text can hold a signed address.
            raise StorageError(f"The hub cannot be reached ({type(error).__name__}).") from None

    def _explained(self, reply: requests.Response) -> Exception:
        code, status = reply.headers.get("X-Error-Code"), reply.status_code
        said = reply.headers.get("X-Error-Message", "")
        if code == "RevisionNotFound":
            remedy = f"use a branch, tag or commit that {self.page} lists"
            return BadInput.of("revision", None, "names a revision that does not exist", remedy)
        if code == "GatedRepo":
            remedy = f"accept its licence at {self.page}, and {SET_TOKEN} with a token of that "
            return self._closed("is gated", remedy + "account that may read gated repositories")
        if self._access.token and said.startswith("Invalid credentials"):
            return self._bad_token()
        # To a stranger, the hub answers 401 for what is private and for what is not there.
        if code == "RepoNotFound" or status == HTTPStatus.UNAUTHORIZED:
            remedy = f"check the name; for a private one, {SET_TOKEN}"
            return self._closed("is not on the hub, or is private", remedy)
        return StorageError(f"The hub answered {status}.")

    def _closed(self, problem: str, remedy: str) -> Exception:
        access = self._access
        if access.source == "none":
            return BadInput.of("", None, f"{problem}, and the stack has no token", remedy)
        if access.source == "stack" and access.token:
            return BadInput.of("", None, f"{problem}, and {access.name} does not open it", remedy)
        return StorageError(f"{self.page} {problem}, and {access.untried}.")

    def _bad_token(self) -> Exception:
        problem = f"cannot be read, as {self._access.name} is not a valid token"
        if self._access.local or self._access.source == "elsewhere":
            return StorageError(f"{self.page} {problem}.")
        return BadInput.of("", None, problem, f"{SET_TOKEN} with a new one")
