"""Each row is trained as its author meant it, or refused for its true cause."""

import csv
import json

import pytest

from tests.trainer_support.reading import chat, prepare
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import pairs, save_tiny_model, tiny_tokenizer
from tuneup_trainer.data.reading import Reading
from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.data.tokens import Encoder
from tuneup_trainer.spec import BadInput, Recipe

GOOD = {"prompt": "Help?", "completion": "Gladly."}
BAD = {"prompt": "Help?", "completion": "Go away."}


def saved(folder, name, text):
    (folder / name).write_text(text)
    return name


def test_without_max_length_rows_are_whole_up_to_what_the_model_takes(tmp_path):
    model = save_tiny_model(tmp_path / "long", max_position_embeddings=32768)
    rows = [{"prompt": " red" * n, "completion": " red" * (2500 - n)} for n in (100, 1500, 2400)]
    run = make_run(tmp_path, rows, model=model, train={"max_steps": 1, "batch_size": 1}).finish()
    summary = run.result["data"]["train"]
    assert (summary["rows"], summary["truncated_rows"], summary["skipped_rows"]) == (3, 0, 0)
    assert summary["trained_tokens"] == 2400 + 1000 + 100 + 3


def test_a_row_that_cannot_fit_in_memory_is_refused_before_step_1(tmp_path, monkeypatch):
    monkeypatch.setattr("tuneup_trainer.training.settings.usable_memory", lambda: 1 << 20)
    model = save_tiny_model(tmp_path / "long", max_position_embeddings=32768)
    run = make_run(tmp_path, [*pairs(4), {"text": " red" * 3000}], model=model)
    assert "rows.jsonl:5: the row has 3,002 tokens, which need about" in run.fail(2)["message"]
    assert run.metrics == []
    run.change(train={"max_length": 64}).finish()


def test_a_conversation_past_the_models_limit_is_a_bad_row(tmp_path):
    rows = [GOOD, {"prompt": "Say", "completion": " red" * 80}]
    with pytest.raises(BadInput, match=r"jsonl:2: the row has \d+ tokens, and the model takes 64"):
        prepare(tmp_path, rows, limit=64)
    assert prepare(tmp_path, rows, max_length=64).record.train.truncated_rows == 1


@pytest.mark.parametrize("wrap", ["<s> $A", "$A"])
def test_long_text_is_split_into_pieces_that_train_each_token_once(tmp_path, wrap):
    rows, tokenizer = [{"text": " red" + " green blue" * 35}], tiny_tokenizer(wrap=wrap)
    (whole,) = prepare(tmp_path, rows, tokenizer=tokenizer).trained
    split = prepare(tmp_path, rows, tokenizer=tokenizer, limit=16)
    assert "".join(span for (span,) in split.trained) == whole[0]
    assert [len(each.tokens) <= 16 for each in split.examples] == [True] * 5
    assert split.record.train.notes == {"were split into pieces that the model takes": 1}


def test_a_classifiers_long_text_is_cut_and_counted(tmp_path):
    rows = [{"text": " red" * 30, "label": "a"}, {"text": "red", "label": "b"}]
    prepared = prepare(tmp_path, rows, task="classification", limit=16)
    assert (len(prepared.examples[0].tokens), prepared.record.train.truncated_rows) == (16, 1)


