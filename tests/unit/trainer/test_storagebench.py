import io
import itertools
import json
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from tests.trainer_support.benchmarks import (
    OBJECTS,
    ORDERS,
    SAMPLE,
    SAMPLES,
    SMALL,
    fill,
    readers,
    samples_read,
)
from tests.trainer_support.processes import wait_until
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.benchmark import BenchmarkFile, Generate
from tuneup_trainer.storage import open_store
from tuneup_trainer.storagebench.cli import read_settings
from tuneup_trainer.storagebench.dataset import Dataset, find_dataset, object_names, warnings_about
from tuneup_trainer.storagebench.feed import Feed
from tuneup_trainer.storagebench.generate import generate
from tuneup_trainer.storagebench.schedule import tasks
from tuneup_trainer.storagebench.sources import FolderSource, Item
from tuneup_trainer.storagebench.steps import take_steps

ENDLESS = {"steps": 10**9, "compute_seconds": 0.01}


@pytest.fixture
def data(tmp_path):
    return fill(open_store(str(tmp_path / "data")))


@pytest.fixture
def start(tmp_path):
    with readers(tmp_path, fresh=True) as start:
        yield start


def settings_of(**changes):
    return BenchmarkFile.parse(SMALL | {"prefixes": "data", "output": "out"} | changes, "test")


def data_read(*arguments, **changes):
    return [sample.data for sample in samples_read(*arguments, **changes)]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("threads", [1, 7])
def test_an_epoch_as_large_as_the_data_reads_each_sample_once(data, order, threads):
    read = samples_read(prefixes=data, read_order=order, background_threads=threads)
    assert sorted(sample.data for sample in read) == sorted(SAMPLES)
    assert all(sample.latency > 0 for sample in read)


@pytest.mark.parametrize("order", ORDERS)
def test_data_that_runs_out_is_read_again_evenly(data, order):
    read = data_read(prefixes=data, read_order=order, epochs=2, steps=15)
    assert Counter(read) == dict.fromkeys(SAMPLES, 6)


@pytest.mark.parametrize(
    ("order", "in_order", "together"),
    [("Sequential", True, True), ("FileRandom", False, True), ("FullRandom", False, False)],
)
def test_the_orders_differ_as_their_names_say(data, order, in_order, together):
    content = OBJECTS["b c+%é"]
    read = data_read(prefixes=data, read_order=order, background_threads=1)
    turns = [turn for turn, sample in enumerate(read) if sample in content]
    assert (b"".join(read[turn] for turn in turns) == content[:1000]) == in_order
    assert (turns[-1] - turns[0] == 9) == together


@pytest.mark.parametrize("order", ORDERS)
def test_the_seed_decides_the_samples_and_their_order(data, order):
    def read(**changes):
        return data_read(prefixes=data, read_order=order, epochs=3, steps=2, **changes)

    assert read(background_threads=1) == read(background_threads=1)
    assert read(background_threads=1) != read(background_threads=1, seed=1)
    assert Counter(read(background_threads=8)) == Counter(read(background_threads=8))


@pytest.mark.parametrize("order", ORDERS)
def test_ranks_share_the_objects_out(data, order):
    first, second = (set(data_read(rank, 2, prefixes=data, read_order=order)) for rank in (0, 1))
    assert (first | second, first & second) == (set(SAMPLES), set())
    assert len(data_read(8, 9, prefixes=data, read_order=order)) == 20  # More ranks than objects.


