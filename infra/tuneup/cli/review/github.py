"""Keep one comment on a pull request up to date, through GitHub's REST API."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import requests

from tuneup.cli.review.markdown import MARKER
from tuneup_trainer.spec import BadInput

ACTIONS = "github-actions[bot]"
_TRIES = 5
_LONGEST_WAIT_SECONDS = 600
_REMEDIES = {
    401: "Check GITHUB_TOKEN.",
    403: "Give the job `pull-requests: write`. A fork's token cannot have it; use --out there.",
    404: "Check GITHUB_REPOSITORY and the pull request's number, and that the token can see them.",
}


class NotPosted(Exception):
    pass


class _Passing(NotPosted):
    """Worth another try."""


@dataclass(frozen=True)
class PullRequest:
    api: str
    repository: str
    number: int
    token: str = field(repr=False)
    bot: str = ACTIONS
    """Who the token writes as, if it is not a user's."""
    sleep: Callable[[float], None] = time.sleep

    @classmethod
    def from_environment(cls, number: int | None, bot: str) -> "PullRequest":
        token, repository = (os.environ.get(f"GITHUB_{x}", "") for x in ["TOKEN", "REPOSITORY"])
        if not re.fullmatch(r"[!-~]+", token.strip()):
            remedy = "pass the job's token to this step, or leave out --post"
            raise BadInput.of("GITHUB_TOKEN", None, "does not hold a token", remedy)
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            remedy = "set it to OWNER/NAME"
            raise BadInput.of("GITHUB_REPOSITORY", repository, "names no repository", remedy)
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        return cls(api.rstrip("/"), repository, number or _number_of_event(), token.strip(), bot)

    def post(self, body: str) -> dict[str, Any]:
        """Each try looks for the comment afresh: a write that got no answer may have landed."""
        for attempt in range(_TRIES - 1):
            try:
                return self._create_or_edit(body)
            except _Passing:
                self.sleep(2**attempt)
        return self._create_or_edit(body)

    def _create_or_edit(self, body: str) -> dict[str, Any]:
        issues, author = f"{self.api}/repos/{self.repository}/issues", self._author()
        for comment in self._pages(f"{issues}/{self.number}/comments?per_page=100"):
            # Anyone can copy the marker, and a job's token may edit anyone's comment.
            is_ours = (comment.get("user") or {}).get("login") == author
            if is_ours and (comment.get("body") or "").startswith(MARKER):
                if comment["body"].strip() == body.strip():
                    return comment
                answer = self._call("PATCH", f"{issues}/comments/{comment['id']}", body)
                if answer.status_code != 404:  # or it was deleted meanwhile
                    return dict(_content(answer))
        return dict(_content(self._call("POST", f"{issues}/{self.number}/comments", body)))

    def _author(self) -> str:
        answer = self._call("GET", f"{self.api}/user")  # refused to a job's or an app's token
        return str(_content(answer)["login"]) if answer.ok else self.bot

    def _pages(self, first: str) -> Iterator[dict[str, Any]]:
        address: str | None = first
        while address:
            if not address.startswith(f"{self.api}/"):
                raise NotPosted(f"The next page is not under {self.api}. Check GITHUB_API_URL.")
            answer = self._call("GET", address)
            yield from _content(answer)
            address = answer.links.get("next", {}).get("url")

    def _call(self, method: str, address: str, body: str | None = None) -> requests.Response:
        for attempt in range(_TRIES):
            try:
                answer = requests.request(
                    method,
                    address,
                    json=None if body is None else {"body": body},
                    headers={"Accept": "application/vnd.github+json"},
                    auth=self._authorize,  # a plain header would lose to ~/.netrc
                    timeout=60,
                )
            except requests.RequestException as error:
                problem = f"{self.api} gave no answer ({type(error).__name__})"
                raise _Passing(f"{problem}. Check GITHUB_API_URL, and try again.") from None
            if answer.status_code >= 500:
                raise _Passing(f"GitHub answered {answer.status_code}. Try again later.")
            wait = _wait_for_limit(answer, attempt)
            if wait is None:
                return answer
            if wait > _LONGEST_WAIT_SECONDS or attempt == _TRIES - 1:
                break
            self.sleep(wait)
        raise NotPosted(f"GitHub's rate limit is reached. Try again in {wait:.0f} s.")

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request


def _wait_for_limit(answer: requests.Response, attempt: int) -> float | None:
    """As GitHub's "Rate limits for the REST API" asks. None if no limit was hit."""
    if answer.status_code not in (403, 429):
        return None
    headers = answer.headers
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    return 60 << attempt if answer.status_code == 429 or "rate limit" in answer.text else None


def _content(answer: requests.Response) -> Any:
    asked = f"{answer.request.method} {answer.url}"
    try:
        content = answer.json()
    except ValueError:
        raise NotPosted(f"{asked} was not answered in JSON. Check GITHUB_API_URL.") from None
    if not answer.ok:
        remedy = _REMEDIES.get(answer.status_code, "Use --out to see the comment.")
        raise NotPosted(f"{asked} got {answer.status_code} ({content.get('message')}). {remedy}")
    return content


def _number_of_event() -> int:
    file = os.environ.get("GITHUB_EVENT_PATH", "")
    try:
        return int(json.loads(Path(file).read_bytes())["pull_request"]["number"])
    except (OSError, ValueError, KeyError, TypeError):
        remedy = "run this on a pull_request event, or pass --pr NUMBER"
        raise BadInput.of("GITHUB_EVENT_PATH", file, "names no pull request", remedy) from None
