"""Whole nodes, each with its own launcher and torchrun, as a controller starts and loses them."""

import json
import signal

import psutil
import pytest

from tests.trainer_support.processes import free_port, wait_until
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import save_tiny_model

ENDLESS = {"train": {"max_steps": 100_000}}
LINGERING = "so that the cause is seen first"


@pytest.fixture
def replica(start):
    """Starts one replica of a TFJob with a chief, workers and a parameter server."""
    chief = f"127.0.0.1:{free_port()}"

    def replica(run, rank, nodes=2, **options):
        # Only the chief's name may be needed: another's resolves only while its pod is ready.
        cluster = {"chief": [chief], "worker": ["unused:1"] * (nodes - 1), "ps": ["unused:1"]}
        task = {"type": "worker", "index": rank - 1} if rank else {"type": "chief", "index": 0}
        config = json.dumps({"cluster": cluster, "task": task})
        return start(run, forked_workers=1, TF_CONFIG=config, **options)

    return replica


def wait_for_line(trainer, words):
    wait_until(lambda: words in trainer.log, while_alive=trainer)
    return trainer


def test_replicas_that_restart_one_by_one_meet_again_and_lose_nothing(tmp_path, replica):
    changes = {"train": {"max_steps": 80}, "checkpoint": {"every_steps": 10}}
    whole, run = (make_run(tmp_path, name=name, **changes) for name in ("whole", "out"))
    chief, worker = (replica(run, rank, TUNEUP_LINGER_SECONDS=3600) for rank in (0, 1))
    wait_until(lambda: run.metrics, while_alive=chief)
    assert worker.send(signal.SIGTERM).wait() == 143, worker.log
    assert LINGERING not in worker.log

    wait_for_line(chief, LINGERING)
    saved = run.saved_steps[-1]
    worker = wait_for_line(replica(run, 1), "Waiting for node 0")  # It cannot join the old chief.
    assert chief.alive
    assert chief.send(signal.SIGTERM).wait() == 143, chief.log
    assert not run.store.exists("failure.json")

    assert f"Resuming after step {saved}" in replica(run, 0).finish().log
    worker.finish()
    for each in [replica(whole, rank) for rank in (0, 1)]:
        each.finish()
    assert (run.adapter_bytes, run.history) == (whole.adapter_bytes, whole.history)
    assert (run.result["starts"], run.result["settings"]["processes"]) == (2, 2)
    kept = {
        node: [text for name, text in run.kept_log.items() if f"-node{node}-" in name]
        for node in (0, 1)
    }
    assert ["Resuming after step" in text for text in kept[0]] == [False, True]
    assert ["Interrupted." in text for text in kept[1]] == [True, False]


def test_when_node_0_vanishes_the_other_lingers_and_then_asks_for_a_restart(tmp_path, replica):
    run = make_run(tmp_path, **ENDLESS)
    chief, worker = (replica(run, rank, TUNEUP_LINGER_SECONDS=1) for rank in (0, 1))
    wait_until(lambda: run.metrics, while_alive=chief)
    (process,) = psutil.Process(chief.pid).children()
    chief.send(signal.SIGKILL)
    process.kill()
    assert worker.wait() == 143, worker.log
    assert "Lost another process" in worker.log
    assert LINGERING in worker.log
    assert not run.store.exists("failure.json")


def test_a_crash_is_the_first_exit_and_node_0_stores_it(tmp_path, replica):
    run = make_run(tmp_path, **ENDLESS)
    chief, worker = (replica(run, rank, TUNEUP_LINGER_SECONDS=3600) for rank in (0, 1))
    wait_until(lambda: run.metrics, while_alive=chief)
    psutil.Process(worker.pid).children()[0].kill()
    assert worker.wait() == 1, worker.log
    wait_for_line(chief, LINGERING)
    assert run.json("failure.json")["message"].startswith("Node 1: Process 1 ended with SIGKILL")
    assert run.saved_steps == [len(run.metrics)]
    assert chief.send(signal.SIGTERM).wait() == 143


def test_bad_input_on_one_node_ends_every_node_with_its_code(tmp_path, replica):
    """The model's folder is missing on the last node alone."""
    runs = []
    for rank in range(3):
        (folder := tmp_path / f"node-{rank}").mkdir()
        runs.append(make_run(folder, model="./model", output=tmp_path / "out"))
        if rank < 2:
            save_tiny_model(folder / "model")
    nodes = [replica(run, rank, 3, TUNEUP_LINGER_SECONDS=3600) for rank, run in enumerate(runs)]
    assert [node.wait() for node in nodes] == [2, 2, 2], [node.log for node in nodes]
    failure = runs[0].json("failure.json")
    assert (failure["cause"], failure["message"][:13]) == ("bad_input", "Node 2: model")
    assert all("is not a folder" in node.log for node in nodes)


def test_bad_input_on_node_0_before_its_processes_meet_ends_the_other_too(tmp_path, replica):
    run = make_run(tmp_path)
    run.store.write("adapter/adapter_config.json", b"{}")
    nodes = [replica(run, rank) for rank in (0, 1)]
    assert [node.wait() for node in nodes] == [2, 2], [node.log for node in nodes]
    assert all("already holds adapter/" in node.log for node in nodes)


def test_a_waiting_node_ends_at_a_signal(tmp_path, replica):
    worker = replica(make_run(tmp_path), 1, TUNEUP_LINGER_SECONDS=3600)
    assert wait_for_line(worker, "Waiting for node 0").send(signal.SIGTERM).wait() == 143


def test_a_malformed_time_to_linger_is_refused_before_any_waiting(tmp_path, replica):
    worker = replica(make_run(tmp_path), 1, TUNEUP_LINGER_SECONDS="30s")
    assert worker.wait() == 2
    assert "TUNEUP_LINGER_SECONDS" in worker.log
