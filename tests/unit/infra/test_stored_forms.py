"""What users' state and buckets depend on. A failure here means that an upgrade would hurt them."""

import base64
import importlib
import pickle

import pytest
from pulumi.dynamic.dynamic import serialize_provider

from tests.support.releases import copy_inputs, each_release
from tests.support.stacks import settings, shipped
from tuneup.backends.fingerprint import fingerprint, requests_in
from tuneup.config.sources import from_file
from tuneup.observe.state import StackState, resources_in
from tuneup.pipeline import plan_and_check
from tuneup.plan.runs import earlier_forms
from tuneup.plan.variants import on_each_image


def test_run_ids_never_change(run_plan, tmp_path):
    (tmp_path / "rows.jsonl").write_bytes(b'{"text": "Hello."}\n')
    assert run_plan(settings()).id == "reviews-58107f84"
    local = {"data": {"train": "rows.jsonl"}, "train": {"learning_rate": "2e-4"}}
    assert run_plan(settings(local)).id == "reviews-ba292ad0"


def test_the_ids_of_commands_and_benchmarks_never_change(plan):
    kubeflow = shipped("kubeflow")
    args = kubeflow["tuneup:runs"]["sentiment"]["args"]
    args[:] = [each.replace("trainers.replicas", "worker.replicas") for each in args]  # as released
    ids = [
        run.id for each in [kubeflow, shipped("storage-bench")] for run in plan(each).runs.values()
    ]
    assert ids == [
        "classifier-17d206ec",
        "sentiment-83ac187e",
        "ranks-f7736ae7",
        "readers-6cfc2b9a",
    ]


@each_release
def test_each_released_workload_is_known_by_its_fingerprint(release, tmp_path):
    copy_inputs(release, tmp_path)
    file = tmp_path / f"Pulumi.v{release.name.replace('.', '-')}.yaml"
    file.write_text((release / "stack.yaml").read_text())
    plan = plan_and_check(from_file(file), offline=True).plan
    state = StackState.of(resources_in((release / "state.json").read_text()))
    sizes = set(map(requests_in, state.fingerprints))
    runs = [run.with_requests(each, plan.stack) for run in plan.runs.values() for each in sizes]
    runs = [form for run in runs for form in on_each_image(run, plan.stack)]
    forms = [form for run in runs for form in [run, *earlier_forms(plan, run)]]
    assert len(state.fingerprints) == len(state.workloads)
    assert state.fingerprints <= {fingerprint(plan, form) for form in forms}


def test_the_names_of_pools_and_accounts_never_change(plan):
    planned = plan(shipped("cluster"), "cluster")
    assert [pool.name for pool in planned.node_pools] == ["g2-standard-8-spot-d3a5f6"]
    assert planned.names.node_account == "tuneup-cluster-nodes-ed7868"
    assert planned.names.identity_pool == "k8s-tuneup-cluster-4f764c"


@pytest.mark.parametrize(
    "path",
    [
        "completion.CompletionProvider",
        "finish.FinishProvider",
        "gpu.GpuChoiceProvider",
        "guard.GuardProvider",
        "image.ImageProvider",
        "image.PinProvider",
        "pause.PauseProvider",
        "records.ChoiceProvider",
        "records.ReleaseProvider",
        "stop.StopProvider",
        "storage.BucketMarkProvider",
        "storage.EmulatedBucketProvider",
        "storage.OutputFolderProvider",
        "storage.UploadProvider",
        "vertex.VertexJobProvider",
    ],
)
def test_state_holds_each_provider_as_its_import_path_alone(path):
    module, name = f"tuneup.providers.{path}".rsplit(".", 1)
    provider = getattr(importlib.import_module(module), name)
    stored = base64.b64decode(serialize_provider(provider()))
    assert module.encode() in stored
    assert len(stored) < 200
    assert type(pickle.loads(stored)) is provider
