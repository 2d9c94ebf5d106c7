import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from tests.stand_ins.github import ACTIONS, NUMBER, TOKEN
from tuneup.cli.review.github import NotPosted, PullRequest
from tuneup.cli.review.markdown import MARKER
from tuneup_trainer.spec import BadInput

FIRST, SECOND = f"{MARKER}\nfirst", f"{MARKER}\nsecond"


@pytest.fixture
def pull_request(github):
    return replace(PullRequest.from_environment(NUMBER, ACTIONS), sleep=github.sleep)


def bodies(github):
    return [each["body"] for each in github.comments if each["user"]["login"] == github.login]


@pytest.mark.parametrize("login", [ACTIONS, "a-user"])
def test_the_comment_is_edited_in_place_on_any_page(github, pull_request, login):
    github.login = login
    for _ in range(250):
        github.add("reviewer", "Looks good.")
    pull_request.post(FIRST)
    for _ in range(100):
        github.add("reviewer", "Still does.")
    pull_request.post(SECOND)
    assert bodies(github) == [SECOND]
    github.requests.clear()
    pull_request.post(SECOND)
    assert {method for method, _ in github.requests} == {"GET"}


def test_a_comment_that_quotes_it_is_left_alone(github, pull_request):
    theirs = [("reviewer", FIRST), ("other[bot]", FIRST), (ACTIONS, f"> {FIRST}")]
    for login, body in theirs:
        github.add(login, body)
    github.add("deleted", FIRST)["user"] = None
    pull_request.post(SECOND)
    assert [each["body"] for each in github.comments] == [*(x for _, x in theirs), FIRST, SECOND]


def test_an_app_finds_its_comment_by_the_login_it_is_given(github, pull_request):
    github.login = "acme-ci[bot]"
    for body in [FIRST, SECOND]:
        replace(pull_request, bot=github.login).post(body)
    assert bodies(github) == [SECOND]


@pytest.mark.parametrize("limit", [("primary", 300), ("told", 17), ("untold", 60)])
@pytest.mark.parametrize("request_", range(4), ids=["user", "page-1", "page-2", "edit"])
def test_a_rate_limit_is_waited_out(github, pull_request, limit, request_):
    github.login = "a-user"
    for _ in range(100):
        github.add("reviewer", "Looks good.")
    github.add(github.login, FIRST)
    github.limits = {request_: limit}
    pull_request.post(SECOND)
    assert bodies(github) == [SECOND]
    assert github.too_early == 0
    assert limit[1] <= github.waited <= limit[1] + 3


def test_a_limit_that_lasts_is_backed_away_from_and_then_reported(github, pull_request):
    github.limits = dict.fromkeys(range(20), ("untold", 60))
    with pytest.raises(NotPosted, match="rate limit is reached"):
        pull_request.post(FIRST)
    assert github.waited == 60 + 120 + 240 + 480


def test_an_hour_is_not_waited_out(github, pull_request):
    github.limits = {0: ("primary", 3500)}
    with pytest.raises(NotPosted, match=r"Try again in 350\d s"):
        pull_request.post(FIRST)
    assert github.waited == 0


def test_a_write_whose_answer_was_lost_is_not_made_twice(github, pull_request):
    github.lose_answers = 1
    pull_request.post(FIRST)
    assert bodies(github) == [FIRST]


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"token": "expired"}, "401 .*Check GITHUB_TOKEN"),
        ({"number": 8}, "404 .*the pull request's number"),
        ({}, "403 .*pull-requests: write"),
    ],
)
def test_a_refusal_comes_with_its_remedy(github, pull_request, change, remedy):
    github.may_write = False
    with pytest.raises(NotPosted, match=remedy) as raised:
        replace(pull_request, **change).post(FIRST)
    assert TOKEN not in f"{raised.value} {pull_request}"
    assert github.waited == 0


def test_the_token_does_not_follow_a_page_to_another_address(github, pull_request):
    for _ in range(101):
        github.add("reviewer", "Looks good.")
    github.url = github.url.replace("127.0.0.1", "localhost")
    with pytest.raises(NotPosted, match="The next page is not under"):
        pull_request.post(FIRST)


def test_the_number_comes_from_the_event(github, monkeypatch, tmp_path):
    event = tmp_path / "event.json"
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(event))
    event.write_text(json.dumps({"pull_request": {"number": 12}}))
    assert PullRequest.from_environment(None, ACTIONS).number == 12
    event.write_text(json.dumps({"ref": "refs/heads/main"}))
    with pytest.raises(BadInput, match=r"names no pull request.*--pr NUMBER"):
        PullRequest.from_environment(None, ACTIONS)


def test_an_api_address_with_no_scheme_is_refused(github, monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", "github.acme.example/api/v3")
    with pytest.raises(BadInput, match=r"GITHUB_API_URL.*Begin it with https://"):
        PullRequest.from_environment(7, ACTIONS)


def test_a_reply_that_does_not_parse_is_reported(pull_request, monkeypatch):
    monkeypatch.setattr("github.Github.get_user", lambda _: json.loads("{"))
    with pytest.raises(NotPosted, match="did not answer in JSON"):
        pull_request.post(FIRST)


def test_a_write_that_made_no_comment_is_reported(pull_request, monkeypatch):
    monkeypatch.setattr("github.Issue.Issue.create_comment", lambda *_: Mock(html_url=None))
    with pytest.raises(NotPosted, match="made no comment"):
        pull_request.post(FIRST)
