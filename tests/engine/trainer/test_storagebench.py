"""The storage benchmark against the stand-in for Cloud Storage, and at a real gloo barrier."""

import itertools
import json
import re
import signal

import pytest

from tests.stand_ins.delaying_proxy import DelayingProxy
from tests.trainer_support.benchmarks import ORDERS, SAMPLES, fill, readers, samples_read
from tests.trainer_support.gateway import CUT_OFF
from tests.trainer_support.processes import free_port, wait_until
from tuneup.cli.storage_report.command import read_report
from tuneup_trainer.storage import open_store

DELAY_MS = 100


@pytest.fixture
def start(tmp_path):
    with readers(tmp_path, fresh=False) as start:
        yield start


@pytest.fixture
def proxy(storage_server, monkeypatch):
    with DelayingProxy(f"http://{storage_server}") as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
        yield proxy


@pytest.fixture
def settings(storage_server, bucket):
    data = fill(open_store(f"gs://{bucket}/data", emulator=storage_server))
    open_store(f"gs://{bucket}/data-other", emulator=storage_server).write("x", bytes(1000))
    return {"prefixes": data, "output": f"gs://{bucket}/label/job"}


def downloads(server):
    return [request for request in server.requests if "alt=media" in request.path]


@pytest.mark.parametrize(
    ("order", "requests"), [("Sequential", 4), ("FileRandom", 4), ("FullRandom", 20)]
)
def test_each_order_reads_the_right_bytes_in_its_own_way(settings, proxy, order, requests):
    read = samples_read(**settings, read_order=order, background_threads=1)
    assert sorted(sample.data for sample in read) == sorted(SAMPLES)
    assert len(downloads(proxy)) == requests


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("fault", [503, CUT_OFF])
def test_passing_faults_change_no_byte(settings, gateway, order, fault):
    faults = itertools.chain([fault, None, fault], itertools.repeat(None))
    gateway.rule = lambda request: next(faults) if "alt=media" in request.path else None
    read = samples_read(**settings, read_order=order, background_threads=1)
    assert sorted(sample.data for sample in read) == sorted(SAMPLES)
    assert len(downloads(gateway)) == (20 if order == "FullRandom" else 4) + 2


# Sequential opens four objects for its twenty samples.
@pytest.mark.parametrize(
    ("order", "figure"), [("Sequential", "p90"), ("FileRandom", "min"), ("FullRandom", "min")]
)
def test_an_injected_delay_appears_in_the_percentiles(start, settings, proxy, order, figure):
    proxy.seconds, proxy.only = DELAY_MS / 1000, "/data/"
    start(settings | {"read_order": order, "background_threads": 1}).ends_with(0)
    (benchmark,) = read_report(settings["output"]).benchmarks
    assert getattr(benchmark.latency_ms, figure) >= DELAY_MS
    assert max(m.latency_ms.p99 for m in benchmark.minutes if m.samples) >= DELAY_MS
    assert benchmark.waiting_share * benchmark.seconds >= 2 * proxy.seconds
    assert benchmark.samples == 20


def test_a_grant_that_arrives_late_is_not_measured(start, settings, gateway):
    refusals = iter([403] * 3)
    gateway.rule = lambda request: next(refusals, None) if "/o/data/" in request.path else None
    assert "403 Forbidden" in start(settings).ends_with(0).log
    assert read_report(settings["output"]).benchmarks[0].retries == 0


@pytest.mark.parametrize(("status", "words"), [(404, "is gone"), (403, "objectViewer")])
def test_a_reader_that_storage_refuses_exits_3(start, settings, proxy, status, words):
    proxy.status, proxy.only = status, "/data/deep/"
    reader = start(settings | {"storage": {"patience_seconds": 3}}).ends_with(3)
    assert words in reader.termination_log.read_text()
    assert "deep/er/d" in read_report(settings["output"]).benchmarks[0].failure


def test_a_prefix_with_no_objects_exits_2(start, settings, proxy):
    reader = start(settings | {"prefixes": settings["prefixes"][:-1]}).ends_with(2)
    assert "holds no objects" in reader.termination_log.read_text()


def test_readers_generate_together_and_stay_within_their_grants(start, settings, bucket, proxy):
    made = f"gs://{bucket}/made"
    settings |= {"generate": {"objects": 9, "size": "1Ki"}, "generate_to": made}
    for reader in [start(settings, rank, 2) for rank in (0, 1)]:
        reader.ends_with(0)

    allowed = {"list": {"data", "made"}, "GET": {"data", "made", "label"}}
    used = {}
    for request in proxy.requests:
        named = re.search(r'(/o/|prefix=|"name": ")([^/]+)/', f"{request.path} {request.body}")
        assert named, f"{request.path} is about a whole bucket"
        used.setdefault("list" if named[1] == "prefix=" else request.method, set()).add(named[2])
    assert used == allowed | {"POST": {"made", "label"}, "DELETE": {"label"}}
    assert len(open_store(made).list()) == 9
    (benchmark,) = read_report(f"gs://{bucket}/label/").benchmarks
    assert (benchmark.name, benchmark.samples, benchmark.missing_ranks) == ("job", 40, [])


def group(start, settings, **variables):
    variables["TUNEUP_COORDINATOR"] = f"127.0.0.1:{free_port()}"
    return lambda rank, **own: start(settings | {"barrier": True}, rank, 2, **variables, **own)


def test_at_a_barrier_a_slow_rank_holds_the_other_back(start, bucket, gateway, proxy):
    proxy.seconds, proxy.only = 0.4, "/made/"
    settings = {
        "generate": {"objects": 4, "size": 1000},
        "generate_to": f"gs://{bucket}/made",
        "output": f"gs://{bucket}/out",
        "read_order": "FullRandom",
        "background_threads": 4,
    }
    member = group(start, settings)
    fast, slow = member(0, STORAGE_EMULATOR_HOST=gateway.url), member(1)
    fast.ends_with(0), slow.ends_with(0)
    uploads = [sum(r.uploads("made/") for r in server.requests) for server in (gateway, proxy)]
    assert uploads == [2, 2]
    first, second = read_report(settings["output"]).benchmarks[0].ranks
    assert second.latency_ms.min >= 400
    assert first.seconds >= 4 * proxy.seconds
    assert first.barrier_share > 0
    assert "Already measured" in member(1).ends_with(0).log


def test_a_failed_rank_fails_the_other_with_its_cause(start, settings, gateway, proxy):
    member = group(start, settings | {"steps": 10**9}, TUNEUP_LINGER_SECONDS=600)
    other, failing = member(0, STORAGE_EMULATOR_HOST=gateway.url), member(1)
    wait_until(lambda: "Step 1 " in failing.log, while_alive=failing)
    proxy.status, proxy.only = 404, "/data/"
    cause = failing.ends_with(3).termination_log.read_text()
    assert other.ends_with(3).termination_log.read_text() == f"Another reader failed: {cause}"
    left = json.loads(open_store(settings["output"]).read("failure.json"))
    assert (left["rank"], left["message"]) == (1, cause)


def test_a_killed_rank_interrupts_the_other_which_lingers(start, settings, proxy):
    member = group(start, settings | {"steps": 10**9}, TUNEUP_LINGER_SECONDS=600)
    killed, other = member(0), member(1)
    wait_until(lambda: "Step 1 " in other.log, while_alive=other)
    killed.send(signal.SIGKILL)
    wait_until(lambda: "Waiting up to 600 s" in other.log, while_alive=other)
    assert other.alive
    other.send(signal.SIGTERM)
    assert "Lost another reader" in other.ends_with(143).termination_log.read_text()
    assert open_store(settings["output"]).list() == []
