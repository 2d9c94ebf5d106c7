"""A plan's grants against every request of its run. IAM and Cloud Storage are stand-ins."""

import functools
import json
import signal
import uuid

import pytest
import yaml
from typer.testing import CliRunner

from tests.support.iam import (
    CREATE,
    DELETE,
    GET,
    GET_BUCKET,
    LIST,
    UPDATE,
    allows,
    enforcing,
    needs,
)
from tests.support.stacks import settings
from tests.trainer_support.processes import stall_in_step, wait_until
from tests.trainer_support.runs import Run
from tests.trainer_support.servers import create_bucket
from tests.trainer_support.tiny import pairs, tiny_model, write_jsonl
from tuneup.cli import app
from tuneup.config.sources import from_file
from tuneup.pipeline import plan_and_check
from tuneup.plan.grants import READ, Grant
from tuneup_trainer.storage import open_store

SHORT = {
    "train": {"max_steps": 6, "batch_size": 4, "precision": "fp32"},
    "checkpoint": {"every_steps": 2, "keep": 1},
    "evaluate": {"samples": 0},
    "storage": {"patience_seconds": 5},
}


class Deployment:
    """What `up` would make of a stack with one run, in buckets that no other test uses."""

    def __init__(self, folder, server):
        self._folder, self._server = folder, server
        self.project, self._buckets = f"acme-{uuid.uuid4().hex[:8]}", set()

    def store(self, address):
        if (bucket := address.split("/")[2]) not in self._buckets:
            self._buckets.add(bucket)
            create_bucket(self._server, bucket)
        return open_store(address, emulator=self._server)

    def put(self, address, content):
        folder, _, name = address.rpartition("/")
        self.store(folder).write(name, content)

    def exists(self, bucket, name):
        return self.store(f"gs://{bucket}").exists(name)

    @property
    def objects(self):
        return {(b, name) for b in self._buckets for name in self.store(f"gs://{b}").list()}

    def deploy(self, name, recipe):
        """The run's plan, and the run as its pod is given it."""
        config = settings(runs={name: SHORT | recipe}) | {"gcp:project": self.project}
        stack = self._folder / "Pulumi.dev.yaml"
        stack.write_text(yaml.safe_dump({"config": config}))
        plan = plan_and_check(from_file(stack), offline=True).plan
        for upload in plan.runs[name].uploads:
            for file, path in upload.files:
                self.put(f"{plan.names.uploads}/{upload.digest}/{file}", path.read_bytes())

        rendered = CliRunner().invoke(app, ["render", "--file", str(stack)]).stdout
        (job,) = (each for each in yaml.safe_load_all(rendered) if each and each["kind"] == "Job")
        variables = job["spec"]["template"]["spec"]["containers"][0]["env"]
        (document,) = (each["value"] for each in variables if each["name"] == "TUNEUP_RUN")
        file = self._folder / f"{name}.json"
        file.write_text(json.dumps(json.loads(document) | {"device": "cpu"}))
        return plan.runs[name], Run(file, self.store(plan.runs[name].output))


@pytest.fixture
def deployment(tmp_path, storage_server):
    return Deployment(tmp_path, storage_server)


@pytest.fixture
def places(deployment, tmp_path, start, gateway):
    """Inputs of every kind, among neighbours with nearly their names, and a finished run."""
    data, models = (f"gs://{deployment.project}-{name}" for name in ("texts", "models"))
    rows = write_jsonl(tmp_path / "rows.jsonl", pairs()).read_bytes()
    for name in ["rows.jsonl", "rows.jsonl.bak", "parts/a.jsonl", "parts-old/a.jsonl"]:
        deployment.put(f"{data}/{name}", rows)
    for name in ["held/é 1.jsonl", "held/other.jsonl"]:
        deployment.put(f"{data}/{name}", rows)
    for path in tiny_model().iterdir():
        for folder in ("tiny", "tiny-private"):
            deployment.put(f"{models}/{folder}/{path.name}", path.read_bytes())
    recipe = {"model": f"{models}/tiny", "data": {"train": f"{data}/rows.jsonl"}}
    earlier, run = deployment.deploy("earlier", recipe | {"export": {"merged": True}})
    start(run).finish()
    return {"data": data, "models": models, "earlier": earlier.output, "local": tiny_model()}