@pytest.mark.parametrize(
    ("row", "named", "prompt"),
    [
        ({"task": "Add", "input": "1 1"}, {"prompt": "task"}, "Add\n\n1 1"),
        ({"prompt": "Add", "input": "1 1"}, {"completion": "output"}, "Add\n\n1 1"),
        (
            {"instruction": "Add", "question": "1 1", "context": "Base 2"},
            {},
            "Add\n\n1 1\n\nBase 2",
        ),
        ({"question": "Which?", "choices": ["one", "two"]}, {}, "Which?\n\none\ntwo"),
        ({"question": "Who?", "text": "Ann ran."}, {}, "Who?\n\nAnn ran."),
        ({"instruction": "Add", "text": "### Task: Add ### Answer: 2"}, {}, "Add"),
        ({"instruction": "Add", "input": "1 1", "text": "Sum of 1 1 is 2."}, {}, "Add\n\n1 1"),
        ({"prompt": "Add", "text": "2", "query": "2"}, {}, "Add"),
        ({"instruction": "Copy", "input": "2"}, {}, "Copy\n\n2"),
        ({"task": "Add", "text": "1 1"}, {"prompt": "task"}, "Add\n\n1 1"),
        (
            {"task": "Add these numbers", "input": "1 1", "source": "web"},
            {},
            "Add these numbers\n\n1 1",
        ),
        ({"question": "Sum?", "options": {"A": "1", "B": "2"}}, {}, "Sum?\n\nA: 1\nB: 2"),
        ({"question": "Sum?", "choices": {"label": ["A"], "text": ["1"]}}, {}, "Sum?\n\nA: 1"),
        ({"question": "Sum?", "choices": [{"label": "A", "text": "1"}]}, {}, "Sum?\n\nA: 1"),
        ({"question": "Sum?", "B": 2, "A": "1", "C": ""}, {}, "Sum?\n\nA: 1\nB: 2"),
        ({"question": "Sum?", "option_1": "1", "option_2": "2"}, {}, "Sum?\n\n1: 1\n2: 2"),
        ({"question": "Sum?", "options": [1, 2]}, {}, "Sum?\n\n1\n2"),
        ({"question": "Sum?", "schema": "t(a)"}, {}, "Sum?\n\nt(a)"),
        ({"question": "Sum?", "schema": {"t": ["a"]}}, {}, 'Sum?\n\n{"t": ["a"]}'),
        ({"question": "Sum?", "choices": [{"text": "2", "correct": True}]}, {}, "Sum?"),
        ({"prompt": '[{"content": "nice"}]', "reasoning": "off"}, {}, '[{"content": "nice"}]'),
        (chat("user: Sum?", "assistant: 2", context="1 1", prompt="Sum?"), {}, "Sum?\n\n1 1"),
    ],
)
def test_what_stands_beside_a_prompt_is_part_of_it(tmp_path, row, named, prompt):
    (text,) = prepare(tmp_path, [row | {"output": "2"}], columns=named).texts
    assert text == f"<s><|turn|>user\n{prompt}<|done|>\n<|turn|>assistant\n2<|done|>\n"


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ({"sentence": "Ann ran.", "question": "Who?"}, {}),
        ({"sentence": "Ann ran.", "question": "Who?"}, {"text": "question"}),
        ({"hypothesis": "Ann ran.", "premise": "Who?"}, {"text": "hypothesis"}),
        ({"content": "Ann ran.", "title": "Who?"}, {}),
        ({"text": "Ann ran.", "headline": "Who?"}, {}),
    ],
)
def test_a_classifier_reads_both_halves_of_a_pair(tmp_path, row, named):
    rows = [row | {"label": label} for label in "ab"]
    prepared = prepare(tmp_path, rows, task="classification", columns=named)
    assert prepared.texts[0] == "<s>Who?\n\nAnn ran."
    assert [rows for note, rows in prepared.record.train.notes.items() if "joined" in note] == [2]


PROSE = "Ann ran all the way home."


@pytest.mark.parametrize(
    ("row", "task", "remedy", "named"),
    [
        ({"text": "Hi", "label": "a"}, "sft", "task: classification", {"text": "text"}),
        ({"text": "Hi", "label": 0, "id": 1, "url": "u"}, "sft", "columns.text", {"text": "text"}),
        ({"text": "Hi", "spam": 1}, "sft", "task: classification", {"text": "text"}),
        ({"text": "Hi", "summary": "H"}, "sft", "columns.completion", {"text": "text"}),
        ({"text": "Hi", "id": 1, "n": 2, "gist": PROSE}, "sft", '"gist"', {"text": "text"}),
        (GOOD | {"story": PROSE}, "sft", "Rename it to context", {"prompt": "prompt"}),
        (GOOD | {"story": "安一路跑回了她的家里"}, "sft", "columns.prompt", {"prompt": "prompt"}),
        ({"text": "Hi", "lead": PROSE}, "classification", "text_pair", {"text": "text"}),
    ],
)
def test_a_column_that_may_matter_is_asked_about_until_columns_are_named(
    tmp_path, row, task, remedy, named
):
    rows = [row | {"label": label} for label in "ab"] if task == "classification" else [row] * 2
    with pytest.raises(BadInput, match=rf"rows\.jsonl:1: .*{remedy}") as refused:
        prepare(tmp_path, rows, task=task, skip_bad_rows=True)
    assert len(refused.value.faults) == 1
    assert prepare(tmp_path, rows, task=task, columns=named).record.train.rows == 2


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_a_table_of_classes_is_not_learnt_as_text(tmp_path, name):
    with pytest.raises(BadInput, match="task: classification"):
        prepare(tmp_path, saved(tmp_path, name, "text,label\nHi,a\n"))


