"""Preview and the trainer judge an adapter's base alike. The hub and storage are stand-ins."""

import json
import shutil
import uuid

import pytest
import yaml

from tests.support.stacks import settings
from tests.trainer_support.gateway import Gateway
from tests.trainer_support.hub import COMMIT, OLD_COMMIT, files_in, point_client_at, stand_in_hub
from tests.trainer_support.runs import make_run
from tests.trainer_support.servers import create_bucket
from tests.trainer_support.tiny import TEMPLATE, save_tiny_model, tiny_model
from tuneup.config.sources import from_file
from tuneup.observe import tokenizing
from tuneup.observe.storage import Progress
from tuneup.pipeline import plan_and_check
from tuneup.preflight.checked import Refused
from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.model.description import describe_model
from tuneup_trainer.spec import BadInput, Recipe, RunRecord
from tuneup_trainer.storage import open_store

ASK = tokenizing._ask
TOOLS = "additional_chat_templates/tool_use.jinja"
BUCKET = "gs://acme-bases"
ORIGINS = {"hub": "acme/base", "folder": "./first", "bucket": f"{BUCKET}/first"}


class World:
    """The tiny model and a twin with other weights, in each kind of place, and their adapters."""

    def __init__(self, folder, storage, hub, repos):
        self.folder, self.storage, self.hub, self.repos = folder, storage, hub, repos
        base = files_in(tiny_model()) | {TOOLS: TEMPLATE.encode()}
        twin = files_in(save_tiny_model(folder / "twin", initializer_range=0.1))
        repos |= {"acme/base": twin, f"acme/base@{OLD_COMMIT}": base, "acme/twin": twin}
        repos |= {"acme/copy": base, "acme/renamed": "acme/base", "ACME/Base": "acme/base"}
        repos |= {"acme/edited": base | {"notes.txt": b""}, f"acme/edited@{OLD_COMMIT}": base}
        create_bucket(storage, BUCKET.removeprefix("gs://"))
        self.put(f"{BUCKET}/twin", twin)
        for name in ("first", "copy"):
            self.put(f"{BUCKET}/{name}", base)
            self.put(str(folder / name), base)
        for origin, model in ORIGINS.items():
            revision = OLD_COMMIT if origin == "hub" else None
            make_run(folder, name=origin, model=model, model_revision=revision).finish()

    def put(self, address, files):
        for name, content in files.items():
            open_store(address, emulator=self.storage).write(name, content)

    def adapter(self, origin, maker="this release", **config):
        """0.1.0 saved no record of the base, and other tools save no card of ours either."""
        folder = shutil.copytree(self.folder / origin / "adapter", self.folder / uuid.uuid4().hex)
        lacking = {"0.1.0": ["base_model.json"], "peft": ["base_model.json", "README.md"]}
        for name in lacking.get(maker, []):
            (folder / name).unlink()
        file = folder / "adapter_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | config))
        return str(folder)

    def preview(self, recipe):
        stack = self.folder / "Pulumi.dev.yaml"
        stack.write_text(yaml.safe_dump({"config": settings(recipe | {"compute": {"gpu": "l4"}})}))
        try:
            return plan_and_check(from_file(stack), offline=False)
        except Refused as refused:
            return refused.checked

    def start(self, checked, scratch):
        """What the trainer finds when it is given the run as the stack would deploy it."""
        run = checked.plan.runs["reviews"]
        own = f"gs://{checked.plan.names.data_bucket}"
        for upload in run.uploads:
            folder = upload.folder(checked.plan.names.uploads).replace(own, BUCKET)
            self.put(folder, {name: path.read_bytes() for name, path in upload.files})
        given = json.loads(run.workload.environment["TUNEUP_RUN"].replace(own, BUCKET))
        recipe = Recipe.model_validate({k: v for k, v in given.items() if k in Recipe.model_fields})
        return describe_model(recipe, Inputs(scratch, scratch), weights=False)


@pytest.fixture(scope="module")
def world(tmp_path_factory, storage_server):
    folder, repos = tmp_path_factory.mktemp("world"), {}
    with (
        stand_in_hub(repos) as url,
        Gateway(url.removeprefix("http://")) as hub,
        pytest.MonkeyPatch.context() as patch,
    ):
        point_client_at(hub.url, folder / "hf", patch.setattr)
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("HF_HUB_OFFLINE", "0")
        patch.setenv("STORAGE_EMULATOR_HOST", storage_server)
        yield World(folder, storage_server, hub, repos)


