"""The few calls of the OCI distribution API that publishing needs."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from tuneup.image.credentials import DOCKER_HUB, is_google, login_for
from tuneup.image.errors import ImageError, RegistryError
from tuneup.image.source import digest_of

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_INDEXES = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
]
_ACCEPT = {"Accept": ", ".join([OCI_MANIFEST, DOCKER_MANIFEST, *_INDEXES])}
_DOCKER_HUB_API = "registry-1.docker.io"  # the name in its images leads to a web site
_TIMEOUT_SECONDS = 60
_RETRY = Retry(
    total=4,
    backoff_factor=0.3,
    status_forcelist=[429, 500, 502, 503, 504],
    allowed_methods=None,
    raise_on_status=False,
)


def is_on_this_machine(host: str) -> bool:
    """Whether a registry is local. As with Docker, only those may go without TLS."""
    return host.partition(":")[0] in ("localhost", "127.0.0.1")


def split_name(image: str) -> tuple[str, str]:
    """An image's repository, and its digest if it has one, or else its tag."""
    name, _, digest = image.partition("@")
    repository, tag = re.findall(r"^(.+?)(?::([\w.-]+))?$", name)[0]
    return repository, digest or tag or "latest"


@dataclass(frozen=True)
class Manifest:
    digest: str
    content: dict[str, Any]


class Repository:
    def __init__(self, name: str) -> None:
        self.name = name
        self.host, _, path = name.partition("/")
        api = self.host
        if self.host in DOCKER_HUB:
            api, path = _DOCKER_HUB_API, path if "/" in path else f"library/{path}"
        self._url = f"{'http' if is_on_this_machine(api) else 'https'}://{api}/v2/{path}/"
        self._session = requests.Session()
        for scheme in ["http://", "https://"]:
            self._session.mount(scheme, HTTPAdapter(max_retries=_RETRY))

    def manifest(self, reference: str) -> Manifest | None:
        """The linux/amd64 image behind a tag or digest, or None if there is no such tag."""
        reply = self._call("GET", f"manifests/{reference}", headers=_ACCEPT, may_be_absent=True)
        if reply.status_code == 404:
            return None
        content = reply.json()
        if "manifests" not in content:
            return Manifest(digest_of(reply.content), content)
        for entry in content["manifests"]:
            platform = entry.get("platform", {})
            if (platform.get("os"), platform.get("architecture")) == ("linux", "amd64"):
                return self.manifest(entry["digest"])
        raise self._wrong_platform(reference)

    def configuration(self, manifest: Manifest) -> dict[str, Any]:
        blob = self._call("GET", f"blobs/{manifest.content['config']['digest']}")
        configuration: dict[str, Any] = json.loads(blob.content)
        if configuration.get("architecture") != "amd64":
            raise self._wrong_platform(manifest.digest)
        return configuration

    def put_blob(self, content: bytes) -> dict[str, Any]:
        digest = digest_of(content)
        if self._call("HEAD", f"blobs/{digest}", may_be_absent=True).status_code == 404:
            location = self._call("POST", "blobs/uploads/").headers["Location"]
            headers = {"Content-Type": "application/octet-stream"}
            self._call("PUT", location, params={"digest": digest}, data=content, headers=headers)
        return {"digest": digest, "size": len(content)}

    def put_manifest(self, tag: str, content: bytes, media_type: str) -> None:
        self._call("PUT", f"manifests/{tag}", data=content, headers={"Content-Type": media_type})

    def _wrong_platform(self, reference: str) -> ImageError:
        return ImageError(f"{self.name} {reference} is not for linux/amd64", "Build it for that.")

    def _call(
        self, method: str, path: str, *, may_be_absent: bool = False, **options: Any
    ) -> requests.Response:
        url = urljoin(self._url, path)
        try:
            reply = self._session.request(method, url, timeout=_TIMEOUT_SECONDS, **options)
            if reply.status_code == 401:  # the first call, a wider scope, or an expired token
                self._answer(reply.headers.get("WWW-Authenticate", ""))
                reply = self._session.request(method, url, timeout=_TIMEOUT_SECONDS, **options)
        except requests.RequestException as error:
            raise RegistryError(
                f"Cannot reach the registry {self.host} ({type(error).__name__})",
                "Check its address, and that it is running.",
            ) from None
        if reply.ok or (may_be_absent and reply.status_code == 404):
            return reply
        remedy = "Try again, and then check its name"
        if reply.status_code in (401, 403):
            remedy = "Log in to it; publishing to Artifact Registry takes artifactregistry.writer"
        problem = f"{self.name} answered {reply.status_code} {reply.reason}"
        with suppress(ValueError, LookupError, TypeError):  # no body, or a proxy's page
            problem += f" ({reply.json()['errors'][-1]['message']})"
        raise RegistryError(problem, f"{remedy}.")

    def _answer(self, challenge: str) -> None:
        """Log in as a 401 reply asks: with the login itself, or with a token got for it."""
        login = login_for(self.host)
        # Google's takes the login itself. It might refuse a push with a token that was got for a
        # pull, and then with a 403, which asks for no other.
        if is_google(self.host) or not challenge.lower().startswith("bearer"):
            self._session.auth = login
            return
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = asked.pop("realm", "")
        query = {key: asked[key] for key in ["service", "scope"] if key in asked}
        reply = requests.get(realm, params=query, auth=login, timeout=_TIMEOUT_SECONDS)
        if reply.ok:
            token = reply.json().get("token") or reply.json().get("access_token")
            self._session.headers["Authorization"] = f"Bearer {token}"