def test_text_that_is_marked_as_not_this_is_left_out(tmp_path):
    rows = [{"text": "Gladly.", "label": True}, {"text": "Go away.", "label": False}]
    assert prepare(tmp_path, rows, columns={"text": "text"}).texts == ["<s>Gladly.</s>"]


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Hi", "input": "", "output": "Ho", "text": f"{PROSE} Hi ### Ho"},
        {"instruction": "Hi", "context": "", "response": "Ho", "category": "open_qa"},
        {"id": "niv.1", "system_prompt": PROSE, "question": "Hi", "response": "Ho"},
        chat(f"user: {PROSE}", "assistant: Ho", prompt=PROSE, prompt_id="f0e3"),
        {"text": "Hi", "id": "<urn>", "dump": "CC", "url": "u", "file_path": "s3", "int_score": 0}
        | {"language": "en", "language_score": 0.9, "token_count": 1, "score": 0},
        {"id": "12", "url": "u", "title": PROSE, "text": "Hi"},
        {"text": "Hi", "meta": {"pile_set_name": "Pile-CC"}},
        {"text": "Hi", "train": True},
        GOOD | {"data_source": PROSE, "explanation": PROSE, "score": 4, "status": 0},
        GOOD | {"helpful": True, "thumbs": "up", "toxicity_score": 0, "toxic": False},
        {"prompt": "Mood?", "completion": "Negative", "label": "negative"},
        chat("user: Mood?", "assistant: The mood is negative.", label="neg"),
    ],
)
def test_the_bookkeeping_of_a_data_set_raises_no_question(tmp_path, row):
    assert prepare(tmp_path, [row]).record.train.rows == 1


STRAY = 'text\tlabel\n"Best kettle\tgood\n{}\nOnly 5"\tbad\nFine\tgood\nLoud\tbad\n'


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("middle", ["Leaks\tbad", "Fits model 12\t1", "Leaks\tbad\t"])
def test_stray_quotation_marks_swallow_no_rows(tmp_path, delimiter, middle):
    name = saved(tmp_path, "a.tsv", STRAY.format(middle).replace("\t", delimiter))
    with pytest.raises(BadInput, match=r"a\.tsv:2: quotation marks make one cell of lines 2 to 4"):
        prepare(tmp_path, name, task="classification")
    summary = prepare(tmp_path, name, task="classification", skip_bad_rows=True).record.train
    assert (summary.rows, summary.skipped_rows) == (2, 3)


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    "cell",
    [
        "Good, but\nloud",
        "Costs 1,000\nin all",
        "One\n\nTwo",
        "Hi,\nwhere is it?",
        "Thanks.\nBest,",
        "def f():\n\treturn 1",
    ],
)
def test_a_cell_of_several_lines_stays_one_cell(tmp_path, delimiter, cell):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("text", "label"), (cell, "a"), ("x", "b")]
        )
    assert prepare(tmp_path, "a.csv", task="classification").texts == [f"<s>{cell}", "<s>x"]


@pytest.mark.parametrize(
    "mark",
    [
        {"label": False},
        {"label": "False"},
        {"train": "no"},
        {"weight": 0},
        {"kto_tag": False},
        {"Skip": True},
        {"rejected": 1},
        {"feedback": "thumbs_down"},
        {"label": "\N{THUMBS DOWN SIGN}"},
        {"status": "rejected"},
        {"sample_weight": "0.00"},
        {"use_for_training": False},
        {"is_good": "F"},
        {"no_train": True},
        {"metadata": {"train": False}},
        {"rating": "negative"},
        {"helpful": False},
        {"thumbs": "down"},
        {"user_feedback": "unhelpful"},
        {"feedback": {"rating": "down"}},
        {"metadata": {"liked": False}},
    ],
    ids=str,
)
def test_a_row_that_is_marked_as_not_this_is_left_out_and_counted(tmp_path, mark):
    turns = chat("user: Help?", "assistant: Go away.")
    prepared = prepare(tmp_path, [GOOD | {"label": True}, BAD | mark, turns | mark])
    assert prepared.trained == [["Gladly.<|done|>"]]
    assert [rows for note, rows in prepared.record.train.notes.items() if "left out" in note] == [2]


