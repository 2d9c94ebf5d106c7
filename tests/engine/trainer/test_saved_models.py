"""What a run saves predicts the same in a new process that has only transformers and peft."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.trainer_support.processes import Trainer
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import labelled, pairs, tiny_model

pytestmark = pytest.mark.slow
CLASSIFY = {"task": "classification"}
MERGE = {"export": {"merged": True}}
CASES = {
    "lora": ("llama", MERGE),
    "rslora": ("gemma2", MERGE | {"lora": {"rslora": True}}),
    "dora": ("qwen2", MERGE | {"lora": {"dora": True}}),
    "qlora": ("llama", MERGE | {"train": {"quantize": "nf4"}}),
    "tied head": ("qwen2", MERGE | {"lora": {"targets": ["q_proj", "lm_head"]}}),
    "tied embeddings": ("qwen2", MERGE | {"lora": {"targets": ["embed_tokens"]}}),
    "experts": ("mixtral", MERGE),
    "state space": ("mamba", MERGE),
    "gpt2": ("gpt2", MERGE),
    "full": ("qwen2", {"lora": False}),
    "bert": ("bert", CLASSIFY | MERGE),
    "roberta": ("roberta", CLASSIFY | {"lora": {"targets": ["query", "dense"]}}),
    "distilbert": ("distilbert", CLASSIFY),
    "decoder classifier": ("llama", CLASSIFY | MERGE),
    "qlora classifier": ("bert", CLASSIFY | {"train": {"quantize": "nf4"}}),
    "full classifier": ("bert", CLASSIFY | {"lora": False}),
}


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    """For each case, its run and the loss that plain code finds with each saved folder."""
    runs = {}
    for case, (family, changes) in CASES.items():
        rows = labelled(9) if "task" in changes else pairs(6)
        run = make_run(tmp_path_factory.mktemp("saved"), rows, model=tiny_model(family), **changes)
        runs[case] = run.change(data={"eval": "rows.jsonl"})
        Trainer(run).finish()
    script = Path(__file__).parents[2] / "trainer_support/plain_loss.py"
    files = [str(run.file) for run in runs.values()]
    # -P keeps this folder's modules off the path; offline, as bitsandbytes would call the hub.
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-P", script, *files], env=environment)
    return dict(zip(runs, zip(runs.values(), json.loads(printed), strict=True), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_a_reloaded_model_has_the_loss_that_the_run_reported(reloaded, case):
    run, losses = reloaded[case]
    scores = run.result["eval"]
    assert abs(scores["tuned"]["loss"] - scores["base"]["loss"]) > 1e-3
    expected = dict.fromkeys(run.result["artifacts"], scores["tuned"]["loss"])
    assert losses == pytest.approx(expected, abs=1e-5)
