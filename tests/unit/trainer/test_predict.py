import io
import json
import math
import shutil

import pytest

from tests.trainer_support.runs import make_run
from tests.trainer_support.templates import tokenizer_for
from tests.trainer_support.tiny import (
    TEMPLATE,
    labelled,
    pairs,
    save_tiny_model,
    tiny_model,
    write_jsonl,
)
from tuneup_trainer.cli.main import main

ROWS = pairs(8)
SAMPLED = {"data": {"eval": "eval.jsonl"}, "evaluate": {"samples": 2, "max_new_tokens": 6}}
THINKING = TEMPLATE.replace(
    "{{ m.content }}",
    "{% if m.role == 'assistant' %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}",
)
SWITCHED = THINKING.replace("{{ bos_token }}", "{{ 'Do not think. ' if enable_thinking is false }}")


def chats(**answer):
    return [
        {
            "messages": [
                {"role": "system", "content": "Be brief"},
                {"role": "user", "content": row["prompt"]},
                {"role": "assistant", "content": row["completion"], **answer},
            ]
        }
        for row in ROWS
    ]


def trained(folder, rows, template=None, **changes):
    write_jsonl(folder / "eval.jsonl", rows[:1])
    data = SAMPLED["data"] | {"chat_template": template}
    return make_run(folder, rows, **SAMPLED | {"data": data} | changes).finish()


@pytest.fixture
def predict(capsys):
    def ask(run, *arguments):
        capsys.readouterr()
        assert main(["predict", "--json", "--max-new-tokens=6", str(run.folder), *arguments]) == 0
        return json.loads(capsys.readouterr().out)["predictions"][0]

    return ask


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("plain"), ROWS, template=False)


@pytest.mark.parametrize(
    ("rows", "changes"),
    [
        (ROWS, {}),
        (ROWS, {"template": False}),
        (ROWS, {"template": TEMPLATE.replace("m.role", "m.role | upper")}),
        (ROWS, {"lora": False}),
        (ROWS, {"train": {"quantize": "nf4", "precision": "bf16"}}),
        (chats(), {"template": THINKING}),
        (chats(reasoning_content="hm"), {"template": THINKING}),
        (chats(), {"template": SWITCHED}),
    ],
    ids=["chat", "joined", "own template", "full", "4-bit", "no thought", "thought", "mode"],
)
def test_the_prompt_and_both_answers_are_those_of_the_runs_own_sample(
    tmp_path, predict, rows, changes
):
    run = trained(tmp_path, rows, **changes)
    said, (sample,) = predict(run, ROWS[0]["prompt"]), run.result["eval"]["samples"]
    assert sample["base"] != sample["tuned"]
    assert said["prompt"] == sample["prompt"]
    assert (said["base"]["text"], said["tuned"]["text"]) == (sample["base"], sample["tuned"])


@pytest.mark.parametrize(
    ("family", "changes"), [("bert", {}), ("llama", {}), ("bert", {"lora": False})]
)
def test_a_label_is_as_likely_as_the_runs_own_loss_says(tmp_path, predict, capsys, family, changes):
    rows = [labelled()[4], *labelled()]
    options = {"model": tiny_model(family), "task": "classification", "train": {"max_length": 4}}
    run = trained(tmp_path, rows, **options, **changes)
    said = predict(run, rows[0]["text"])
    for side in ("base", "tuned"):
        share = said[side]["probabilities"][rows[0]["label"]]
        assert share == pytest.approx(math.exp(-run.result["eval"][side]["loss"]), rel=1e-4)
        assert said[side]["label"] == run.result["eval"]["samples"][0][side]
        assert said[side]["head_is_random"] == (side == "base")
    assert main(["predict", str(run.folder), rows[0]["text"]]) == 0
    assert f"{share:.1%}  {rows[0]['label']}" in capsys.readouterr().out


def test_an_adapter_that_was_trained_further_answers_as_its_run_did(tmp_path, predict, plain):
    run = make_run(tmp_path, ROWS, **SAMPLED)
    document = json.loads(run.file.read_text()) | {
        "lora": {"start_from": f"{plain.folder}/adapter"}
    }
    run.file.write_text(json.dumps(document))
    write_jsonl(tmp_path / "eval.jsonl", ROWS[:1])
    (sample,) = run.finish().result["eval"]["samples"]
    assert predict(run, ROWS[0]["prompt"])["tuned"]["text"] == sample["tuned"]


