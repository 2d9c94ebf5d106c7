import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tuneup.cli.documents import Difference
from tuneup.cli.review.markdown import LIMIT, MARKER, comment_for
from tuneup.cli.review.outcome import Outcome
from tuneup.cli.review.permissions import Access, Permission, access_of
from tuneup.cli.review.runs import Fate, RunChange, run_changes
from tuneup.cli.review.steps import UNKNOWN, PreviewStep, steps_of
from tuneup.plan.grants import READ, to_read

BUCKET, GRANT = "gcp:storage/bucket:Bucket", "gcp:storage/bucketIAMMember:BucketIAMMember"
HOSTILE = [
    *["`", "``", "```", "|", "\\", "\\|", "\n", "\r", "\n\n", " ", "x", "1.", "- ", "> ", "*", "_"],
    *["@acme/team", "#123", "GH-123", "a1b2c3d4", ":tada:", "$x$", "&#64;x", "~~", "\u202e"],
    *["<img src=x>", "</details>", "<!--", "[a](b)", "https://acme.example", "www.acme.example"],
]


def check(name, verdict, message, run=None):
    return {"check": name, "run": run, "verdict": verdict, "message": message}


def saying(text, **more):
    """An outcome with `text` wherever a user's words can get."""
    settings_ = [Difference(text, text, [text])]
    return Outcome(
        text,
        report={
            "checks": [check("fit", "passed", text, text), check("data", "warning", text, text)],
            "warnings": [text],
        },
        steps=[PreviewStep("replace", BUCKET, text, {"a": text}, {"a": 1, f"b{text}": 2}, [text])],
        runs=[RunChange(text, Fate.STARTS, "", settings_, [text], "", None)],
        access=Access((Permission(text, text, text),)),
        **more,
    )


def parsed(comment):
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(comment)
    return [token for block in blocks for token in [block, *(block.children or [])]]


def structure(comment):
    return [
        (token.type, token.content if token.type.startswith("html") else "")
        for token in parsed(comment)
        if token.type not in ("text", "code_inline")
    ]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(HOSTILE), min_size=1, max_size=6).map("".join))
@example(" ".join(HOSTILE))
@example("`a` `b` @acme/team `c`")
def test_users_text_is_inert(text):
    def comment(words):
        fault = {"key": "key", "value": words, "problem": words, "remedy": words}
        refused = Outcome("refused", error=f"{words}.", report={"faults": [fault]})
        return comment_for([saying(words), refused, Outcome(words, skipped="is not initialised")])

    assert structure(comment(text)) == structure(comment("plain"))
    prose = "\n".join(token.content for token in parsed(comment(text)) if token.type == "text")
    assert not re.search(r"[@#<&`\u202e]|GH-|a1b2c3d4|:tada:|\$x|://|www\.", prose)


@pytest.mark.parametrize(
    "text",
    [
        "planted-" + "x" * 900,
        'planted"-quoted',
        "hf_planted" + "x" * 30,
        "ghs_planted" + "x" * 30,
        "ya29.planted" + "x" * 30,
        "https://user:planted@acme.example",
        "Authorization: Bearer planted-0123456789",
        "https://acme.example?X-Goog-Signature=planted00",
        "-----BEGIN PRIVATE KEY-----\nplanted\n-----END PRIVATE KEY-----",
    ],
    ids=lambda text: text[:12],
)
def test_a_secret_is_masked_wherever_it_turns_up(text):
    known = frozenset([text] if text.startswith("planted") else [])
    comment = comment_for([saying(text, error=text, secrets=known)])
    assert "[secret]" in comment
    assert "planted" not in comment


@pytest.mark.parametrize("kind", ["kubernetes:core/v1:Secret", "pulumi:providers:kubernetes"])
def test_secrets_and_providers_show_no_values(kind):
    step = PreviewStep("update", kind, "a", {"data": {"a": "before"}}, {"data": {"a": "after"}})
    assert "      data.a\n```" in comment_for([Outcome("dev", steps=[step])])


def crowded(name, resources=0, properties=0, runs=0):
    new = {f"key-{index}": "é" * 100 for index in range(properties)}
    updates = [
        PreviewStep("update", BUCKET, f"bucket-{i}", {"a": 1}, new) for i in range(resources)
    ]
    changes = [
        RunChange(f"run-{i}", Fate.STARTS, "", [], [], "a new run", None) for i in range(runs)
    ]
    return Outcome(name, steps=[*updates, PreviewStep("delete", BUCKET, "results")], runs=changes)