def whole_life(run, start):
    """Start, checkpoint, be preempted, resume, finish, and be started once more."""
    marker = run.file.with_name("stalled")
    first = start(run, prepare=functools.partial(stall_in_step, 4, marker))
    wait_until(lambda: marker.exists() and run.saved_steps == [2], while_alive=first)
    assert first.send(signal.SIGTERM).wait() == 143, first.log
    assert "Resuming after step 3" in start(run).finish().log
    assert "Already finished" in start(run).finish().log


def refused(grants, requests):
    needed = set().union(*map(needs, requests))
    return {need for need in needed if not allows(grants, *need)}


def under(objects, *prefixes):
    """A prefix that ends in $ names one object."""
    return {(b, name) for b, name in objects if f"gs://{b}/{name}$".startswith(prefixes)}


# Each recipe, and everything outside its own output that it may read.
CASES = {
    "another run's adapter": (
        """
        model: {models}/tiny
        lora: {{start_from: {earlier}/adapter}}
        data: {{train: {data}/rows.jsonl}}
        """,
        ["{models}/tiny/", "{earlier}/adapter/", "{data}/rows.jsonl$"],
    ),
    "another run's merged model, a folder and a glob": (
        """
        model: {earlier}/merged/
        export: {{merged: true}}
        data: {{train: {data}/parts, eval: "{data}/held/é*.jsonl"}}
        """,
        ["{earlier}/merged/", "{data}/parts/", "{data}/held/é 1.jsonl$"],
    ),
    "uploaded files": ("{{model: {local}, lora: false, data: {{train: rows.jsonl}}}}", []),
}


@pytest.mark.parametrize(("recipe", "inputs"), CASES.values(), ids=CASES)
def test_the_grants_allow_a_whole_run_and_no_more(
    deployment, places, gateway, start, recipe, inputs
):
    before = deployment.objects
    plan, run = deployment.deploy("reviews", yaml.safe_load(recipe.format(**places)))
    uploaded = deployment.objects - before
    deployment.put(f"{plan.output}-2/result.json", b"{}")
    gateway.requests.clear()
    gateway.rule = enforcing(plan.grants, deployment.exists)
    whole_life(run, start)

    assert refused(plan.grants, gateway.requests) == set()
    used = {need[0] for request in gateway.requests for need in needs(request)}
    assert used == {GET, LIST, CREATE, DELETE}
    for grant in plan.grants:
        without = enforcing([other for other in plan.grants if other != grant], deployment.exists)
        assert any(map(without, gateway.requests)), f"{grant} is not needed"

    objects = deployment.objects
    own = under(objects, f"{plan.output}/")
    declared = uploaded | under(objects, *(each.format(**places) for each in inputs))
    assert under(objects, f"{places['earlier']}/") - declared
    assert {each for each in objects if allows(plan.grants, GET, *each)} == own | declared
    for write in (CREATE, DELETE, UPDATE):
        assert {each for each in objects if allows(plan.grants, write, *each)} == own


def test_the_grants_allow_a_failure_and_an_upload_in_chunks(deployment, places, gateway, start):
    deployment.put(f"{places['data']}/bad.jsonl", b'{"text": ""}\n')
    recipe = {"model": f"{places['models']}/tiny", "data": {"train": f"{places['data']}/bad.jsonl"}}
    plan, run = deployment.deploy("reviews", recipe)
    gateway.requests.clear()
    assert start(run).wait() == 2
    assert run.json("failure.json")["cause"] == "bad_input"
    open_store(plan.output).write("checkpoints/large", bytes(30 << 20))  # No tiny model's is.
    assert "PUT" in {request.method for request in gateway.requests}
    assert refused(plan.grants, gateway.requests) == set()


def test_the_stand_in_refuses_what_iam_is_documented_to():
    prefix = 'resource.name.startsWith("projects/_/buckets/b/objects/in/")'
    narrow, wide = [Grant("read", "b", READ, prefix)], [Grant("read", "b", READ, None)]
    assert allows(narrow, GET, "b", "in/a")
    assert allows(wide, LIST, "b")
    assert not allows(narrow, GET, "b", "out/a")
    assert not allows(narrow, LIST, "b", "in/")
    assert not allows(wide, GET, "c", "in/a")
    assert not allows(wide, CREATE, "b", "in/a")
    assert not allows(wide, GET_BUCKET, "b")
