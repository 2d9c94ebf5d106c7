"""`check`, logs, and what a pod is told."""

import csv
import json
import re

import pytest

from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import pairs, save_tiny_model, tiny_model, write_jsonl
from tuneup_trainer.cli.main import main
from tuneup_trainer.runtime.machine import usable_cores


def check(run, capsys, *options, code=0):
    assert main(["check", str(run.file), *options]) == code
    return capsys.readouterr().out


def test_check_reports_rows_skips_and_masks_without_the_weights(tmp_path, capsys):
    model = save_tiny_model(tmp_path / "model")
    (model / "model.safetensors").unlink()
    rows = [{"prompt": "Hi", "completion": "Hello"}, {"prompt": "Hi"}, {"text": "Bye"}, *pairs()]
    run = make_run(tmp_path, rows, model=model)
    assert json.loads(check(run, capsys, "--json", code=2))["skipped"][0]["line"] == 2

    report = json.loads(
        check(run.change(data={"skip_bad_rows": True}), capsys, "--json", "--show=2")
    )
    assert (report["rows"], [row["line"] for row in report["skipped"]]) == (26, [2])
    assert [(example["text"], example["trained"]) for example in report["examples"]] == [
        ("<s><|turn|>user\nHi<|done|>\n<|turn|>assistant\nHello<|done|>\n", ["Hello<|done|>"]),
        ("<s>Bye</s>", ["Bye</s>"]),
    ]
    assert report["lengths"]["min"] == report["examples"][1]["tokens"]
    assert not run.folder.exists()


def test_check_colours_the_trained_words_and_obeys_none_of_them(tmp_path, capsys, monkeypatch):
    run = make_run(tmp_path, [{"prompt": "\x1b[2J[bold]x", "completion": "Hello"}])
    assert "⟦Hello<|done|>⟧" in check(run, capsys)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    shown = check(run, capsys)
    assert "\x1b[32mHello<|done|>\x1b[0m" in shown
    assert r"\x1b[2J[bold]x" in shown


def like_alpaca(folder, rows):
    """One indented JSON array, in which some rows have an empty `input`."""
    tasks = [
        {"instruction": f"Add {n}.", "input": "2 → ?" if n % 2 else "", "output": f'"{n + 2}"'}
        for n in range(rows)
    ]
    (file := folder / "instruction-data.json").write_text(json.dumps(tasks, indent=4))
    return file


def like_banking77(folder, rows):
    """CSV with Windows line ends, sorted by 77 categories. Some texts start with a line break."""
    questions = ["Where is card {}?", 'I paid £{}, "twice".', "\nCan I unblock PIN {}?"]
    with (file := folder / "test.csv").open("w", newline="", encoding="utf-8") as opened:
        table = csv.writer(opened)
        table.writerow(["text", "category"])
        table.writerows(
            [questions[n % 3].format(n), f"topic_{77 * n // rows}"] for n in range(rows)
        )
    return file


def like_gsm8k(folder, rows):
    """OpenAI's messages, with a system turn and answers that start with a space."""

    def turns(n):
        return [
            {"role": "system", "content": "Answer exactly."},
            {"role": "user", "content": f"How many days have {n} weeks?\nSolution:"},
            {"role": "assistant", "content": f" {n} * 7 = <<{n}*7={n * 7}>>\n#### {n * 7}"},
        ]

    return write_jsonl(folder / "chat.jsonl", [{"messages": turns(n)} for n in range(rows)])


def like_sharegpt(folder, rows):
    """One JSON array of conversations, each with an id and up to three exchanges."""
    exchange = [{"from": "human", "value": "Are you there?"}, {"from": "gpt", "value": "I am."}]
    chats = [{"id": f"chat_{n}", "conversations": exchange * (n % 3 + 1)} for n in range(rows)]
    (file := folder / "conversations.json").write_text(json.dumps(chats, indent=2))
    return file


@pytest.mark.parametrize(
    ("write", "rows", "task"),
    [
        (like_alpaca, 1100, "sft"),
        (like_banking77, 3080, "classification"),
        (like_gsm8k, 50, "sft"),
        (like_sharegpt, 500, "sft"),
    ],
)
def test_the_layouts_of_public_data_sets_need_no_settings(tmp_path, capsys, write, rows, task):
    model = save_tiny_model(tmp_path / "model", max_position_embeddings=2048)
    run = make_run(tmp_path, model=model, task=task, data={"train": write(tmp_path, rows)})
    report = json.loads(check(run, capsys, "--json"))
    assert (report["rows"], report["skipped"]) == (rows, [])


def test_a_pod_logs_json_and_leaves_its_last_words(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("TUNEUP_TERMINATION_LOG", str(last_words := tmp_path / "termination-log"))
    monkeypatch.chdir(tmp_path)
    run = make_run(tmp_path, [{"text": ""}])
    monkeypatch.setenv("TUNEUP_RUN", run.file.read_text())
    assert main(["train"]) == 2
    assert last_words.read_text() == run.json("failure.json")["message"]
    assert last_words.read_text().startswith('rows.jsonl:1: "text" is empty')

    write_jsonl(tmp_path / "rows.jsonl", pairs())
    assert main(["train"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert (lines[0]["severity"], lines[0]["cause"]) == ("ERROR", "bad_input")
    last_step = [line for line in lines if "step" in line][-1]
    assert (last_step["severity"], last_step["loss"]) == ("INFO", run.metrics[-1]["loss"])


def test_with_no_arguments_the_gke_samples_variables_are_used(tmp_path, monkeypatch):
    variables = {
        "MODEL_NAME": tiny_model(),
        "TRAINING_DATA_PATH": write_jsonl(tmp_path / "rows.jsonl", [{"text": "red cat"}] * 2),
        "MODEL_PATH": tmp_path / "out",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert main([]) == 0
    assert json.loads((tmp_path / "out/result.json").read_text())["steps"] == 2
    assert (tmp_path / "out/merged/model.safetensors").exists()


def test_paths_are_tried_beside_the_run_file_and_then_in_the_working_folder(
    tmp_path, capsys, monkeypatch
):
    run = make_run(tmp_path, pairs(2))
    (elsewhere := tmp_path / "elsewhere").mkdir()
    write_jsonl(elsewhere / "rows.jsonl", pairs(3))
    monkeypatch.chdir(elsewhere)
    assert re.search(r'"rows": 2,', check(run, capsys, "--json"))
    (tmp_path / "rows.jsonl").unlink()
    assert re.search(r'"rows": 3,', check(run, capsys, "--json"))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_threads_follow_the_pods_cpu_limit(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert usable_cores(tmp_path) == cores