@pytest.mark.parametrize(
    ("stacks", "size", "said", "kept"),
    [
        (1, {"resources": 50, "properties": 9}, "properties are left out", "Bucket bucket-49"),
        (1, {"resources": 3000}, "the resource diff is left out.", "Deletes the Bucket"),
        (1, {"runs": 1500}, "lists end at 50 rows", "…and 1450 more."),
        (300, {"runs": 3}, "each stack gets one line", "`stack-299`: ⚠️ **1 deleted**"),
        (1200, {"runs": 1}, "only 600 of 1201 stacks", "`stack-0`"),
    ],
)
def test_detail_goes_first_when_there_is_no_room(stacks, size, said, kept):
    outcomes = [crowded(f"stack-{index}", **size) for index in range(stacks)]
    comment = comment_for([*outcomes, Outcome("z", error="It broke.")])
    assert len(comment.encode()) <= LIMIT
    assert comment.startswith(f"{MARKER}\n### What merging this would do\n\n- `z`: ❌")
    assert said in comment
    assert kept in comment
    assert comment.count("<details>") == comment.count("</details>")


def test_a_stack_that_does_not_change_still_shows_what_was_not_passed():
    checks = [
        check("quota", "not checked", "No access.", "a"),
        check("quota", "not checked", "No access.", "b"),
        check("fit", "waived", "Too large.", "a"),
        check("data", "passed", "It parses.", "a"),
    ]
    comment = comment_for([Outcome("dev", report={"checks": checks})])
    assert "- `dev`: Nothing changes · 1 check waived · 1 check not made\n" in comment
    assert comment.endswith(
        "- **Waived**: fit of `a`. Too large.\n- **Not checked**: quota of `a`, `b`. No access.\n"
    )


@pytest.mark.parametrize(
    ("cost", "shown"),
    [
        ({"most": 20.4}, "| at most $20.40 |"),
        (
            {"most": 20.4, "hours": [1.5, 3], "estimate": [1.28, 2.55]},
            "| estimated $1.28 to $2.55, in 1.5 to 3 h<br>at most $20.40 |",
        ),
        ({"most": 20.4, "leaves_out": ["its disk"]}, "| $20.40 or more<br>without its disk |"),
        ({"most": None}, "| cost not known |"),
    ],
)
def test_a_cost_claims_no_more_than_is_known(cost, shown):
    report = {"cost": {"runs": {"a": cost}, "most": cost["most"], "prices_dated": "2026-10-01"}}
    run = RunChange("a", Fate.STARTS, "", [], [], "a new run", None)
    comment = comment_for([Outcome("dev", report=report, runs=[run])])
    assert f"| not checked {shown}" in comment
    assert ("at most" in comment) == ("at most" in shown)


def test_what_is_lost_comes_first_and_bookkeeping_does_not():
    def step(operation, kind, name, **more):
        return {"op": operation, "urn": f"urn:pulumi:dev::tuneup::a:b:C${kind}::{name}", **more}

    old, new = {"inputs": {"location": "US", "url": "a"}}, {"inputs": {"url": UNKNOWN}}
    preview = [
        step("same", BUCKET, "untouched"),
        step("delete", "kubernetes:batch/v1:Job", "old"),
        step("delete", "pulumi-python:dynamic/tuneup:ImagePin", "pin"),
        step("delete", BUCKET, "kept", oldState={"retainOnDelete": True}),
        step("replace", BUCKET, "a::b", oldState=old, newState=new, replaceReasons=["location"]),
    ]
    comment = comment_for([Outcome("dev", steps=steps_of({"steps": preview}))])
    assert (
        "⚠️ **1 replaced, 1 deleted** · 4 resources to change, and no run\n\n"
        "**Replaced or deleted**\n\n"
        "- Replaces the Bucket `a::b`, because of `location`\n"
        "- Deletes the Bucket `kept` (it only leaves the stack, and is kept)\n"
        "- Deletes the Job `old`\n\n<details>"
    ) in comment
    assert 'url: "a" → "(known after up)"' in comment


def reading(*addresses):
    condition = {"expression": to_read(addresses)[-1].condition}
    return {"bucket": "data", "member": "group:a", "role": READ, "condition": condition}


def test_a_wider_grant_shows_only_what_it_adds():
    old = reading("gs://data/a.jsonl", "gs://data/b.jsonl")
    new = reading("gs://data/a.jsonl", 'gs://data/c || "d"/')
    access = access_of([PreviewStep("replace", GRANT, "a", old, new)])
    assert [each.place for each in access.gained] == ['gs://data/c || "d"/*']
    assert [each.place for each in access.lost] == ["gs://data/b.jsonl"]
    renamed = [PreviewStep("delete", GRANT, "a", old), PreviewStep("create", GRANT, "b", {}, old)]
    assert access_of([*renamed, PreviewStep("delete", GRANT, "c", new, retained=True)]) == Access()


