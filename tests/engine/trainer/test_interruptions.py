"""Kills, preemptions, rivals and full disks, on real processes."""

import functools
import itertools
import os
import pty
import select
import signal
import threading

import pytest

from tests.trainer_support.processes import (
    Trainer,
    break_the_ending,
    limit_file_size,
    stall_in_step,
    wait_until,
    write_errors_to,
)
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import one_block

RUN = {
    "model": one_block(),
    "lora": {"dropout": 0.1},
    "train": {"max_steps": 12},
    "checkpoint": {"every_steps": 2},
    "memory": {"micro_batch_tokens": 64},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = make_run(tmp_path_factory.mktemp("unbroken"), **RUN)
    Trainer(run).finish()
    return run


def assert_same_run(run, unbroken):
    assert run.exported == unbroken.exported
    assert run.history == unbroken.history
    assert run.result["eval"] == unbroken.result["eval"]


def nth(count, matches):
    """A test that is true for the `count`th request that `matches`."""
    numbers = itertools.count(1)
    return lambda request: matches(request) and next(numbers) == count


def test_another_interpreter_exports_the_same_bytes(tmp_path, start):
    """The forks of the other tests all order their sets alike."""
    runs = [make_run(tmp_path, name=name, id="tiny", export={"merged": True}) for name in "ab"]
    fork, fresh = start(runs[0]), start(runs[1], fresh=True, PYTHONPROFILEIMPORTTIME=1)
    fork.finish()
    imported = {line.rpartition(" ")[2] for line in fresh.finish().log.splitlines()}
    assert runs[0].exported == runs[1].exported
    # The compiler takes seconds to import, and this run compiles nothing.
    assert "bitsandbytes.nn" in imported
    assert "torch._inductor.compile_fx" not in imported


def test_a_fault_in_the_ending_does_not_keep_the_process_until_its_deadline(tmp_path, start):
    marker = tmp_path / "stalled"
    trainer = start(make_run(tmp_path, **RUN), prepare=functools.partial(break_the_ending, marker))
    wait_until(marker.exists, while_alive=trainer)
    assert trainer.send(signal.SIGTERM).wait() == 143
    assert "The ending was cut short." in trainer.log


@pytest.mark.parametrize("name", ["checkpoints/", "ledger.json", "metrics.jsonl", "adapter/"])
def test_an_upload_that_lands_after_a_kill_changes_nothing(
    name, bucket_run, gateway, start, unbroken
):
    run, reached, killed = bucket_run(**RUN), threading.Event(), threading.Event()
    second = nth(2, lambda request: request.uploads(name))

    def rule(request):
        if not reached.is_set() and second(request):
            reached.set()
            killed.wait()
        elif request.uploads("result.json") and not killed.is_set():
            reached.set()
            killed.wait()  # However late the kill comes, the run has not finished.
            return 503
        return None

    gateway.rule = rule
    victim = start(run)
    wait_until(reached.is_set, while_alive=victim)
    assert victim.send(signal.SIGKILL).wait() == -signal.SIGKILL
    killed.set()
    assert not run.store.exists("result.json")

    start(run).finish()
    assert_same_run(run, unbroken)


def test_repeated_kills_on_a_local_folder_change_nothing(tmp_path, start, unbroken):
    run = make_run(tmp_path, **RUN)
    for step, stalls_in in [(2, 5), (8, 7)]:  # A start counts its own steps. Neither can finish.
        marker = tmp_path / "stalled"
        victim = start(run, prepare=functools.partial(stall_in_step, stalls_in, marker))
        wait_until(lambda step=step: max(run.saved_steps, default=0) >= step, while_alive=victim)
        victim.send(signal.SIGKILL).wait()
    assert "Resuming after step" in start(run).finish().log
    assert_same_run(run, unbroken)
    assert not list(run.folder.rglob("*.partial"))


def stalled(start, run, step):
    marker = run.file.with_name(f"stalled-{step}")
    trainer = start(run, prepare=functools.partial(stall_in_step, step, marker))
    wait_until(marker.exists, while_alive=trainer)
    return trainer


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_the_middle_of_a_step_saves_the_one_before(bucket_run, start, unbroken, number):
    run = bucket_run(**RUN).change(checkpoint={"every_steps": None})
    trainer = stalled(start, run, 8)
    assert trainer.send(number).wait() == 143
    assert (run.saved_steps, len(run.metrics)) == ([7], 7)
    assert not run.store.exists("failure.json")
    assert not list(trainer.scratch.glob("tuneup-*"))
    assert "Resuming after step 7" in start(run).finish().log
    assert_same_run(run, unbroken)


def test_neither_training_nor_a_rescue_waits_for_a_slow_upload(bucket_run, gateway, start):
    run, release = bucket_run(**RUN), threading.Event()
    first = nth(1, lambda request: request.uploads("checkpoints/"))
    gateway.rule = lambda request: 503 if first(request) and release.wait() else None
    trainer = stalled(start, run, 10)
    assert run.saved_steps == []
    assert trainer.send(signal.SIGTERM).wait() == 143
    release.set()
    assert run.saved_steps == [9]


def test_a_signal_before_step_1_is_an_interruption(bucket_run, gateway, start):
    run, release = bucket_run(), threading.Event()
    gateway.rule = lambda request: release.wait() and None
    trainer = start(run)
    wait_until(lambda: gateway.requests, while_alive=trainer)
    assert trainer.send(signal.SIGTERM).wait() == 143
    release.set()
    assert run.store.list() == []


def test_an_older_writer_stops_for_good_and_commits_nothing(bucket_run, gateway, start, unbroken):
    run, reached, release = bucket_run(**RUN), threading.Event(), threading.Event()
    second = nth(2, lambda request: request.uploads("checkpoints/"))

    def hold(request):
        if second(request):
            reached.set()
            release.wait()

    gateway.rule = hold
    older = start(run)
    wait_until(reached.is_set, while_alive=older)
    start(run).finish()
    finished = run.store.checksums()
    release.set()
    assert older.wait() == 3
    assert "A newer start" in older.log
    own_log = run.store.list("logs/")[0]
    assert run.store.checksums() | {own_log: ""} == finished | {own_log: ""}
    assert "A newer start" in run.kept_log[own_log]
    assert_same_run(run, unbroken)


@pytest.mark.parametrize("size", [1_000, 20_000], ids=["preparing", "checkpointing"])
def test_a_full_disk_ends_with_one_message_and_can_be_resumed(tmp_path, start, unbroken, size):
    run, last_words = make_run(tmp_path, **RUN), tmp_path / "termination-log"
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "TUNEUP_TERMINATION_LOG": last_words}
    trainer = start(run, prepare=functools.partial(limit_file_size, size), **pod)
    assert trainer.wait() == 3, trainer.log
    failure = run.json("failure.json")
    assert (failure["cause"], failure["message"]) == ("disk_full", last_words.read_text())
    assert (trainer.log.count('"ERROR"'), trainer.log.count("Traceback")) == (1, 0)
    assert not run.store.exists("result.json")
    start(run).finish()
    assert_same_run(run, unbroken)


def test_a_terminal_gets_a_progress_bar(tmp_path, start):
    screen, terminal = pty.openpty()
    prepare = functools.partial(write_errors_to, os.ttyname(terminal))
    trainer, shown = start(make_run(tmp_path), prepare=prepare, TERM="xterm"), ""
    while select.select([screen], [], [], 0.1)[0] or trainer.alive:
        if select.select([screen], [], [], 0)[0]:
            shown += os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen)
    os.close(terminal)
    assert "3/3" in shown
    assert "━" in shown
    assert "Step 1 of 3" not in shown
