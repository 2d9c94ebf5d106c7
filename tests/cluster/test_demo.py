import json
import os
import subprocess
import sys

import peft
import transformers

from tests.support.project import needs_sandbox

pytestmark = needs_sandbox


def test_the_local_stack_teaches_a_real_model_and_plain_peft_loads_it(tmp_path):
    model = os.environ["TUNEUP_SANDBOX_MODEL"]
    subprocess.run([sys.executable, "-m", "sandbox.demo", model, tmp_path, ""], check=True)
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
