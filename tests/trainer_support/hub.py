"""A stand-in for the Hugging Face hub: the few routes that its real client needs here."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants, hf_api

COMMIT = "0123456789abcdef0123456789abcdef01234567"
OLD_COMMIT = "fedcba9876543210fedcba9876543210fedcba98"
TOKEN = "stand-in-token"
NO_SUCH_REVISION = "no-such-revision"
_ROUTE = re.compile(r"/(?:api/)?(?:datasets/|models/)?([\w-]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?")


def point_client_at(url, folder, set=setattr):
    """The client reads its variables once, when it is imported."""
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    set(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    set(constants, "ENDPOINT", url)
    set(constants, "HF_HUB_CACHE", str(folder))
    set(constants, "HF_HUB_OFFLINE", False)
    set(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    set(hf_api.api, "endpoint", url)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _sibling(name, content):
    entry = {"rfilename": name, "size": len(content), "blobId": hashlib.sha1(content).hexdigest()}
    large = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 1}
    return entry | ({"lfs": large} if name.endswith(".safetensors") else {})


@contextmanager
def stand_in_hub(repos, served=None):
    """`repos` maps names to their files. Those of a name with "gated" in it need TOKEN.

    A name that maps to another name was renamed to it. `NAME@OLD_COMMIT` holds an earlier commit.
    `served` is a list that gets the path and the size of each reply.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            route = _ROUTE.fullmatch(urlsplit(self.path).path)
            repo, action, revision, name = (
                part and unquote(part) for part in (route.groups() if route else [None] * 4)
            )
            self.commit = OLD_COMMIT if revision == OLD_COMMIT else COMMIT
            if repo not in repos:
                return self._reply(404, error="RepoNotFound")
            if isinstance(repos[repo], str):
                return self._reply(307, moved_to=self.path.replace(repo, repos[repo], 1))
            files = repos.get(f"{repo}@{OLD_COMMIT}" if revision == OLD_COMMIT else repo)
            if revision == NO_SUCH_REVISION or files is None:
                return self._reply(404, error="RevisionNotFound")
            gated = "gated" in repo
            if action in (None, "revision"):  # As on the hub, anyone may see what it holds.
                info = {"id": repo, "sha": self.commit, "gated": gated and "auto"}
                info["siblings"] = [_sibling(*file) for file in files.items()]
                return self._reply(200, json.dumps(info).encode())
            if gated and self.headers.get("Authorization") != f"Bearer {TOKEN}":
                return self._reply(401, error="GatedRepo")
            if action == "tree" and not name:
                tree = [
                    {"type": "file", "path": n, "size": len(c), "oid": n} for n, c in files.items()
                ]
                return self._reply(200, json.dumps(tree).encode())
            part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if name in files and part:
                return self._reply(206, files[name][int(part[1]) : int(part[2]) + 1])
            if name in files:
                return self._reply(200, files[name])
            return self._reply(404, error="EntryNotFound")

        do_HEAD = do_GET

        def _reply(self, status, content=b"", error=None, moved_to=None):
            if served is not None:
                served.append((self.path, len(content)))
            self.send_response_only(status)
            self.send_header("X-Repo-Commit", self.commit)
            digest = hashlib.sha256 if self.path.endswith(".safetensors") else hashlib.sha1
            self.send_header("ETag", f'"{digest(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            if error:
                self.send_header("X-Error-Code", error)
            if moved_to:
                self.send_header("Location", moved_to)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
