"""A file that a folder passes over stops a new run, and leaves an earlier one as it is."""

import pytest
import yaml

from tests.support.stacks import settings
from tuneup.config.sources import from_file
from tuneup.observe.storage import Progress
from tuneup.pipeline import plan_and_check
from tuneup.preflight.checked import Refused
from tuneup_trainer.spec import RunRecord

ROW = '{"prompt": "Help?", "completion": "Gladly."}\n'
RECORD = RunRecord(settings={"precision": "bf16", "device": "cuda"}, data={"train": {"rows": 1}})


@pytest.mark.parametrize("finished", [False, True])
def test_only_a_new_run_is_refused_and_no_id_changes(tmp_path, monkeypatch, finished):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/faq.jsonl").write_text(ROW)
    run = {"model": "Qwen/Qwen3-8B", "data": {"train": "parts"}, "compute": {"gpu": "a100-80gb"}}
    file = tmp_path / "Pulumi.dev.yaml"
    file.write_text(yaml.safe_dump({"config": settings(runs={"a": run})}))
    before = plan_and_check(from_file(file), offline=True).plan.runs["a"].id

    (tmp_path / "parts/notice-1.jsonl").write_text(ROW)
    with pytest.raises(Refused, match=r"would leave out notice-1\.jsonl"):
        plan_and_check(from_file(file), offline=True)

    # Offline, nothing is known of a run's output, and this stands in for what is.
    monkeypatch.setattr(
        "tuneup.observe.subject.Subject.known", lambda *_: Progress(finished, RECORD)
    )
    assert plan_and_check(from_file(file), offline=True).plan.runs["a"].id == before