def test_one_large_object_keeps_every_thread_busy(tmp_path):
    large = Item(FolderSource(tmp_path, "data"), "large", 10**15)
    planned = tasks([large], settings_of(background_threads=4), 0, 1)
    assert [task.samples for task in planned] == [range(n, n + 5) for n in (0, 5, 10, 15)]
    endless = tasks([large], settings_of(read_order="FullRandom", steps=10**12), 0, 1)
    drawn = [task.samples[0] for task in itertools.islice(endless, 1000)]
    assert {10 * sample * SAMPLE // large.size for sample in drawn} == set(range(10))


def test_readers_get_no_further_ahead_than_the_queue_and_its_wait_is_not_latency(data):
    settings = settings_of(prefixes=data, read_order="FullRandom", queue_size=3, steps=10**6)
    given = []
    planned = tasks(find_dataset(settings, 1).items, settings, 0, 1)
    feed = Feed((given.append(task) or task for task in planned), settings)
    wait_until(lambda: len(given) >= 5)
    time.sleep(0.1)
    assert len(given) == 3 + settings.background_threads
    began = time.perf_counter()
    later = [feed.take() for _ in range(20)][5:]
    assert max(sample.latency for sample in later) <= time.perf_counter() - began


def test_steps_account_for_their_time_and_bytes(data):
    settings = settings_of(
        prefixes=data, read_order="FileRandom", background_threads=1, compute_seconds=0.01
    )
    planned = tasks(find_dataset(settings, 1).items, settings, 0, 1)
    done = take_steps(planned, settings, io.StringIO(), lambda: time.sleep(0.02))
    assert (done.steps, done.samples, done.sample_bytes, done.fetched_bytes) == (5, 20, 2000, 2149)
    assert done.barrier_seconds >= 0.1
    assert done.seconds >= done.waiting_seconds + done.barrier_seconds + 0.05


def test_a_mount_takes_the_place_of_its_bucket(data, tmp_path):
    read = data_read(prefixes="gs://corpus/data", mounts={"corpus": str(tmp_path)})
    assert sorted(read) == sorted(SAMPLES)


def test_overlapping_prefixes_and_the_limit(data):
    def found(**changes):
        settings = settings_of(prefixes=[data, f"{data}/deep"], **changes)
        return [item.address for item in find_dataset(settings, 1).items]

    assert len(found()) == len(found(object_count_limit=100)) == 4
    drawn = {tuple(found(object_count_limit=2, seed=seed)) for seed in range(5)}
    assert len(drawn) > 1
    assert {len(set(addresses)) for addresses in drawn} == {2}


def test_only_small_or_reread_data_is_warned_of(tmp_path):
    def warnings(size, **changes):
        dataset = Dataset([Item(FolderSource(tmp_path, "data"), "x", size)], too_small=0)
        return " ".join(warnings_about(dataset, settings_of(**changes), ranks=2))

    assert warnings(10**15) == ""
    assert "fits in one node's memory. Raise object" in warnings(10**6, object_count_limit=1)
    assert "is read 8.0 times over" in warnings(10**15, sample_size=2 * 10**14)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prefixes": "nowhere"}, r'prefixes\[0\] = "nowhere": holds no objects. Name a folder'),
        ({"sample_size": "2Ki"}, "its largest object has 1.0 KiB. Lower sample_size"),
        ({"prefixes": "gs://b/x", "mounts": {"b": "absent"}}, "mounts.b .* is not a folder"),
        ({"prefixes": "gs://b/x", "mounts": {"b": "."}}, "holds no objects.*implicit-dirs"),
    ],
)
def test_data_that_cannot_be_read_is_bad_input(data, tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=message):
        find_dataset(settings_of(**changes), 1)


def test_a_files_paths_start_from_its_folder(tmp_path):
    file = tmp_path / "bench.yaml"
    file.write_text("prefixes: [shards, gs://b/x/]\noutput: measured\nread_order: full_random\n")
    settings = read_settings(file)
    assert settings.prefixes == [str(tmp_path / "shards"), "gs://b/x"]
    assert (settings.output, settings.read_order) == (str(tmp_path / "measured"), "FullRandom")


def test_generated_objects_are_the_same_everywhere_and_made_once(tmp_path):
    wanted = Generate(objects=3, size=2**20 + 7)
    names, here, there = object_names(wanted), tmp_path / "here", tmp_path / "there"
    generate(wanted, str(here), names[:1], 1)
    first = (here / names[0]).stat()
    for folder in (here, there):
        generate(wanted, str(folder), names, 1)
    assert (here / names[0]).stat().st_ino == first.st_ino
    contents = [(here / name).read_bytes() for name in names]
    assert contents == [(there / name).read_bytes() for name in names]
    assert [len(content) for content in set(contents)] == [wanted.size] * 3

    (here / names[1]).write_bytes(b"cut")
    with pytest.raises(BadInput, match=r"has 3 bytes instead of 1048583\. Delete it"):
        generate(wanted, str(here), names, 1)


