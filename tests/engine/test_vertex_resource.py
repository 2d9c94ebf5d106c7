"""`VertexJob` under the real Pulumi engine, against the stand-in for Vertex AI."""

import json
import math
import os
import subprocess
import sys

import pytest

from sandbox.cache import ROOT
from sandbox.tools import NO_CLOUD
from tests.stand_ins.vault import SECRETS_PROVIDER
from tests.stand_ins.vertex_ai import FakeVertex
from tests.support.project import eventually, kill_with_its_children, needs_sandbox
from tests.support.quick_project import quick_start

pytestmark = needs_sandbox

PROGRAM = """
import json
from pathlib import Path

import pulumi

from tuneup.providers.vertex import VertexJob
from tuneup.backends.vertex.api import VertexAccess

given = json.loads(Path("given.json").read_text())
job = VertexJob("reviews", VertexAccess(**given["access"]), given["request"])
pulumi.export("job", job.job_name)
"""
TRAINER = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: (os.write(1, b"saved\\n"), os._exit(143)))
os.write(1, b"training\\n")
time.sleep(3600)
"""
UP = ("up", "--yes", "--skip-preview")
DESTROY = ("destroy", "--yes", "--skip-preview")


class Stack:
    def __init__(self, folder, fake):
        self._folder, self._fake = folder, fake
        runtime = {"name": "python", "options": {"virtualenv": str(ROOT / ".venv")}}
        (folder / "Pulumi.yaml").write_text(json.dumps({"name": "tiny", "runtime": runtime}))
        (folder / "__main__.py").write_text(PROGRAM)
        self.declare("first")
        self.pulumi("stack", "init", "dev", f"--secrets-provider={SECRETS_PROVIDER}")

    def declare(self, fingerprint):
        pool = {
            "machineSpec": {"machineType": "n1-standard-4"},
            "replicaCount": 1,
            "containerSpec": {"imageUri": "trainer", "command": [sys.executable, "-c", TRAINER]},
        }
        labels = {"tuneup-stack": "dev", "tuneup-run": "reviews", "tuneup-request": fingerprint}
        self.request = {
            "displayName": "reviews",
            "labels": labels,
            "jobSpec": {"workerPoolSpecs": [pool]},
        }
        access = {"project": "acme", "region": "us-central1", "endpoint": self._fake.endpoint}
        given = {"access": access, "request": self.request}
        (self._folder / "given.json").write_text(json.dumps(given))

    def start(self, *arguments):
        settings = {
            "PULUMI_HOME": str(self._folder / "home"),
            "PULUMI_BACKEND_URL": self._folder.as_uri(),
        }
        quick = quick_start(os.environ["PYTHONPATH"])
        return subprocess.Popen(
            ["pulumi", *arguments, "--non-interactive", "--color=never"],
            cwd=self._folder,
            env=os.environ | NO_CLOUD | self._fake.environment | settings | quick,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def pulumi(self, *arguments, fails=False):
        process = self.start(*arguments)
        try:
            output, errors = process.communicate(timeout=600)
        finally:
            kill(process)
        assert (process.returncode != 0) == fails, output + errors
        return output + errors if fails else output

    def state(self):
        return json.loads(self.pulumi("stack", "export"))["deployment"]

    def job_ids(self):
        resources = self.state().get("resources") or []
        return [each["id"] for each in resources if each["type"].endswith(":VertexJob")]


def kill(process):
    """With its plugins, which are in process groups of their own, as when a CI runner is lost."""
    if process.poll() is None:
        kill_with_its_children(process)
        process.communicate()


def names(fake):
    return [job["name"] for job in fake.jobs]


def writes(fake):
    return [call for call in fake.calls if call in ("create", "cancel", "delete")]


@pytest.fixture
def fake():
    with FakeVertex(run=True) as fake:
        yield fake


@pytest.fixture
def stack(tmp_path, fake):
    return Stack(tmp_path, fake)


def test_an_up_killed_after_the_post_is_taken_up_by_the_next(stack, fake):
    fake.hold_reply("create")
    up = stack.start(*UP)
    try:
        eventually(lambda: fake.jobs or up.poll() is not None)
        assert up.poll() is None, up.communicate()
    finally:
        kill(up)
    fake.heal()
    [started] = names(fake)
    assert stack.job_ids() == []
    assert [each["type"] for each in stack.state()["pending_operations"]] == ["creating"]

    stack.pulumi("cancel", "--yes")  # the killed engine left its lock
    stack.pulumi(*UP)
    assert stack.job_ids() == names(fake) == [started]
    assert writes(fake) == ["create"]
    assert stack.pulumi("stack", "output", "job").strip() == started


def test_refresh_keeps_a_job_until_it_is_gone(stack, fake):
    stack.pulumi("preview")
    assert fake.calls == []
    stack.pulumi(*UP)
    [first] = names(fake)
    assert fake.requests == [stack.request]
    stack.pulumi(*UP, "--refresh", "--expect-no-changes")

    fake.forget(first)
    stack.pulumi("refresh", "--yes", "--skip-preview")
    assert stack.job_ids() == []
    stack.pulumi(*UP)
    assert stack.job_ids() == names(fake) != [first]
    assert writes(fake) == ["create", "create"]


def test_destroy_cancels_and_then_deletes(stack, fake):
    stack.pulumi(*UP)
    [name] = names(fake)
    eventually(lambda: fake.log(name))
    stack.pulumi(*DESTROY)
    assert writes(fake) == ["create", "cancel", "delete"]
    assert fake.log(name).split() == ["training", "saved"]
    assert stack.job_ids() == fake.jobs == []


def test_a_replaced_job_goes_before_the_next_starts(stack, fake):
    stack.pulumi(*UP)
    stack.declare("second")
    stack.pulumi(*UP)
    stack.pulumi(*UP, "--replace", "**:VertexJob::reviews")
    assert writes(fake) == ["create", "cancel", "delete"] * 2 + ["create"]
    assert stack.job_ids() == names(fake)
    assert [job["state"] for job in fake.jobs] == ["JOB_STATE_RUNNING"]


def test_a_refusal_reaches_the_user_with_its_remedy(stack, fake):
    fake.fail("create", 403, "Permission denied.", times=math.inf)
    shown = stack.pulumi(*UP, fails=True)
    assert "Permission denied. Whoever deploys needs roles/aiplatform.user" in shown
    assert "providers/vertex.py" not in shown  # no traceback
    assert stack.job_ids() == fake.jobs == []
