"""Storage that hangs or refuses costs a run none of its work."""

import functools
import itertools
import signal
import threading

import pytest

from tests.trainer_support.processes import stall_in_step, wait_until
from tests.trainer_support.tiny import one_block

RUN = {
    "model": one_block(),
    "train": {"max_steps": 8},
    "checkpoint": {"every_steps": 2, "keep": 1},
    "storage": {"patience_seconds": 1},
}


@pytest.fixture
def release():
    """Lets go of the requests that a test holds."""
    yield (event := threading.Event())
    event.set()


def stalled(start, run, step):
    marker = run.file.with_name("stalled")
    trainer = start(run, prepare=functools.partial(stall_in_step, step, marker))
    wait_until(marker.exists, while_alive=trainer)
    return trainer


@pytest.mark.parametrize(
    ("name", "number", "every_steps"),
    [
        ("ledger.json", 2, 2),
        ("metrics.jsonl", 1, 2),
        ("ledger.json", 2, None),
        ("checkpoints/", 1, None),
        ("checkpoints/", 1, 6),
    ],
    ids=["a commit", "the metrics", "the rescue's commit", "its upload", "the last step's upload"],
)
def test_one_write_that_hangs_does_not_cost_the_last_step(
    bucket_run, gateway, start, release, name, number, every_steps
):
    numbers, held = itertools.count(1), threading.Event()

    def rule(request):
        if request.uploads(name) and next(numbers) == number:
            held.set()
            return release.wait() and 503
        return None

    gateway.rule = rule
    # With this patience, no request times out before the trainer's own deadline.
    changes = {"checkpoint": {"every_steps": every_steps}, "storage": {"patience_seconds": 480}}
    run = bucket_run(**RUN).change(**changes)
    trainer = stalled(start, run, 7)
    if every_steps:
        wait_until(held.is_set, while_alive=trainer)
    assert trainer.send(signal.SIGTERM).wait() == 143
    assert held.is_set()
    assert (run.saved_steps, len(run.metrics)) == ([6], 6)
    if name == "ledger.json":  # The checkpoint whose commit hung is not left to be billed.
        assert len(run.store.list("checkpoints/")) == 1


def test_a_signal_while_a_resume_downloads_discards_nothing(bucket_run, gateway, start, release):
    run = bucket_run(**RUN).change(storage={"patience_seconds": 480})
    assert stalled(start, run, 6).send(signal.SIGTERM).wait() == 143
    before, signalled, numbers = (
        run.store.list("checkpoints/"),
        threading.Event(),
        itertools.count(),
    )

    def rule(request):
        if "/download/" in request.path and "checkpoints/" in request.path and not next(numbers):
            resume.send(signal.SIGTERM)
            signalled.set()
            return 403
        return release.wait() and 503 if signalled.is_set() and request.uploads("logs/") else None

    gateway.rule = rule
    resume = start(run)
    assert resume.wait() == 143
    assert "damaged" not in resume.log
    assert (run.saved_steps, run.store.list("checkpoints/")) == ([5], before)


def test_metrics_that_cannot_be_stored_end_no_run_and_are_not_lost(bucket_run, gateway, start):
    gateway.rule = lambda request: 503 if request.uploads("metrics.jsonl") else None
    run = bucket_run(**RUN)
    trainer = stalled(start, run, 6)
    wait_until(lambda: "Could not bring metrics.jsonl" in trainer.log, while_alive=trainer)
    wait_until(lambda: run.saved_steps == [4], while_alive=trainer)
    trainer.send(signal.SIGKILL).wait()
    assert run.metrics == []

    gateway.rule = lambda request: None
    start(run).finish()
    assert [row["step"] for row in run.metrics] == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("refused", ["metrics.jsonl", "DELETE", "/compose"])
def test_housekeeping_that_fails_for_good_ends_no_run(bucket_run, gateway, start, refused):
    def matches(request):
        return refused in f"{request.method} {request.path}" or request.uploads(refused)

    run = bucket_run(**RUN)
    assert stalled(start, run, 2).send(signal.SIGTERM).wait() == 143
    gateway.rule = lambda request: 403 if matches(request) else None
    start(run).finish()
    assert any(map(matches, gateway.requests))
    assert (run.result["steps"], run.saved_steps) == (8, [8])
    if refused == "DELETE":
        unused = set(run.store.list("checkpoints/")[:-1])
        assert unused
        assert unused <= set(run.json("ledger.json")["retired"])
    if refused != "metrics.jsonl":
        assert len(run.metrics) == 8


def test_a_pruned_checkpoint_is_deleted_by_generation(bucket_run, gateway, start):
    """Or a versioned bucket would keep it, and bill it."""
    run = bucket_run(**RUN)
    assert stalled(start, run, 2).send(signal.SIGTERM).wait() == 143
    start(run).finish()
    deletions = [request.path for request in gateway.requests if request.method == "DELETE"]
    assert any("checkpoints/" in path for path in deletions)
    assert any("examples.bin" in path for path in deletions)
    assert all("generation=" in path for path in deletions)
    assert len(run.store.list("checkpoints/")) == 1