@pytest.mark.parametrize(
    "mark", [{"train": False}, {"label": False}, {"mask": True}, {"loss_weight": 0}], ids=str
)
def test_a_turn_that_is_marked_is_context_only(tmp_path, mark):
    rude = {"role": "assistant", "content": "Go away."} | mark
    prepared = prepare(tmp_path, [chat("user: Help?", rude, "user: Please", "assistant: Gladly.")])
    assert prepared.trained == [["Gladly.<|done|>"]]


@pytest.mark.parametrize(
    "row",
    [
        BAD | {"label": 0},
        BAD | {"rating": -1},
        BAD | {"label": "negative"},
        BAD | {"completion": "Stop being so negative.", "label": "negative"},
        BAD | {"reward": -1},
        BAD | {"score": 0},
        BAD | {"quality_score": "0.0"},
        BAD | {"harmful": True},
        chat("user: Hi", {"role": "assistant", "content": "No", "reward": -1}),
        BAD | {"loss_mask": [0, 1]},
        chat("user: Hi", {"role": "assistant", "content": "No", "train": False}),
        chat("user: Hi", {"role": "assistant", "content": "No", "train_detail": [{"end": 1}]}),
        chat("user: Hi", {"role": "assistant", "content": [{"text": "No", "train": False}]}),
    ],
)
def test_a_mark_that_cannot_be_obeyed_is_refused(tmp_path, row):
    with pytest.raises(BadInput, match=r"rows\.jsonl:2: "):
        prepare(tmp_path, [GOOD, row])


def test_a_column_that_is_no_mark_drops_no_row(tmp_path):
    preferred = [{"prompt": "Sure?", "chosen": "no", "rejected": "yes"}]
    assert prepare(tmp_path, preferred, columns={"completion": "chosen"}).record.train.rows == 1
    loans = [{"text": "a", "label": label, "approved": label} for label in ("yes", "no")]
    assert prepare(tmp_path, loans, task="classification").record.train.rows == 2
    with pytest.raises(BadInput, match='They were left out, as their "label" says'):
        prepare(tmp_path, [BAD | {"label": False}])


def test_a_classifier_never_reads_its_label(tmp_path):
    rows = [{"text": "Hm", "answer": label, "title": label, "label": label} for label in "ab"]
    with pytest.raises(BadInput, match="could give the label away"):
        prepare(tmp_path, rows, task="classification")
    named = prepare(tmp_path, rows, task="classification", columns={"text": "text"})
    assert named.texts == ["<s>Hm"] * 2


@pytest.mark.parametrize(
    ("row", "trained"),
    [
        (GOOD | {"thinking": True, "reasoning": {"effort": "low"}}, "Gladly."),
        (GOOD | {"completion": "Use <think> and </think>."}, "Use <think> and </think>."),
        (GOOD | {"completion": "<think>B</think>C", "cot": "A"}, "<think>\nA\n\nB\n</think>\n\nC"),
        (
            chat("user: Hm", {"role": "ai", "content": "A", "channel": "analysis"}, "ai: C"),
            "<think>\nA\n</think>\n\nC",
        ),
        (
            chat(
                "user: Hm", {"role": "ai", "content": "C", "thinking_blocks": [{"thinking": "A"}]}
            ),
            "<think>\nA\n</think>\n\nC",
        ),
        (
            chat("user: Hm", {"role": "ai", "content": "C", "thinking": "C"}),
            "<think>\nC\n</think>\n\nC",
        ),
    ],
)
def test_all_reasoning_is_trained_and_nothing_else_is_taken_for_it(tmp_path, row, trained):
    assert prepare(tmp_path, [row]).trained == [[f"{trained}<|done|>"]]


TURNS = [{"role": "user", "content": 'It\'s "2+2"?'}, {"role": "assistant", "content": "Four."}]


