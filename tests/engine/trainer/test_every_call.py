"""A signal at every storage call of a run, and of its resume, changes nothing that it exports."""

import functools
import itertools
import re
import shutil
import signal
import uuid

import pytest

from tests.trainer_support.processes import stall_in_step, wait_until
from tests.trainer_support.runs import make_run
from tests.trainer_support.servers import create_bucket
from tests.trainer_support.storage_calls import note_calls
from tests.trainer_support.tiny import one_block, pairs

pytestmark = pytest.mark.slow
RUN = {
    "id": "tiny",
    "model": one_block(),
    "data": {"eval": False},
    "lora": {"dropout": 0.1, "targets": ["q_proj", "v_proj"]},
    "train": {"max_steps": 4, "batch_size": 1},
    "checkpoint": {"every_steps": 2, "keep": 1},
    "memory": {"activation_checkpointing": False},
    "kernels": "plain",
}


def contents(run):
    return {name: run.store.read(name) for name in run.store.list()}


def as_the_next_start_sees_it(run):
    """Without what differs from run to run, and decides nothing: logs, times and random names."""
    ledger = run.json("ledger.json") or {}
    names = [name for name in run.store.list() if not name.startswith("logs/")]
    return str([names, run.saved_steps, ledger.get("retired"), len(run.metrics)])


@pytest.fixture(params=["folder", "bucket"])
def new_run(request, tmp_path, storage_server, monkeypatch):
    """Makes a run with an output of its own, which holds `files`."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{storage_server}")

    def make(files):
        output = tmp_path / "outputs" / (name := uuid.uuid4().hex)
        if request.param == "bucket":  # A new one, as the emulator slows with a bucket's size.
            create_bucket(storage_server, name)
            output = f"gs://{name}/run"
        run = make_run(tmp_path, pairs(4), emulator=storage_server, output=output, **RUN)
        for file, content in files.items():
            run.store.write(file, content)
        return run

    yield make
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("resumes", [False, True], ids=["first start", "resume"])
def test_a_signal_at_every_storage_call_changes_no_exported_byte(new_run, start, tmp_path, resumes):
    unbroken, before, notes = new_run({}), {}, tmp_path / "calls"
    start(unbroken).finish()
    exported, history = unbroken.exported, unbroken.history
    if resumes:
        run, marker = new_run({}), tmp_path / "stalled"
        first = start(run, prepare=functools.partial(stall_in_step, 2, marker))
        wait_until(marker.exists, while_alive=first)
        assert (first.send(signal.SIGTERM).wait(), run.saved_steps) == (143, [1])
        before = contents(run)
    start(new_run(before), prepare=functools.partial(note_calls, notes)).finish()
    calls, tried, missed = notes.read_text().splitlines(), set(), set()
    assert all(any(name in call for call in calls) for name in exported)

    for call, sent in itertools.product(calls, [signal.SIGTERM, signal.SIGKILL]):
        run, where = new_run(before), f"{sent.name} at {call}"
        notes.unlink()
        victim = start(run, prepare=functools.partial(note_calls, notes, call, sent))
        # A SIGTERM may come too late to change how the start ends.
        assert victim.wait() in (0, 143, -signal.SIGKILL), f"{where}\n{victim.log}"
        if call not in notes.read_text().splitlines():
            missed.add(call)
        assert not resumes or run.saved_steps, where
        # A start that only read leaves what the one before it left, which was finished then.
        if (left := as_the_next_start_sees_it(run)) not in tried:
            tried.add(left)
            log = start(run).finish().log
            assert run.exported == exported, where
            assert run.history == history, where
            assert not run.store.exists("examples.bin"), where
            assert not re.search("damaged|Exporting", log), f"{where}\n{log}"

    # How often the threads in the background get to work depends on how fast the steps go.
    assert all(re.search("metrics|ledger|checkpoints/", call) for call in missed), missed
