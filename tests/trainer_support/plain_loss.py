"""Print each run's loss on its rows, as the model card says to load it. Imports nothing of ours."""

import json
import sys
from pathlib import Path

import torch
import transformers
from peft import PeftModel


def load(run, folder):
    classifies = run.get("task") == "classification"
    auto = transformers.AutoModelForCausalLM
    options = {}
    if classifies:
        auto = transformers.AutoModelForSequenceClassification
        options["config"] = transformers.AutoConfig.from_pretrained(folder)
    if folder.name != "adapter":
        return auto.from_pretrained(folder, attn_implementation="eager")
    if run["train"].get("quantize"):
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            llm_int8_skip_modules=["bert.pooler", "classifier"] if classifies else None,
        )
    base = auto.from_pretrained(run["model"], attn_implementation="eager", **options)
    for module in base.modules():
        module.support_avx512bf16_for_cpu = False  # That kernel rounds to bf16.
    return PeftModel.from_pretrained(base, folder).eval()


@torch.no_grad()
def mean_loss(model, tokenizer, rows):
    total = count = 0
    for row in rows:
        if "label" in row:
            inputs = tokenizer(row["text"], return_tensors="pt")
            labels, weight = torch.tensor([model.config.label2id[row["label"]]]), 1
        else:
            turns = [{"role": "user", "content": row["prompt"]}]
            prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
            answer = tokenizer.encode(row["completion"] + "<|done|>", add_special_tokens=False)
            inputs = {"input_ids": torch.tensor([prompt + answer])}
            labels, weight = torch.tensor([[-100] * len(prompt) + answer]), len(answer)
        total += model(**inputs, labels=labels).loss.item() * weight
        count += weight
    return total / count


def losses(file):
    run = json.loads(file.read_text())
    rows = [json.loads(line) for line in (file.parent / "rows.jsonl").read_text().splitlines()]
    output, found = Path(run["output"]), {}
    for name in json.loads((output / "result.json").read_text())["artifacts"]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(output / name)
        found[name] = mean_loss(load(run, output / name), tokenizer, rows)
    return found


if __name__ == "__main__":
    torch.manual_seed(1234)  # Anything that was left unsaved now starts elsewhere.
    print(json.dumps([losses(Path(name)) for name in sys.argv[1:]]))
