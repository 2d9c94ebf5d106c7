import json
import logging
import threading

import pytest

from tests.trainer_support.processes import wait_until
from tests.trainer_support.runs import make_run
from tuneup_trainer.runtime import kept_log
from tuneup_trainer.runtime.endings import failure_of
from tuneup_trainer.runtime.kept_log import KeptLog
from tuneup_trainer.spec.log_files import LOGS, LogFile
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.folder import FolderStore

log = logging.getLogger("tuneup_trainer.test")


class Unreliable(FolderStore):
    refusals = writes = 0

    def put(self, name, source, **options):
        self.writes += 1
        if self.writes <= self.refusals:
            raise StorageError("403")
        super().put(name, source, **options)


def messages(store):
    lines = b"".join(map(store.read, store.list(LOGS))).splitlines()
    return [json.loads(line)["message"] for line in lines]


@pytest.fixture
def store(tmp_path):
    return Unreliable(tmp_path / "out")


@pytest.fixture
def kept(tmp_path, store, monkeypatch):
    monkeypatch.setattr(kept_log, "_SECONDS_BETWEEN_WRITES", 0.01)
    monkeypatch.setattr(kept_log, "_SECONDS_TO_CLOSE", 60)
    kept = KeptLog(tmp_path)
    kept.keep(store, node=3)
    yield kept
    kept.finish()


def test_each_start_adds_to_the_log_and_a_failure_ends_its_part(tmp_path):
    run = make_run(tmp_path, [{"text": ""}])
    failure = run.fail(2)
    assert messages(run.store)[-1] == failure["message"]
    make_run(tmp_path, [{"text": "one two"}] * 4).finish()
    assert len({LogFile.named(name).began for name in run.store.list(LOGS)}) == 2
    assert failure["message"] in messages(run.store)
    assert messages(run.store)[-1].startswith("Finished: ")


def test_a_long_log_comes_whole_in_small_files_through_an_outage(store, kept):
    store.refusals = 3
    written = [f"line {number} {'x' * 200}" for number in range(1000)]
    for line in written:
        log.error("%s", line)
    wait_until(lambda: store.writes > store.refusals)
    kept.finish()
    assert messages(store) == written
    assert [LogFile.named(name).part for name in store.list()] == [1, 2, 3, 4, 5]
    assert {LogFile.named(name).node for name in store.list()} == {3}


def test_the_last_lines_are_stored_though_storage_refuses_them_at_first(tmp_path, store):
    store.refusals = 2
    kept = KeptLog(tmp_path)
    log.error("last")
    kept.keep(store, node=0)
    kept.finish()
    assert messages(store) == ["last"]


def test_no_secret_is_kept(store, kept, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "arrived-after-the-start")
    try:
        raise ValueError("https://me:pass-word@mlflow.example refused arrived-after-the-start")
    except ValueError:
        log.exception("A name that is no UTF-8: \udcff")
    kept.finish()
    (message,) = messages(store)
    assert message.startswith("A name that is no UTF-8: \\udcff\nTraceback")
    assert message.endswith("ValueError: https://[secret]@mlflow.example refused [secret]")


def test_a_failure_names_a_secrets_place_but_not_its_value(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "the-value-itself")
    monkeypatch.setenv("TUNEUP_HF_TOKEN_SECRET", place := "projects/p/secrets/s/versions/1")
    failure = failure_of(ValueError(f"{place} gave the-value-itself"))
    assert failure.message == f"ValueError: {place} gave [secret]"


def test_a_silent_node_still_shows_that_it_is_running(store, kept, monkeypatch):
    wait_until(store.list)
    monkeypatch.setattr(kept_log, "_LONGEST_SILENCE", 0)
    wait_until(lambda: store.writes > 2)
    assert len(store.list()) == 1


def test_storage_that_hangs_holds_up_neither_logging_nor_the_exit(store, kept, monkeypatch):
    hanging, release = threading.Event(), threading.Event()
    monkeypatch.setattr(store, "put", lambda *_, **__: hanging.set() or release.wait())
    monkeypatch.setattr(kept_log, "_SECONDS_TO_CLOSE", 0.01)
    log.error("first")
    assert hanging.wait(60)
    log.error("second")
    kept.finish()
    assert messages(store) == []
    release.set()


def test_a_signal_may_finish_the_log_while_its_thread_starts(tmp_path, store, monkeypatch):
    kept, start = KeptLog(tmp_path), threading.Thread.start

    def start_after_a_signal(thread):
        log.warning("Interrupted.")
        kept.finish()
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_after_a_signal)
    kept.keep(store, node=0)
    kept.finish()
    assert messages(store) == ["Interrupted."]
