import json
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from tests.support.outputs import write_output
from tests.support.stacks import settings
from tests.trainer_support.tiny import pairs, tiny_model
from tuneup.cli import app
from tuneup_trainer.spec.log_files import LogFile
from tuneup_trainer.storage import open_store


@pytest.mark.parametrize("lora", [{"rank": 4}, False], ids=["adapter", "full"])
def test_a_run_and_its_base_are_read_from_a_bucket(bucket, bucket_run, storage_server, start, lora):
    base = open_store(f"gs://{bucket}/base", emulator=storage_server)
    for path in tiny_model().iterdir():
        base.upload(path, path.name)
    evaluate = {"samples": 1, "max_new_tokens": 6}
    data = {"eval": "rows.jsonl"}
    run = bucket_run(pairs(1) * 24, model=base.address, lora=lora, evaluate=evaluate, data=data)
    assert start(run).wait() == 0
    asked = ["predict", "--json", "--max-new-tokens=6", run.store.address, pairs(1)[0]["prompt"]]
    predicting = start(run, arguments=asked)
    assert predicting.wait() == 0, predicting.log
    (said,), (sample,) = json.loads(predicting.log)["predictions"], run.result["eval"]["samples"]
    assert said["base"]["text"] == sample["base"] != sample["tuned"] == said["tuned"]["text"]


def test_a_report_prices_the_whole_time_that_a_run_logged(bucket, storage_server, tmp_path):
    config = settings(
        {"compute": {"gpu": "none"}},
        cluster={"kind": "kubeconfig", "context": "unused"},
        storage={"emulator": {"url": f"http://{storage_server}"}, "results": {"name": bucket}},
        prices={"gpus": {"none": 2}},
    )
    (tmp_path / "Pulumi.dev.yaml").write_text(json.dumps({"config": config}))

    def reported():
        done = CliRunner().invoke(app, ["report", "-f", f"{tmp_path}/Pulumi.dev.yaml", "--json"])
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)["runs"][0]

    store = open_store(reported()["output"], emulator=storage_server)
    store.upload(write_output(tmp_path / "run") / "result.json", "result.json")
    assert (reported()["cost"], reported()["steps_only"]) == (0.2, True)
    store.write(LogFile(datetime.now(UTC) - timedelta(hours=50), node=0).name, b"")
    assert (round(reported()["cost"]), reported()["steps_only"]) == (100, False)
