"""What a preview asks of a bucket, whose client is a stand-in."""

from unittest.mock import Mock

import pytest
from google.api_core.exceptions import Forbidden, NotFound, ServiceUnavailable

from tests.support.stacks import COMMAND, RUN, settings
from tuneup.observe import storage
from tuneup_trainer.storage.bucket import BucketStore


@pytest.fixture
def connect(monkeypatch):
    connect = Mock()
    monkeypatch.setattr(BucketStore, "_connect", connect)
    monkeypatch.setattr(storage, "_PAUSES", (0, 0))
    return connect


def test_a_new_recipe_takes_two_requests_and_a_command_one(plan, connect):
    bucket = connect.return_value.bucket.return_value
    bucket.blob.return_value.download_as_bytes.side_effect = NotFound("")
    bucket.get_blob.return_value = None
    planned = plan(settings(runs={"a": RUN, "mine": COMMAND}))
    assert list(storage.observe_runs(planned).values()) == [storage.Progress(False, None)] * 2
    asked = [call.args[0].rpartition("/")[2] for call in bucket.method_calls]
    assert sorted(asked) == ["finished.json", "record.json", "result.json"]


@pytest.mark.parametrize(("error", "tries"), [(ServiceUnavailable, 3), (Forbidden, 1)])
def test_a_refusal_is_not_tried_again(plan, connect, error, tries):
    download = connect.return_value.bucket.return_value.blob.return_value.download_as_bytes
    download.side_effect = error("")
    assert "result.json" in storage.observe_runs(plan(settings()))["reviews"].reason
    assert download.call_count == tries


def test_the_folders_of_a_bucket_share_one_client(connect):
    connect.return_value.bucket.return_value.get_blob.return_value = None
    bucket = BucketStore.for_preview("gs://results", None)
    assert not any(bucket.within(folder).exists("result.json") for folder in "ab")
    assert connect.call_count == 1
