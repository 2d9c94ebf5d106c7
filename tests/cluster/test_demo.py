import json
import os
import subprocess
import sys

import peft
import pytest
import transformers
from typer.testing import CliRunner

from sandbox.local_stack import local_settings
from tests.support.project import needs_sandbox
from tuneup.cli import app

pytestmark = [needs_sandbox, pytest.mark.slow]
STEPS = 15
"""Fewer than the stack's own. The model has learnt by then, and has been validated on the way."""


def test_the_local_stack_teaches_a_real_model_and_plain_peft_loads_it(tmp_path):
    model, settings = os.environ["TUNEUP_SANDBOX_MODEL"], local_settings()
    settings["config"]["tuneup:runs"]["triage"]["train"]["max_steps"] = STEPS
    arguments = model, tmp_path, json.dumps(settings)
    subprocess.run([sys.executable, "-m", "sandbox.demo", *arguments], check=True)
    scores = json.loads((tmp_path / "result.json").read_text())["eval"]
    assert scores["tuned"]["loss"] < scores["base"]["loss"] / 5

    config = peft.PeftConfig.from_pretrained(tmp_path / "adapter")
    assert config.base_model_name_or_path == "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained(model)
    tuned = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    question = [{"role": "user", "content": "The dashboard will not load. This is urgent."}]
    prompt = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    answer = tuned.generate(**prompt, max_new_tokens=30)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(answer).startswith("team: ")
    assert answer[-1] == tokenizer.eos_token_id


def test_the_deployed_run_is_fetched_and_reported_by_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(f"{os.environ['TUNEUP_SANDBOX']}/project")

    def tuneup(*arguments):
        done = CliRunner().invoke(app, [*arguments, "--stack", "local", "--json"])
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    first, again = (tuneup("fetch", "triage", "--out", str(tmp_path)) for _ in range(2))
    assert "adapter/adapter_model.safetensors" in first["downloaded"]
    assert again["already_here"] == first["downloaded"]
    (run,) = tuneup("report", first["from"].rpartition("/")[0], "triage")["runs"]
    assert (run["name"], run["state"], len(run["curve"])) == ("triage", "finished", STEPS)