def test_independent_readers_need_not_overlap_and_are_not_measured_twice(start, tmp_path):
    out, made = tmp_path / "out", tmp_path / "made"
    settings = {"generate": {"objects": 6, "size": 1000}, "generate_to": made, "output": out}
    assert "Caches may flatter" in start(settings, 1, 2).ends_with(0).log
    assert len(list(made.iterdir())) == 6
    start(settings, 0, 2).ends_with(0)
    files = {file.name: file.read_text() for file in out.iterdir()}
    assert sorted(files) == [f"results-{rank}.{end}" for rank in "01" for end in ("csv", "json")]

    summary = json.loads(files["results-1.json"])
    assert [summary[key] for key in ("rank", "ranks", "samples", "objects")] == [1, 2, 20, 6]
    header, *rows = files["results-1.csv"].splitlines()
    assert (header, len(rows)) == ("timestamp,sample_lat", 20)
    after = [float(row.split(",")[0]) - summary["started"] for row in rows]
    assert 0 < after[0] <= after[-1] <= summary["seconds"] + 1e-5

    assert "Already measured" in start(settings, 1, 2).ends_with(0).log
    assert "differs in seed" in start(settings | {"seed": 5}, 1, 2).ends_with(2).log
    assert {file.name: file.read_text() for file in out.iterdir()} == files


def test_a_failure_stands_until_its_own_rank_starts_again(start, data, tmp_path):
    failure = tmp_path / "out/failure.json"
    settings = {"prefixes": data, "output": failure.parent}
    reader = start(settings | {"prefixes": tmp_path / "empty"}, 1, 2).ends_with(2)
    assert "holds no objects" in reader.termination_log.read_text()
    start(settings, 0, 2).ends_with(0)
    left = json.loads(failure.read_text())
    assert (left["cause"], left["exit_code"], left["rank"]) == ("bad_input", 2, 1)
    start(settings, 1, 2).ends_with(0)
    assert not failure.exists()


@pytest.mark.parametrize(
    ("changes", "rank", "message"),
    [({"batchsize": 3}, 0, "Did you mean batch_size?"), ({}, 1, "TUNEUP_NODE_RANK = 1")],
)
def test_bad_settings_exit_2(start, data, tmp_path, changes, rank, message):
    reader = start({"prefixes": data, "output": tmp_path / "out"} | changes, rank).ends_with(2)
    assert message in reader.termination_log.read_text()


def test_a_failed_thread_fails_the_process(start, data, tmp_path):
    reader = start({"prefixes": data, "output": tmp_path / "out", **ENDLESS})
    wait_until(lambda: "Step 1 " in reader.log, while_alive=reader)
    (tmp_path / "data/a").write_bytes(b"cut")
    assert "data/a is gone, or shorter" in reader.ends_with(3).termination_log.read_text()
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["failure.json"]
    assert json.loads((tmp_path / "out/failure.json").read_text())["exit_code"] == 3


def test_sigterm_is_an_interruption_and_leaves_nothing(start, data, tmp_path):
    reader = start({"prefixes": data, "output": tmp_path / "out", **ENDLESS})
    wait_until(lambda: "Step 1 " in reader.log, while_alive=reader)
    reader.send(signal.SIGTERM)
    assert "Interrupted" in reader.ends_with(143).termination_log.read_text()
    assert [*(tmp_path / "out").iterdir(), *tmp_path.glob("tuneup-*")] == []


def test_only_the_barrier_needs_torch():
    modules = "tuneup_trainer.storagebench.cli, tuneup_trainer.storagebench.bucket"
    code = f"import sys, tuneup.cli.storage_report, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