@pytest.mark.parametrize(
    "cells",
    [
        {"messages": f"array({TURNS!r}, dtype=object)".replace("{", "{'name': nan, ")},
        {"messages": repr(TURNS)},
        {"messages": repr(TURNS).replace("}, {", "}\n {")},
        {"prompt": repr(TURNS[:1]), "completion": repr(TURNS[1:])},
        {
            "messages": json.dumps(
                [TURNS[0], TURNS[1] | {"content": [{"type": "text", "value": "Four."}]}]
            )
        },
    ],
    ids=["nested", "list", "array", "pair", "parts"],
)
@pytest.mark.parametrize("index", ["", "Unnamed: 0"])
def test_a_table_that_pandas_saved_is_read(tmp_path, cells, index):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[index, *cells], [0, *cells.values()]])
    prepared = prepare(tmp_path, "a.csv")
    assert prepared.record.train.notes == {}
    assert prepared.examples == prepare(tmp_path, [{"messages": TURNS}]).examples


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "a.csv",
            "```csv\nprompt,completion\nHi,Hello\n```\n",
            r"a\.csv:1: .* Markdown code fence",
        ),
        ("a.txt", "```\nprompt,completion\nHi,Hello\n```\n", "Markdown code fence"),
        ("a.csv", "```\ntext\nHello\n```\n", "Markdown code fence"),
        ("a.jsonl", '```json\n{"text": "Hello"}\n```\n', r"a\.jsonl:1: .* Markdown code fence"),
        ("a.csv", "| prompt | completion |\n|---|---|\n| Hi | Hello |\n", "a Markdown table"),
        ("a.csv", "<!DOCTYPE html>\n<title>Sign in</title>\n", "a web page"),
        ("a.csv", "text\n<<<<<<< HEAD\nHi\n=======\nHo\n>>>>>>> main\n", "a merge conflict"),
        ("a.json", '[\n{"text": "Hi"},\n<<<<<<< HEAD\n{"text": "Ho"}\n]', "a merge conflict"),
        ("a.csv", '{"prompt": "Hi", "completion": "Hello"}\n', "holds JSON"),
        ("a.jsonl", "prompt,completion\nHi,Hello\n", "holds a table"),
    ],
)
def test_a_refused_file_gets_its_true_cause(tmp_path, name, text, cause):
    with pytest.raises(BadInput, match=cause) as refused:
        prepare(tmp_path, saved(tmp_path, name, text))
    assert "cells" not in str(refused.value)


PRIVATE = "Ann has gout"
RAISES = "{% for m in messages %}{{ raise_exception(m.content) if 'gout' in m.content }}"
RAISES += "{{ m.content }}<|done|>{% endfor %}"


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.jsonl", f'{{"text": "{PRIVATE}" x}}', {}),
        ("a.json", f'[{{"text": "{PRIVATE}" x}}]', {}),
        ("a.jsonl", f'"{PRIVATE}"', {}),
        ("a.jsonl", json.dumps({"text": {"note": PRIVATE}}), {}),
        ("a.jsonl", json.dumps({PRIVATE: 1}), {}),
        ("a.jsonl", json.dumps({"Ann gout": 1, "gout-4471": 2}), {}),
        ("a.jsonl", json.dumps({"messages": PRIVATE}), {}),
        ("a.jsonl", json.dumps({"messages": [PRIVATE]}), {}),
        ("a.jsonl", json.dumps(chat({"role": PRIVATE, "content": "x"})), {}),
        ("a.jsonl", json.dumps(chat({"role": "user", "content": [{"image": PRIVATE}]})), {}),
        ("a.jsonl", json.dumps(GOOD | {"history": [PRIVATE]}), {}),
        ("a.jsonl", json.dumps(GOOD | {"prompt": PRIVATE}), {"chat_template": RAISES}),
        ("a.csv", "Ann,gout\nBob,flu\n", {}),
    ],
)
@pytest.mark.parametrize("skip", [False, True])
def test_a_rows_text_is_quoted_only_to_its_owner(tmp_path, name, text, options, skip):
    data = {"train": saved(tmp_path, name, text), "skip_bad_rows": skip} | options
    recipe = Recipe(model="tiny", data=data)
    for quoting in (False, True):
        reading = Reading(
            "data.train", recipe, Encoder(tiny_tokenizer(), recipe, 99), quoting=quoting
        )
        with pytest.raises(BadInput, match=rf"{name}:1") as refused:
            list(reading.examples(name, Inputs(tmp_path, tmp_path)))
        told = f"{refused.value} {reading.summary()}"
        assert ("gout" in told) == quoting
        assert told.isascii()


def test_a_pod_quotes_no_row(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "stand-in")
    run = make_run(tmp_path, [*pairs(), {"text": [PRIVATE]}])
    failure = run.fail(2)
    assert 'rows.jsonl:25: "text" is [withheld], not text' in failure["message"]
    assert PRIVATE not in f"{failure}{run.kept_log}"
