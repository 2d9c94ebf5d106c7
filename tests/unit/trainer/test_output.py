"""Who may change a run's output, and what a start does with files that are not its own."""

import threading

import pytest

from tests.support.releases import files_in
from tests.trainer_support.runs import make_run
from tuneup_trainer.storage import StorageError, open_store, sha256_of
from tuneup_trainer.storage.folder import FolderStore
from tuneup_trainer.storage.output import Ended, Output, SavedCheckpoint, Superseded
from tuneup_trainer.training.checkpoints import newest_intact


def saved(output, step):
    name = f"checkpoints/{step}"
    output.store.write(name, b"state")
    return SavedCheckpoint(step=step, name=name, sha256=sha256_of(output.store.root / name))


@pytest.mark.parametrize(
    "name",
    [
        *("metrics.jsonl", "ledger.json", "examples.bin", "result.json", "record.json"),
        *("failure.json", "shrunk.json", "adapter/README.md", "adapter/vocab.txt", "adapter"),
        *("checkpoints", "scores.json"),
    ],
)
@pytest.mark.parametrize("content", ['{"accounts": [1]}\n', ""])
def test_a_folder_with_the_users_own_file_is_refused_untouched(tmp_path, capsys, name, content):
    run = make_run(tmp_path)
    run.store.write(name, content.encode())
    assert run.train() == 2
    assert files_in(run.folder) == {name: content.encode()}
    said = capsys.readouterr().err
    assert name.partition("/")[0] in said
    assert "Choose another output" in said


def test_files_that_the_run_does_not_touch_may_stay(tmp_path):
    run, own = make_run(tmp_path), {"notes.txt": b"a", "logs/mine.log": b"b", "checkpoints/c": b"c"}
    for name, content in own.items():
        run.store.write(name, content)
    assert own.items() < files_in(run.finish().folder).items()

    # Nor does a finished run take what is put there later.
    own |= {"examples.bin": b"d", "merged/config.json": b"e"}
    for name, content in own.items():
        run.store.write(name, content)
    assert (run.train(), run.change(export={"merged": True}).train()) == (0, 2)
    assert own.items() < files_in(run.folder).items()


def test_once_the_ending_has_begun_nothing_else_changes_the_output(tmp_path):
    output = Output(open_store(str(tmp_path)), ending=(ending := threading.Event()))
    output.claim()
    output.commit(first := saved(output, 1), keep=1)
    output.publish("metrics.jsonl", b"1")
    second, before = saved(output, 2), files_in(tmp_path)
    ending.set()
    for change in [
        output.claim,
        lambda: output.commit(second, keep=1),
        lambda: output.discard(first),
        lambda: output.publish("result.json", b"{}"),
        lambda: output.append("metrics.jsonl", b"2", 1),
        lambda: output.note("shrunk.json", output.ledger),
        lambda: output.add("checkpoints/3", None),
        lambda: output.delete(first.name),
    ]:
        with pytest.raises(Ended):
            change()
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("mishap", ["removed", "garbled"])
def test_a_copy_that_goes_wrong_here_discards_no_checkpoint(tmp_path, monkeypatch, mishap):
    output = Output(open_store(str(tmp_path / "out")))
    output.claim()
    output.commit(saved(output, 1), keep=1)
    before = files_in(tmp_path / "out")

    def download(store, name, path):
        if mishap == "removed":
            raise FileNotFoundError(path)
        path.write_bytes(b"stata")

    monkeypatch.setattr(FolderStore, "download", download)
    with pytest.raises(StorageError, match="Cannot make a true copy"):
        newest_intact(output, tmp_path / "copy")
    assert files_in(tmp_path / "out") == before


def test_a_commit_that_is_repeated_after_a_takeover_keeps_its_checkpoint(tmp_path):
    """As when its reply was lost. The newer start resumes from it."""
    older, newer = (Output(open_store(str(tmp_path))) for _ in range(2))
    older.claim()
    older.commit(checkpoint := saved(older, 1), keep=1)
    newer.claim()
    with pytest.raises(Superseded):
        older.commit(checkpoint, keep=1)
    assert newest_intact(newer, tmp_path / "copy") == checkpoint


def test_only_the_newer_of_two_writers_commits(tmp_path):
    store = open_store(str(tmp_path))
    older, newer = Output(store), Output(store)
    older.claim()
    newer.claim()
    newer.publish("result.json", b"newer")
    with pytest.raises(Superseded):
        older.commit(saved(older, 9), keep=2)
    with pytest.raises(Superseded):
        older.publish("result.json", b"older")
    assert (store.list(), store.read("result.json")) == (["ledger.json", "result.json"], b"newer")


def test_a_writer_that_is_overtaken_after_its_check_still_overwrites_nothing(tmp_path, monkeypatch):
    store = open_store(str(tmp_path))
    older, newer = Output(store), Output(store)
    older.claim()

    def overtaken(confirm=older.confirm):
        confirm()
        newer.claim()
        newer.publish("result.json", b"newer")

    monkeypatch.setattr(older, "confirm", overtaken)
    with pytest.raises(Superseded):
        older.publish("result.json", b"older")
    assert store.read("result.json") == b"newer"