def test_a_base_that_has_moved_or_changed_is_named(tmp_path, predict, capsys):
    base = shutil.copytree(tiny_model(), tmp_path / "base")
    run = trained(tmp_path, ROWS, model="base")
    before = predict(run, "Say red")
    base.rename(tmp_path / "moved")
    assert main(["predict", str(run.folder), "Say red"]) == 2
    assert "with --base" in capsys.readouterr().err
    assert predict(run, "Say red", f"--base={tmp_path / 'moved'}") == before
    save_tiny_model(base, initializer_range=0.1)
    assert main(["predict", str(run.folder), "Say red"]) == 2
    assert "has changed since the run" in capsys.readouterr().err


def test_standard_input_is_read_as_windows_saves_it(plain, predict, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfSay\r\nred\r\n")))
    assert predict(plain, "-")["prompt"] == "<s>Say\nred"


def test_standard_input_that_is_cut_off_is_bad_input(plain, monkeypatch, capsys):
    cut = "Say\n".encode("utf-16")[:-1]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(cut)))
    assert main(["predict", str(plain.folder), "-"]) == 2
    assert "standard input: is damaged or cut off" in capsys.readouterr().err


def test_a_text_cannot_drive_the_terminal(plain, capsys):
    assert main(["predict", "--max-new-tokens=2", str(plain.folder), "[red]\x1b[2J :cat:"]) == 0
    assert capsys.readouterr().out.startswith("[red]\\x1b[2J :cat:\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "the text is empty"),
        (["up " * 300], "over the 256 tokens"),
        (["up", "--system=Be brief"], "trained on chats"),
    ],
)
def test_what_cannot_be_asked_is_refused(plain, capsys, arguments, message):
    assert main(["predict", str(plain.folder), *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_result_cannot_ask_for_code_to_be_run(tmp_path, capsys):
    run = trained(tmp_path, ROWS, trust_remote_code=True)
    assert main(["predict", str(run.folder), "up"]) == 2
    assert "--trust-remote-code" in capsys.readouterr().err


def test_the_rows_system_text_is_used_unless_another_is_given(tmp_path, predict):
    run = trained(tmp_path, chats())
    assert "system\nBe brief" in predict(run, "Hi")["prompt"]
    assert "system\nRhyme<" in predict(run, "Hi", "--system=Rhyme")["prompt"]
    assert "system" not in predict(run, "Hi", "--system=")["prompt"]
    assert all(b"Be brief" not in content for content in run.exported.values())
    mixed = trained(tmp_path, [*chats(), *ROWS], name="mixed")
    assert "system" not in predict(mixed, "Hi")["prompt"]


def test_a_model_that_reasons_reaches_its_answer_and_only_that_is_scored(tmp_path, predict):
    def rows(thought):
        answer = {"role": "assistant", "content": "red", "thinking": thought}
        return [{"messages": [{"role": "user", "content": "Say"}, answer]}] * 4

    tokenizer = tokenizer_for("gptoss")
    model = save_tiny_model(
        tmp_path / "model", vocab_size=len(tokenizer), max_position_embeddings=999
    )
    tokenizer.save_pretrained(model)
    write_jsonl(tmp_path / "eval.jsonl", rows(" dog dog dog")[:1])
    options = {"model": model, "lora": False, "data": {"eval": "eval.jsonl"}}
    options |= {"train": {"max_steps": 40, "batch_size": 1}, "evaluate": {"exact_match": True}}
    run = make_run(tmp_path, rows(" cat"), **options).finish()
    assert run.result["eval"]["tuned"]["exact_match"] == 1
    stops = run.json("model/generation_config.json")["eos_token_id"]
    assert tokenizer.convert_tokens_to_ids("<|end|>") not in stops
    said = predict(run, "Say", "--max-new-tokens=60")["tuned"]
    assert said == {"text": "red", "reasoning": "cat", "cut_off": False}