@pytest.fixture(autouse=True)
def fresh(world, tmp_path, monkeypatch):
    """No earlier preview, start or download, and no tokenizing, which takes seconds."""
    world.hub.rule = lambda request: None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hf"))
    monkeypatch.setattr(tokenizing, "_ask", lambda asked: ["skipped"] * len(asked))
    begun(monkeypatch, None)


def begun(monkeypatch, record):
    progress = {"reviews": Progress(False, record)}
    monkeypatch.setattr("tuneup.observe.gather.observe_runs", lambda plan: progress)


def recipe(model, adapter, revision=None, **lora):
    keys = {
        "model": model,
        "data": {"train": "rows.jsonl"},
        "lora": {"start_from": adapter, **lora},
    }
    return keys | ({"model_revision": revision} if revision else {})


def said(checked, verdict):
    found = (x for x in checked.findings if (x.check, x.verdict) == ("model", verdict))
    return "\n".join(each.message for each in found)


NOW, OLD, PEFT = "this release", "0.1.0", "peft"
SAME, WEIGHTS, FILES = None, "has other weights", "has other files"
UNKNOWN = "is not known to be the same model"
COPIES = ["acme/copy", "./copy", f"{BUCKET}/copy"]
TWINS = ["acme/twin", "./twin", f"{BUCKET}/twin"]
CASES = [
    *((origin, NOW, model, SAME) for origin in ORIGINS for model in COPIES),
    *((origin, NOW, model, WEIGHTS) for origin in ORIGINS for model in TWINS),
    ("hub", OLD, "acme/copy", SAME),
    ("hub", OLD, "./copy", SAME),
    ("hub", OLD, "acme/twin", WEIGHTS),
    ("hub", OLD, "./twin", WEIGHTS),
    ("folder", OLD, "./copy", SAME),
    ("folder", OLD, "./twin", FILES),
    ("folder", OLD, "acme/copy", UNKNOWN),
    ("bucket", OLD, "./copy", SAME),
    ("bucket", OLD, f"{BUCKET}/copy", SAME),
    ("bucket", OLD, f"{BUCKET}/twin", FILES),
    ("bucket", PEFT, f"{BUCKET}/first/", SAME),
    ("bucket", PEFT, f"{BUCKET}/copy", UNKNOWN),
    ("folder", PEFT, "./first", UNKNOWN),  # The trainer sees only the upload.
]


def assert_both_say(world, run, problem, scratch):
    checked = world.preview(run)
    if problem is SAME:
        assert said(checked, "failed") == ""
        assert "is the adapter's base" in said(checked, "passed")
        return checked, world.start(checked, scratch)
    assert said(checked, "failed").startswith("tuneup:runs.reviews.lora.start_from = ")
    assert problem in said(checked, "failed")
    with pytest.raises(BadInput, match=f"^lora.start_from.*{problem}"):
        world.start(checked, scratch)
    return checked, None


@pytest.mark.parametrize(("origin", "maker", "model", "problem"), CASES)
def test_a_base_is_known_by_its_files(world, tmp_path, origin, maker, model, problem):
    assert_both_say(world, recipe(model, world.adapter(origin, maker)), problem, tmp_path)


@pytest.mark.parametrize("maker", [NOW, OLD])
@pytest.mark.parametrize(
    ("recorded", "model"),
    [
        ("acme/base", "acme/base"),
        ("acme/base", "ACME/Base"),
        ("acme/base", "acme/renamed"),
        ("acme/renamed", "acme/base"),
    ],
)
def test_by_default_the_base_is_at_the_adapters_commit(world, tmp_path, maker, recorded, model):
    adapter = world.adapter("hub", maker, base_model_name_or_path=recorded)
    checked, described = assert_both_say(world, recipe(model, adapter), SAME, tmp_path)
    assert f"exists at {OLD_COMMIT[:12]}" in said(checked, "passed")
    assert described.source.commit == OLD_COMMIT


