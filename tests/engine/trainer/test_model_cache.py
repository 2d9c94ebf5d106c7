"""Fetching weights, with the real clients. The hub, Cloud Storage and IAM are stand-ins."""

import functools
import json
import shutil
import threading
import uuid
from contextlib import suppress

import huggingface_hub
import pytest
import yaml
from transformers import AutoModelForCausalLM

from tests.support.iam import CREATE, DELETE, GET, LIST, UPDATE, allows, needs
from tests.support.stacks import settings
from tests.trainer_support.gateway import CUT_OFF, Gateway
from tests.trainer_support.hub import COMMIT, point_client_at, stand_in_hub
from tests.trainer_support.runs import make_run
from tests.trainer_support.servers import create_bucket
from tests.trainer_support.tiny import tiny_model
from tuneup.config.sources import from_file
from tuneup.pipeline import plan_and_check
from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.model.source import find_model
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.run import MODEL_CACHE
from tuneup_trainer.storage import StorageError, open_store

MODEL = "acme/tiny"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model in shards, beside the other forms of it that repositories carry."""
    folder = tmp_path_factory.mktemp("sharded") / "model"
    shutil.copytree(tiny_model(), folder, ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained(tiny_model()).save_pretrained(
        folder, max_shard_size="80KB"
    )
    unused = {"consolidated.safetensors": b"unused", "pytorch_model.bin": b"unused"}
    return {path.name: path.read_bytes() for path in folder.iterdir()} | unused


@pytest.fixture
def shards(files):
    found = {name: content for name, content in files.items() if name.startswith("model-")}
    assert len(found) > 1
    return found


@pytest.fixture
def hub(files):
    with (
        stand_in_hub({MODEL: files, "acme/gated": files}) as url,
        Gateway(url.removeprefix("http://")) as hub,
    ):
        yield hub


@pytest.fixture
def planned(tmp_path, storage_server, gateway, monkeypatch):
    project, stack = f"acme-{uuid.uuid4().hex[:8]}", tmp_path / "Pulumi.dev.yaml"
    config = settings({"model": MODEL}, storage={"cache_models": True}) | {"gcp:project": project}
    stack.write_text(yaml.safe_dump({"config": config}))
    plan = plan_and_check(from_file(stack), offline=True).plan
    create_bucket(storage_server, plan.names.data_bucket)
    monkeypatch.setenv(MODEL_CACHE, plan.runs["reviews"].workload.environment[MODEL_CACHE])
    return plan.runs["reviews"]


@pytest.fixture
def cache(planned, storage_server):
    address = f"{planned.workload.environment[MODEL_CACHE]}/{COMMIT}"
    return open_store(address, emulator=storage_server)


@pytest.fixture
def new_node(tmp_path, hub, monkeypatch):
    """Finds the model with an empty disk, and gives the weights that the disk then has."""

    def find(model=MODEL, **options):
        folder = tmp_path / uuid.uuid4().hex
        point_client_at(hub.url, folder, monkeypatch.setattr)
        hub.requests.clear()
        find_model(model, None, Inputs(folder, folder, patience=1), **options)
        for thread in threading.enumerate():
            if thread.name == "cache":
                thread.join()
        kept = (p for p in folder.rglob("*") if p.suffix in (".safetensors", ".bin", ".partial"))
        return {path.name: path.read_bytes() for path in kept}

    return find


def shards_taken_from(hub):
    names = {request.path.rpartition("/")[2] for request in hub.requests if request.method == "GET"}
    return {name for name in names if name.startswith("model-")}


def meet(server, count, wanted):
    """Holds each wanted request until `count` are under way."""
    together = threading.Barrier(count, timeout=30)

    def rule(request):
        if request.method == "GET" and wanted(request):
            with suppress(threading.BrokenBarrierError):
                together.wait()

    server.rule = rule
    return together


def test_the_first_start_fills_the_cache_and_the_next_trains_from_it(
    new_node, cache, shards, hub, gateway, planned, start, tmp_path
):
    assert new_node(weights=False) == {}
    assert new_node() == shards
    assert {name: cache.read(name) for name in cache.list()} == shards

    hub.requests.clear()
    together = meet(gateway, len(shards), lambda request: "alt=media" in request.path)
    run = make_run(tmp_path, model=MODEL)
    start(run, prepare=functools.partial(point_client_at, hub.url, tmp_path / "hf")).finish()
    assert shards_taken_from(hub) == set()
    assert not together.broken
    assert run.result["provenance"]["model_revision"] == COMMIT
    assert run.json("adapter/adapter_config.json")["base_model_name_or_path"] == MODEL

    needed = set().union(*map(needs, gateway.requests))
    assert {need[0] for need in needed} == {GET, CREATE}
    assert all(allows(planned.grants, *need) for need in needed)
    _, bucket, name = next(iter(needed))
    assert not any(allows(planned.grants, verb, bucket, name) for verb in (DELETE, UPDATE))
    assert allows(planned.grants, LIST, bucket), "or a miss may be a 403"
    of_another = name.replace("--tiny/", "--tiny-gated/")
    assert not any(allows(planned.grants, verb, bucket, of_another) for verb in (GET, CREATE))


@pytest.mark.parametrize("change", [lambda c: c[:-1], lambda c: c[:-1] + bytes([c[-1] ^ 1])])
def test_a_file_that_is_not_the_hubs_is_never_used(new_node, cache, shards, hub, caplog, change):
    wrong = min(shards)
    for name, content in shards.items():
        cache.write(name, change(content) if name == wrong else content)
    assert new_node() == shards
    assert shards_taken_from(hub) == {wrong}
    assert f"{cache.address}/{wrong} differs from the hub's file. Delete it." in caplog.text


@pytest.mark.parametrize("fault", [403, CUT_OFF])
def test_a_failing_cache_leaves_the_hub(new_node, cache, shards, gateway, caplog, fault):
    cache.write(min(shards), shards[min(shards)])
    gateway.rule = lambda request: fault if fault == 403 or "alt=media" in request.path else None
    assert new_node() == shards
    assert "from the hub, and not from the cache" in caplog.text


def test_the_cache_does_not_open_a_gated_model(new_node, cache, shards, gateway):
    for name, content in shards.items():
        cache.write(name, content)
    with pytest.raises(BadInput, match="is gated"):
        new_node("acme/gated")
    assert gateway.requests == []


def test_shards_come_from_the_hub_together(new_node, hub, shards):
    together = meet(hub, len(shards), lambda request: request.path.endswith(".safetensors"))
    assert new_node() == shards
    assert not together.broken


def test_a_model_that_is_here_needs_no_hub(hub, shards, tmp_path, monkeypatch):
    point_client_at(hub.url, tmp_path, monkeypatch.setattr)
    online = find_model(MODEL, None, Inputs(tmp_path, tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert find_model(MODEL, None, Inputs(tmp_path, tmp_path)) == online


def test_a_large_file_in_a_bucket_comes_in_slices_or_not_at_all(
    new_node, bucket, storage_server, gateway, shards, monkeypatch, tmp_path
):
    model, content = open_store(f"gs://{bucket}/m", emulator=storage_server), shards[min(shards)]
    model.write("config.json", json.dumps({}).encode())
    model.write("model.safetensors", content)
    monkeypatch.setattr("tuneup_trainer.storage.bucket.SLICE_BYTES", len(content) // 4 + 1)

    def is_a_slice(request):
        return "range" in map(str.lower, request.headers)

    together = meet(gateway, 4, is_a_slice)
    assert new_node(model.address) == {"model.safetensors": content}
    assert not together.broken
    assert sum(map(is_a_slice, gateway.requests)) == 4

    gateway.rule = lambda request: 400 if is_a_slice(request) else None
    with pytest.raises(StorageError, match=r"model\.safetensors"):
        find_model(model.address, None, Inputs(tmp_path, tmp_path / "failed", patience=1))
    assert [path.name for path in (tmp_path / "failed/model").iterdir()] == ["config.json"]
