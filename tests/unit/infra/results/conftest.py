import pytest
from typer.testing import CliRunner

from tuneup.cli import app
from tuneup_trainer.storage import open_store


@pytest.fixture
def tuneup(tmp_path, monkeypatch):
    """Runs a command in `tmp_path`, whose folder `buckets` stands in for Cloud Storage."""

    def open_folder(address, **_):
        return open_store(address.replace("gs://", f"{tmp_path}/buckets/"))

    def run(*arguments, code=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tuneup.observe.output.open_store", open_folder)
    return run


@pytest.fixture
def output_of(tmp_path):
    return lambda run: tmp_path / "buckets" / run.output.removeprefix("gs://")
