import uuid

import pytest

from tests.trainer_support.gateway import Gateway
from tests.trainer_support.processes import Trainer
from tests.trainer_support.runs import make_run
from tests.trainer_support.servers import create_bucket, fake_gcs_server


@pytest.fixture(scope="session")
def storage_server():
    with fake_gcs_server() as address:
        yield address


@pytest.fixture
def bucket(storage_server):
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    create_bucket(storage_server, name)
    return name


@pytest.fixture
def gateway(storage_server, monkeypatch):
    """The trainers' way to storage. The tests' own way goes around it."""
    with Gateway(storage_server) as gateway:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", gateway.url)
        yield gateway


@pytest.fixture
def bucket_run(tmp_path, storage_server, bucket, gateway):
    def make(rows=None, name="out", **changes):
        output = f"gs://{bucket}/runs/{name}"
        return make_run(
            tmp_path, rows, name=name, emulator=storage_server, output=output, **changes
        )

    return make


@pytest.fixture
def start():
    """Starts trainers, and kills any that a test leaves running."""
    started = []

    def start(run, **options):
        started.append(Trainer(run, **options))
        return started[-1]

    yield start
    for trainer in started:
        trainer.send().wait()