@pytest.mark.parametrize(
    ("kind", "inputs", "row"),
    [
        (
            "gcp:projects/iAMMember:IAMMember",
            {"project": "acme", "role": "roles/owner", "member": "allUsers"},
            "| `allUsers` | **gains** | `roles/owner` | `project acme` |",
        ),
        (
            "gcp:serviceaccount/iAMMember:IAMMember",
            {
                "serviceAccountId": "projects/acme/serviceAccounts/a@acme.example",
                "role": "roles/iam.workloadIdentityUser",
                "member": "serviceAccount:acme.svc.id.goog[dev/a-trainer]",
            },
            "| pods of `a-trainer` | **gains** | act as | `a@acme.example` |",
        ),
        (
            GRANT,
            reading("gs://data/a.jsonl") | {"condition": {"expression": "a || true"}},
            "| `group:a` | **gains** | read | `gs://data if a \\|\\| true` |",
        ),
        (
            "kubernetes:rbac.authorization.k8s.io/v1:ClusterRoleBinding",
            {"roleRef": {"name": "view"}, "subjects": [{"name": "previews"}]},
            "| `previews` | **gains** | `view` | `the whole cluster` |",
        ),
    ],
)
def test_any_grant_reads_as_who_what_and_where(kind, inputs, row):
    access = access_of([PreviewStep("create", kind, "a", {}, inputs)])
    assert row in comment_for([Outcome("dev", access=access)])


RUNNING = [check("stop", "warning", "…") | {"interrupts": {"id": "a-1", "certain": True}}]
PERHAPS = [check("stop", "waived", "…") | {"interrupts": {"id": "a-1", "certain": False}}]
ANOTHER = [check("stop", "warning", "a-1 …") | {"interrupts": {"id": "b-1", "certain": True}}]
UNSEEN = [check("stop", "not checked", "The cluster did not answer.")]


@pytest.mark.parametrize(
    ("new_id", "operations", "checks", "told"),
    [
        ("a-2", ["replace"], RUNNING, "restarts: from the beginning; it is still running"),
        ("a-2", ["replace"], [], "starts: "),
        (
            "a-1",
            ["create", "delete"],
            RUNNING,
            "restarts: from its checkpoint; it is still running",
        ),
        ("a-1", ["replace"], [], "starts: from its last checkpoint"),
        ("a-1", ["update"], [], "changes: in place, with no restart"),
        ("a-1", ["update"], UNSEEN, "changes: in place, with no restart"),
        ("a-1", ["update"], RUNNING, "stops: it is already past its new deadline or retries"),
        ("a-2", ["delete"], [], "changes: it has already finished"),
        (None, ["delete"], RUNNING, "stops: it is still running"),
        (None, ["delete"], UNSEEN, "stops: it may still be running"),
        (None, ["delete"], PERHAPS, "stops: it may still be running"),
        (None, ["delete"], ANOTHER, "is removed: its results stay"),
        (None, ["delete"], [], "is removed: its results stay"),
        ("a-1", [], RUNNING, None),
    ],
)
def test_a_runs_fate(new_id, operations, checks, told):
    def stack(id_):
        return {"runs": {"a": {"id": id_}}, "settings": {"a": {"model": "m"}}}

    after = stack(new_id) if new_id else {"settings": {}}
    changes = run_changes(stack("a-1"), after | {"checks": checks}, {"a": operations}, {})
    assert [f"{each.fate}: {each.detail}" for each in changes] == ([told] if told else [])


def test_a_run_whose_output_moves_has_no_checkpoint_to_continue_from():
    def stack(output):
        return {"runs": {"a": {"id": "a-1", "output": output}}, "settings": {"a": {"model": "m"}}}

    moved = stack("gs://new/a-1") | {"checks": RUNNING}
    (change,) = run_changes(stack("gs://old/a-1"), moved, {"a": ["replace"]}, {})
    assert change.detail == "from the beginning; it is still running"


def test_a_pause_is_told_as_one_and_not_as_a_loss():
    going = {"runs": {"a": {"id": "a-1"}}, "settings": {"a": {"model": "m"}}}
    paused = going | {"settings": {"a": {"model": "m", "paused": True}}, "checks": RUNNING}
    runs = run_changes(going, paused, {"a": ["delete"]}, {})
    steps = [PreviewStep("delete", "kubernetes:batch/v1:Job", "a")]
    comment = comment_for([Outcome("dev", report=paused, steps=steps, runs=runs)])
    assert "`dev`: 1 run pauses\n" in comment
    assert "**pauses**<br>after a checkpoint; it is still running | `paused`: unset →" in comment
    assert not re.search("⚠️|stop|Deletes", comment)
    (change,) = run_changes(paused, going, {"a": ["create"]}, {})
    assert (change.fate, change.detail) == ("starts", "from its last checkpoint")


def test_a_fault_from_another_release_may_have_more_keys():
    fault = {"key": "key", "value": None, "problem": "is wrong", "remedy": "change it"}
    plain, later = (
        comment_for([Outcome("dev", report={"faults": [each]})])
        for each in [fault, fault | {"added_later": True}]
    )
    assert "Change it" in plain
    assert later == plain
