"""The hub's token from Secret Manager, with real google-auth and stand-ins for both services."""

import json

import pytest

from tests.stand_ins.vertex_ai import FakeVertex
from tests.trainer_support.hub import TOKEN, stand_in_hub
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import tiny_model
from tuneup_trainer.spec import BadInput
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.hub import provide_token

VERSION = "projects/acme/secrets/hf-token/versions/latest"


@pytest.fixture
def google(monkeypatch):
    with FakeVertex() as google:
        google.secrets["hf-token"] = f"{TOKEN}\n"  # As `echo` stores it.
        variables = google.environment | {
            "TUNEUP_SECRET_MANAGER_ENDPOINT": google.address,
            "TUNEUP_HF_TOKEN_SECRET": VERSION,
            "HF_TOKEN": "",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield google


def test_a_gated_model_trains_with_a_token_that_is_never_shown(tmp_path, start, google):
    files = {path.name: path.read_bytes() for path in tiny_model().iterdir()}
    run = make_run(tmp_path, model="acme/gated-model")
    google.fail("secret", 403)  # A new grant is still spreading.
    google.fail("secret", 503)
    with stand_in_hub({"acme/gated-model": files}) as url:
        hub = {"HF_ENDPOINT": url, "HF_HOME": tmp_path / "hf", "HF_HUB_OFFLINE": 0}
        log = start(run, fresh=True, CLOUD_ML_PROJECT_ID=1, **hub).finish().log
    assert google.secret_reads == [VERSION]
    assert {json.loads(line)["severity"] for line in log.splitlines()} == {"INFO"}
    assert TOKEN not in log
    assert not any(TOKEN.encode() in run.store.read(name) for name in run.store.list())


def test_a_run_that_needs_no_hub_reads_no_secret(tmp_path, start, google):
    start(make_run(tmp_path)).finish()
    assert google.calls == []


def test_a_token_that_is_already_set_wins(google, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "given")
    provide_token(patience=20)
    assert google.calls == []


def test_a_lasting_refusal_names_the_secret_and_the_role(google):
    google.fail("secret", 403, times=float("inf"))
    with pytest.raises(StorageError, match=f"{VERSION}.*403.*secretmanager.secretAccessor"):
        provide_token(patience=4)


@pytest.mark.parametrize(
    ("version", "stored", "message"),
    [
        (TOKEN, TOKEN, "does not name a version"),
        ("projects/acme/secrets/hf-token", TOKEN, "does not name a version"),
        (VERSION, None, "does not exist"),
        (VERSION, "", "does not hold a token"),
        (VERSION, f"{TOKEN}\nand a comment", "does not hold a token"),
    ],
)
def test_a_wrong_secret_is_bad_input_that_quotes_no_token(
    google, monkeypatch, version, stored, message
):
    monkeypatch.setenv("TUNEUP_HF_TOKEN_SECRET", version)
    google.secrets["hf-token"] = stored
    with pytest.raises(BadInput, match=f"TUNEUP_HF_TOKEN_SECRET.*{message}") as refusal:
        provide_token(patience=20)
    assert TOKEN not in str(refusal.value)