@pytest.mark.parametrize("maker", [NOW, OLD])
@pytest.mark.parametrize(("model", "problem"), [("acme/edited", SAME), ("acme/base", WEIGHTS)])
def test_another_revision_needs_the_same_weights(world, tmp_path, maker, model, problem):
    adapter = world.adapter("hub", maker, base_model_name_or_path=model)
    checked, described = assert_both_say(world, recipe(model, adapter, "main"), problem, tmp_path)
    if problem:
        assert "with no model_revision" in said(checked, "failed")
    else:
        assert described.source.commit == COMMIT


@pytest.mark.parametrize(
    ("maker", "name", "revision", "problem"),
    [
        (PEFT, "acme/copy", None, SAME),
        (PEFT, "acme/copy", "v1", SAME),
        (PEFT, "acme/deleted", None, UNKNOWN),
        (PEFT, None, None, "does not name its base"),
        (PEFT, 7, None, "has a damaged adapter_config.json"),
        (OLD, "acme/copy", OLD_COMMIT, UNKNOWN),  # The commit is gone.
        (NOW, "acme/copy", OLD_COMMIT, SAME),
    ],
)
def test_what_an_adapters_config_alone_shows(world, tmp_path, maker, name, revision, problem):
    adapter = world.adapter("hub", maker, base_model_name_or_path=name, revision=revision)
    assert_both_say(world, recipe("acme/copy", adapter), problem, tmp_path)


@pytest.mark.parametrize("origin", ["hub", "folder"])
def test_what_takes_a_download_is_left_to_the_trainer(world, tmp_path, origin):
    adapter = world.adapter(origin, OLD)
    copy, twin = (world.preview(recipe(f"{BUCKET}/{name}", adapter)) for name in ("copy", "twin"))
    assert all("the run will check it" in said(each, "not checked") for each in (copy, twin))
    assert TOOLS in files_in(tmp_path / world.start(copy, tmp_path / "copy").source.path)
    with pytest.raises(BadInput, match="has other"):
        world.start(twin, tmp_path / "twin")


def test_the_trainer_alone_knows_a_folder_as_another_tool_typed_it(world, tmp_path):
    adapter = world.adapter("folder", PEFT, base_model_name_or_path="first/")
    run = Recipe.model_validate(recipe("./first", adapter))
    assert describe_model(run, Inputs(world.folder, tmp_path)).source.name.endswith("/first")


def test_neither_a_vouched_base_nor_a_run_that_has_begun_is_refused(world, tmp_path, monkeypatch):
    checked = world.preview(recipe("acme/twin", world.adapter("hub"), same_base=True))
    assert said(checked, "failed") == ""
    assert world.start(checked, tmp_path).source.name == "acme/twin"
    begun(monkeypatch, RunRecord(settings={"precision": "bf16", "device": "cuda"}))
    assert said(world.preview(recipe("acme/twin", world.adapter("hub"))), "failed") == ""


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        (f"base/resolve/{OLD_COMMIT}/chat_template.jinja", 503),
        (f"base/resolve/{OLD_COMMIT}/chat_template.jinja", (206, [], b"{{")),
        (f"base/resolve/{OLD_COMMIT}/{TOOLS}", 503),
        (f"base/revision/{OLD_COMMIT}", 429),
        (f"adapter/resolve/{COMMIT}/chat_template.jinja", 503),
        (f"adapter/resolve/{COMMIT}/base_model.json", 503),
    ],
)
def test_what_the_hub_fails_to_serve_is_not_checked(world, path, fault):
    world.repos["acme/adapter"] = files_in(world.folder / "hub/adapter")
    world.hub.rule = lambda request: fault if path in request.path else None
    checked = world.preview(recipe("acme/base", "acme/adapter"))
    assert "The hub " in said(checked, "not checked")
    assert "is the adapter's base" not in said(checked, "passed")
    assert said(checked, "failed") == ""


def test_a_preview_tokenizes_with_a_hub_adapters_named_templates(world, monkeypatch):
    monkeypatch.setattr(tokenizing, "_ask", ASK)
    files = files_in(world.folder / "hub/adapter")
    del files["chat_template.jinja"]
    refusing = b"{{ raise_exception('the named default') }}"
    world.repos["acme/named"] = files | {"additional_chat_templates/default.jinja": refusing}
    findings = world.preview(recipe("acme/base", "acme/named")).findings
    assert "the named default" in str([each.message for each in findings])
