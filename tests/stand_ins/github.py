"""A stand-in for the comments of one pull request in GitHub's REST API. It pages and limits."""

import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

REPOSITORY, NUMBER, TOKEN = "acme/training", 7, "stand-in-for-a-token"
ACTIONS = "github-actions[bot]"
_LONGEST_BODY = 65536
_NOT_FOUND = 404, {"message": "Not Found"}, {}


class GitHub:
    def __init__(self):
        self.url = ""
        self.login = ACTIONS
        """Whose token TOKEN is."""
        self.may_write = True
        self.comments, self.requests = [], []
        self.limits = {}
        """By the index of a request: the limit that it runs into."""
        self.lose_answers = 0
        """So many writes land, and are answered with 502."""
        self.waited, self.too_early, self._closed_until = 0, 0, 0

    @property
    def environment(self):
        return {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": REPOSITORY, "GITHUB_TOKEN": TOKEN}

    def sleep(self, seconds):
        """The client's clock, so that no test really waits."""
        self.waited += seconds

    def add(self, login, body):
        id_ = 1000 + len(self.comments)
        address = f"{self.url}/{REPOSITORY}/pull/{NUMBER}#issuecomment-{id_}"
        links = {"html_url": address, "url": f"{self.url}/repos/{REPOSITORY}/issues/comments/{id_}"}
        self.comments.append({"id": id_, "user": {"login": login}, "body": body, **links})
        return self.comments[-1]

    def answer(self, method, target, authorization, body):
        self.requests.append((method, urlsplit(target).path))
        if authorization not in (f"Bearer {TOKEN}", f"token {TOKEN}"):
            return 401, {"message": "Bad credentials"}, {}
        self.too_early += self.waited < self._closed_until
        if limit := self.limits.get(len(self.requests) - 1):
            return self._limited(*limit)
        if target == "/user" and not self.login.endswith("[bot]"):
            return 200, {"login": self.login}, {}
        if target == "/user" or (method != "GET" and not self.may_write):
            return 403, {"message": "Resource not accessible by integration"}, {}
        found = re.fullmatch(
            rf"/(?:repos/{REPOSITORY}|repositories/1)/issues/(?:{NUMBER}/comments|comments/(\d+))",
            urlsplit(target).path,
        )
        if not found:
            return _NOT_FOUND
        return self._page(target) if method == "GET" else self._write(found[1], body["body"])

    def _limited(self, kind, seconds):
        self._closed_until = self.waited + seconds
        if kind == "primary":
            reset = int(time.time()) + 1 + seconds
            headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": reset}
            return 403, {"message": "API rate limit exceeded for installation"}, headers
        message = {"message": "You have exceeded a secondary rate limit."}
        return (429, message, {"retry-after": seconds}) if kind == "told" else (403, message, {})

    def _page(self, target):
        query = {key: int(value[0]) for key, value in parse_qs(urlsplit(target).query).items()}
        size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
        later = (
            f"{self.url}/repositories/1/issues/{NUMBER}/comments?per_page={size}&page={page + 1}"
        )
        links = {"link": f'<{later}>; rel="next"'} if page * size < len(self.comments) else {}
        return 200, self.comments[(page - 1) * size : page * size], links

    def _write(self, id_, text):
        """Like a token with write access, this one may edit anyone's comment."""
        if len(text) > _LONGEST_BODY:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}, {}
        comment = self.add(self.login, text) if id_ is None else self.comments[int(id_) - 1000]
        comment["body"] = text
        if self.lose_answers:
            self.lose_answers -= 1
            return 502, {"message": "Bad Gateway"}, {}
        return 200 if id_ else 201, comment, {}


@contextmanager
def serving():
    github = GitHub()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            sent = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, content, headers = github.answer(
                self.command, self.path, self.headers["authorization"], json.loads(sent or "{}")
            )
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_GET = do_POST = do_PATCH = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        github.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield github
        finally:
            server.shutdown()
