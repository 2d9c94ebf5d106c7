"""`tuneup verify` on a deployed stack. IAM is a stand-in, and no device is behind the GPUs."""

import re
import signal
import subprocess
import sys

import pytest

from sandbox.cluster import BRIDGE_ADDRESS, STORAGE
from tests.stand_ins.delaying_proxy import DelayingProxy
from tests.support.iam import enforcing
from tests.support.project import ended, eventually, items, kubectl, needs_sandbox, store, uid
from tests.support.trials import checks_in, with_verdict
from tuneup.plan.grants import Grant

pytestmark = needs_sandbox
NO_NODE = "The cluster has no node with the GPU nvidia-tesla-t4"


@pytest.fixture(scope="module")
def scene(new_scene):
    """`tiny` has not been submitted, and `waiting` has, but no node has its GPU."""
    scene = new_scene()
    with DelayingProxy(STORAGE, bind=f"{BRIDGE_ADDRESS}:0") as proxy:
        tiny = scene.run(submit=False) | scene.placed({"memory": "2Gi"}, storage=proxy.url)
        waiting = scene.run(compute={"gpu": "t4", "gpus": 2, "memory": "4Gi"})
        scene.declare({"tiny": tiny, "waiting": waiting})
        scene.up()
        grants = [
            Grant("", each["bucket"], each["role"], each.get("condition", {}).get("expression"))
            for each in scene.google_resources(":BucketIAMMember")
            if each["member"].endswith("/sa/tiny-trainer")
        ]
        proxy.rule = enforcing(grants, lambda bucket, name: store(f"gs://{bucket}").exists(name))
        yield scene


def everything(scene):
    buckets = [store(f"gs://{each['name']}") for each in scene.google_resources(":Bucket")]
    objects = items("jobs,pods", scene.namespace)
    return scene.state(), [each.entries() for each in buckets], sorted(map(uid, objects))


def test_a_stack_passes_before_its_first_run_and_is_left_as_it_was(scene):
    eventually(lambda: scene.pods("waiting"))
    before = everything(scene)
    (tiny,) = (x for x in scene.state() if x["urn"].endswith(":Run::tiny"))
    assert len(tiny["outputs"]["requests"]) == 2
    code, printed, news = ended(scene.start("verify", "tiny", "--yes"))
    print(news, printed)  # for when it fails
    assert code == 0
    verdicts = dict(re.findall(r"^(\S.{13})(.{14})", printed.partition("DETAIL\n")[2], re.M))
    assert {name.strip() for name in verdicts if verdicts[name].strip() != "ok"} == {"gpu"}
    assert len(verdicts) == 12
    assert everything(scene) == before


def test_a_killed_trial_has_a_deadline_troubles_no_up_and_goes_with_the_next(scene):
    def policies():
        names = kubectl("get", "networkpolicies", "-n", scene.namespace, "-o=name").split()
        return [name for name in names if "/verify-" in name]

    before = everything(scene)
    killed = scene.start("verify", "waiting", "--yes")
    eventually(policies)
    killed.kill()
    ended(killed)
    (left,) = (job for run, job in scene.jobs().items() if run != "waiting")
    assert left["spec"]["activeDeadlineSeconds"] == 1800
    assert scene.preview().steps == []

    # Not through the fork server, which passes on no signal.
    tuneup = [sys.executable, "-c", "from tuneup.cli import app; app()"]
    interrupted = subprocess.Popen(
        [*tuneup, "verify", "waiting", "--yes", "--json", "--stack", scene.stack],
        cwd=scene.folder,
        env=scene.variables(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert any(NO_NODE in line for line in interrupted.stderr)
    interrupted.send_signal(signal.SIGINT)
    code, printed, _ = ended(interrupted)
    checks = checks_in(printed)
    assert (code, with_verdict(checks, "ok")) == (130, ["access", "submit", "clean-up"])
    assert NO_NODE in checks["start"]["message"]
    assert everything(scene) == before
    eventually(lambda: not policies())
