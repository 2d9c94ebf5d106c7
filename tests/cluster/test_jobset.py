"""Runs on several pods, under the real JobSet controller."""

import json

import pytest
from safetensors.torch import load

from tests.cluster.groups import evict_midway, result_of, wait_for_end
from tests.support.controllers import running
from tests.support.project import log_of, needs_sandbox, uid
from tests.trainer_support.runs import largest_difference

pytestmark = [needs_sandbox, pytest.mark.slow]


@pytest.fixture(scope="module", autouse=True)
def controllers():
    with running("jobset"):
        yield


def test_a_jobset_that_loses_a_pod_ends_as_an_undisturbed_one_does(new_scene):
    scene = new_scene()
    run = scene.run(
        train={"max_steps": 120, "batch_size": 4},
        lora={"dropout": 0.1},
        checkpoint={"every_steps": 10},
        compute={"nodes": 2, "retries": 0, "cpu": 0.1},
    )
    scene.declare({"disturbed": run})
    scene.up()
    before = evict_midway(scene, "disturbed")
    scene.declare({"disturbed": run | {"wait": True}, "calm": run | {"wait": True}})
    scene.up()

    # One Job, and so one deadline, saw the run through.
    after = [pod for pod in scene.pods("disturbed") if pod["status"]["phase"] == "Succeeded"]
    assert len({pod["metadata"]["ownerReferences"][0]["uid"] for pod in before + after}) == 1
    assert len(set(map(uid, before + after))) == 4
    assert "Resuming after step" in log_of(after[0])
    outputs = [scene.output_of(name) for name in ["disturbed", "calm"]]
    assert [result_of(output)["starts"] for output in outputs] == [2, 1]
    assert json.loads(outputs[0].read("record.json"))["settings"]["processes"] == 2
    adapters = [load(output.read("adapter/adapter_model.safetensors")) for output in outputs]
    assert largest_difference(*adapters) == 0

    code, found = scene.status()
    assert (code, found["disturbed"]["restarts"], found["calm"]["restarts"]) == (0, 1, 0)
    assert found["disturbed"]["cost"]["dollars"] > 0
    log = scene.tuneup("logs", "disturbed")
    events = ["node1 | warning: Interrupted.", "node0 | Resuming after step", "node0 | Finished"]
    assert sorted(events, key=log.index) == events


def test_bad_input_fails_a_jobset_at_once_and_a_crash_uses_its_retries(new_scene):
    scene = new_scene()
    rows = scene.folder / "rows.jsonl"
    rows.write_text(rows.read_text() + '{"prompt": "cut off\n')
    crash = {"command": ["python", "-c", "raise SystemExit(1)"]}
    scene.declare(
        {
            "bad": scene.run(compute={"nodes": 2, "cpu": 0.1}, wait=True, waive=["data"]),
            "crash": crash | scene.placed({"nodes": 2, "retries": 1}),
        }
    )
    assert "rows.jsonl:41" in scene.up(fails=True).messages
    assert wait_for_end(scene, "jobsets", "crash") == {"Failed"}
    restarts = {run: each["status"]["restarts"] for run, each in scene.jobs("jobsets").items()}
    assert restarts == {"bad": 0, "crash": 1}


def test_a_users_torchrun_needs_no_flags_in_a_jobset(new_scene):
    scene = new_scene()
    program = (
        "import torch, torch.distributed as d; d.init_process_group('gloo'); "
        "total = torch.tensor(d.get_rank() + 1); d.all_reduce(total); print('sum', int(total))"
    )
    command = ["python", "-m", "torch.distributed.run", "--no-python", "python", "-c", program]
    scene.declare({"mine": {"command": command, "wait": True} | scene.placed({"nodes": 2})})
    scene.up()
    assert ["sum 3" in log_of(pod) for pod in scene.pods("mine")] == [True, True]
