import gc
import os
from types import SimpleNamespace

import pytest

from tests.trainer_support.gateway import Gateway
from tests.trainer_support.hub import point_client_at, stand_in_hub
from tests.trainer_support.library_caches import keep_library_results


@pytest.fixture(autouse=True, scope="module")
def plain_environment():
    """One thread, which is fastest for tiny models, and none of the caller's settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("TOKENIZERS_PARALLELISM", "false")
        for name in list(os.environ):
            if name.startswith(("KUBERNETES_", "STORAGE_EMULATOR", "TUNEUP_RUN", "TUNEUP_PROC")):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True, scope="module")
def no_repeated_work():
    keep_library_results()
    gc.collect()
    gc.freeze()  # Or each of the trainer's collections would search all that is imported.


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The hub's stand-in for this process, behind a gateway. Fill in its `repos`.

    Nothing waits: `waits` gets the trainer's pauses, and its clock moves on by them.
    """
    repos, waits = {}, []
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: sum(waits))
    monkeypatch.setattr("tuneup_trainer.storage.hub.time", clock)
    monkeypatch.setattr("google.api_core.retry.retry_unary.time", clock)
    for module in ("utils._http", "file_download"):
        monkeypatch.setattr(f"huggingface_hub.{module}.time", clock)
    with stand_in_hub(repos) as url, Gateway(url.removeprefix("http://")) as hub:
        point_client_at(hub.url, tmp_path / "hf", monkeypatch.setattr)
        hub.repos, hub.waits = repos, waits
        yield hub
