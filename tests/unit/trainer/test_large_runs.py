"""Runs too large for a variable, from the plan to the trainer. A folder stands in for buckets."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from tests.support.stacks import settings
from tests.trainer_support.tiny import pairs, tiny_model, write_jsonl
from tuneup.config.sources import from_file, laid_over
from tuneup.config.values import LONGEST_VARIABLE
from tuneup.pipeline import plan_and_check
from tuneup_trainer.cli.main import main


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Trains the run as its pod would, and returns its output. `declared` is laid over `data`."""

    def here(text):
        return text.replace("gs://", f"{tmp_path}/buckets/")

    def place(address):
        (path := Path(here(address))).parent.mkdir(parents=True, exist_ok=True)
        return path

    def train(data, **declared):
        recipe = {"model": str(tiny_model()), "data": data, "compute": {"gpu": "none"}}
        recipe |= {"train": {"max_steps": 1, "batch_size": 2}, "evaluate": {"samples": 0}}
        (file := tmp_path / "Pulumi.dev.yaml").write_text(yaml.dump({"config": settings(recipe)}))
        raw = from_file(file)
        values = laid_over(raw.values, {"tuneup:runs": {"reviews": {"data": declared}}})
        plan = plan_and_check(replace(raw, values=values), offline=True).plan
        run = plan.runs["reviews"]

        for upload in run.uploads:
            for address, path in upload.addresses(plan.names.uploads).items():
                place(address).symlink_to(path)
        variable = run.workload.environment["TUNEUP_RUN"]
        assert len(variable) < LONGEST_VARIABLE < len(run.document.text)
        place(variable).write_text(here(run.document.text))
        monkeypatch.setenv("TUNEUP_RUN", here(variable))
        assert main(["train"]) == 0
        return Path(here(run.output))

    monkeypatch.setattr("tuneup.observe.tokenizing._ask", lambda asked: ["skipped"] * len(asked))
    return train


def test_every_row_of_3000_local_files_is_read(train, tmp_path):
    (tmp_path / "parts").mkdir()
    for number in range(3000):
        write_jsonl(tmp_path / f"parts/{number}.jsonl", [{"text": str(number)}])
    output = train({"train": "parts", "eval": False})
    read = json.loads((output / "result.json").read_text())["data"]["train"]
    assert (len(read["files"]), read["rows"]) == (3000, 3000)


def test_a_declared_chat_template_of_200_kb_is_trained_with(train, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", pairs())
    template = f"{{# {'x' * 200_000} #}}" + (tiny_model() / "chat_template.jinja").read_text()
    output = train({"train": "rows.jsonl", "eval": False}, chat_template=template)
    assert (output / "adapter/chat_template.jinja").read_text() == template
