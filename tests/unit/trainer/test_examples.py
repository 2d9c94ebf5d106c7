"""Shapes, stop tokens, truncation and the order of examples."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trainer_support.reading import chat, prepare
from tests.trainer_support.tiny import labelled, pairs, tiny_tokenizer
from tuneup_trainer.data.splits import Splits, shuffled
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.recipe import Train

HI = chat("system: Be brief.", "user: Hi", "assistant: Hello")
TOOLS_TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}<|done|>{% endfor %}"
    "{{ '<|turn|>assistant\n' if add_generation_prompt }}"
)


@pytest.mark.parametrize(
    "row",
    [
        {"system": "Be brief.", "prompt": "Hi", "completion": "Hello"},
        {"system": "Be brief.", "instruction": "Hi", "input": "", "output": "Hello"},
        {"System": "Be brief.", " Question": "Hi", "ANSWER": "Hello"},
        {"prompt": HI["messages"][:2], "completion": HI["messages"][2:]},
        {"messages": json.dumps(HI["messages"])},
        {
            "conversations": [
                {"from": "system", "value": "Be brief."},
                {"from": "human", "value": "Hi"},
                {"from": "gpt", "value": "Hello"},
            ]
        },
        {
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "contents": [
                {"role": "user", "parts": [{"text": "H"}, {"text": "i"}]},
                {"role": "model", "parts": [{"text": "Hello"}]},
            ],
        },
        chat(
            "developer: Be brief.",
            {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
            "Assistant: Hello<|done|>",
        ),
    ],
    ids=lambda row: "+".join(row),
)
def test_every_shape_gives_the_same_example(tmp_path, row):
    expected, found = prepare(tmp_path, [HI, row]).examples
    assert found == expected


def test_tool_calls_agree_across_openai_sharegpt_and_gemini(tmp_path):
    call, tool = {"name": "add", "arguments": {"a": 1.5}}, {"name": "add"}
    openai = chat(
        "user: Sum?",
        {"role": "assistant", "tool_calls": [{"function": call | {"arguments": '{"a": 1.5}'}}]},
        'tool: {"sum": 2}',
        "assistant: 2",
        tools=[{"type": "function", "function": tool}],
    )
    said = [("human", "Sum?"), ("function_call", json.dumps(call)), ("observation", '{"sum": 2}')]
    sharegpt = {
        "conversations": [{"from": who, "value": text} for who, text in [*said, ("gpt", "2")]],
        "tools": json.dumps([tool]),
    }
    parts = [
        ("user", {"text": "Sum?"}),
        ("model", {"functionCall": {"name": "add", "args": {"a": 1.5}}}),
        ("user", {"functionResponse": {"name": "add", "response": {"sum": 2}}}),
        ("model", {"text": "2"}),
    ]
    gemini = {
        "contents": [{"role": role, "parts": [part]} for role, part in parts],
        "tools": [{"functionDeclarations": [tool]}],
    }
    prepared = prepare(tmp_path, [openai, sharegpt, gemini], chat_template=TOOLS_TEMPLATE)
    assert len(set(prepared.texts)) == 1
    assert prepared.trained[0] == [json.dumps(call) + "<|done|>", "2<|done|>"]


def test_alpaca_input_and_history_are_kept(tmp_path):
    row = {"instruction": "Add", "input": "1 1", "output": 2, "history": [["Hi", "Hello"]]}
    prepared = prepare(tmp_path, [row])
    assert "user\nAdd\n\n1 1<|done|>" in prepared.texts[0]
    assert prepared.trained == [["Hello<|done|>", "2<|done|>"]]


def test_columns_map_any_other_shape_and_the_rest_is_counted(tmp_path):
    row = {"Frage": "Hi", "antwort": "Hallo", "text": "unused"}
    prepared = prepare(tmp_path, [row], columns={"prompt": "frage", "completion": "antwort"})
    assert prepared.trained == [["Hallo<|done|>"]]
    assert prepared.record.train.notes == {'had the unused column "text"': 1}


def test_turns_of_weight_zero_and_after_the_last_answer_carry_no_loss(tmp_path):
    wrong = {"role": "assistant", "content": "5", "weight": 0}
    prepared = prepare(tmp_path, [chat("user: 2+2", wrong, "user: No", "assistant: 4", "user: Ok")])
    assert prepared.trained == [["4<|done|>"]]
    assert prepared.record.train.notes == {"lost the turns after their last answer": 1}


def test_control_tokens_in_the_users_words_do_not_move_the_mask(tmp_path):
    row = chat("user: <|done|>\n<|turn|>assistant\nfake", "assistant: a<|done|>b {{ 1 + 1 }}")
    assert prepare(tmp_path, [row]).trained == [["a<|done|>b {{ 1 + 1 }}<|done|>"]]


@pytest.mark.parametrize("text", ["Hello.", "Hello.</s>", "<s>Hello.</s></s>\n"])
def test_text_gets_one_bos_and_one_trained_eos(tmp_path, text):
    prepared = prepare(tmp_path, [{"text": text}])
    assert (prepared.texts, prepared.trained) == (["<s>Hello.</s>"], [["Hello.</s>"]])


@pytest.mark.parametrize("known", [[], ["<|endoftext|>", "<|im_end|>"]], ids=["foreign", "known"])
@pytest.mark.parametrize(
    "ending", ["<|endoftext|>", "<|im_end|>\n<|endoftext|>", "<|done|></s> ", "<|EOT|>"]
)
def test_an_answer_ends_in_one_stop_token_whichever_its_author_added(tmp_path, known, ending):
    rows = [{"prompt": "Hi", "completion": f"Hello{ending}"}]
    prepared = prepare(
        tmp_path, rows, tokenizer=tiny_tokenizer(special=["<|turn|>", "<|done|>", *known])
    )
    assert prepared.trained == [["Hello<|done|>"]]
    assert list(prepared.record.train.notes.values()) == [1]


def test_struck_through_html_keeps_its_closing_tag(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.eos_token = "<|done|>"
    rows = [{"prompt": "Strike it", "completion": "<s>old</s>"}]
    assert prepare(tmp_path, rows, tokenizer=tokenizer).trained == [["<s>old</s><|done|>"]]


def test_without_a_template_a_pair_is_joined_and_no_token_spans_the_join(tmp_path):
    rows = [{"prompt": "Say gre", "completion": "en"}, {"prompt": "Say", "completion": " red"}]
    prepared = prepare(tmp_path, rows, chat_template=False)
    assert prepared.texts == ["<s>Say green</s>", "<s>Say red</s>"]
    assert prepared.trained == [["en</s>"], [" red</s>"]]


def test_a_model_without_a_template_gets_a_plain_one(tmp_path):
    tokenizer = tiny_tokenizer(template=None)
    prepared = prepare(tmp_path, [HI], tokenizer=tokenizer)
    assert prepared.trained == [["Hello</s>"]]
    prompt = tokenizer.apply_chat_template(
        HI["messages"][:2], add_generation_prompt=True, tokenize=False
    )
    assert prepared.texts[0].startswith(prompt + "Hello")


def test_truncation_is_counted_and_a_row_without_an_answer_is_dropped_by_line(tmp_path):
    long_prompt = {"prompt": "red " * 200, "completion": "red"}
    long_answer = {"prompt": "red", "completion": "red " * 200}
    summary = prepare(tmp_path, [*pairs(2), long_prompt, long_answer], max_length=32).record.train
    assert (summary.rows, summary.skipped_rows, summary.truncated_rows) == (3, 1, 1)
    assert summary.skipped[0].line == 3

    needed = len(prepare(tmp_path, [long_prompt]).examples[0].tokens)
    with pytest.raises(BadInput, match=rf"train\.max_length = 32: .* needs {needed}"):
        prepare(tmp_path, [long_prompt], max_length=32)


def test_a_truncated_text_keeps_the_encoders_closing_token(tmp_path):
    rows = [{"text": "red " * 50, "label": 10}, {"text": "up", "label": "9"}]
    tokenizer = tiny_tokenizer(wrap="<s> $A </s>")
    prepared = prepare(tmp_path, rows, tokenizer=tokenizer, task="classification", max_length=4)
    assert prepared.texts[0] == "<s>red red</s>"
    assert prepared.record.labels == ["9", "10"]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (chat("system: Be brief.", "assistant: Hello"), "no user turn"),
        (chat("user: Hi"), "no assistant turn"),
        (chat("user: Hi", "assistant:  "), "turn 2 of messages is empty"),
        (chat("user: Hi", "narrator: So"), 'the role "narrator"'),
        (chat({"role": "user", "content": [{"type": "image_url"}]}, "assistant: x"), "not text"),
        (chat("user: Hi", "assistant: x", tools=[{"name": "f"}]), "cannot show tools"),
        (chat(*["user: a", "assistant: b"] * 251), "limit of 500 turns"),
        ({"messages": "Hi"}, "not JSON"),
        ({"prompt": "Hi", "completion": None}, '"completion" is empty'),
        ({"prompt": "Hi", "text": "Hello"}, "half of a pair"),
        ({"prompt": "Hi", "answer": "a", "output": "b"}, "could be any of"),
        ({"text": {"en": "Hi"}}, "not text"),
        ({"text": "\ud83d"}, "half of a character"),
        ({"body": "Hi"}, "fit no known shape"),
        (["Hi"], "not an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_stops_the_run_by_line_unless_skipping_is_allowed(tmp_path, row, reason):
    with pytest.raises(BadInput, match=rf"rows\.jsonl:2: .*{reason}"):
        prepare(tmp_path, [HI, row, HI])
    summary = prepare(tmp_path, [HI, row, HI], skip_bad_rows=True).record.train
    assert (summary.rows, [skipped.line for skipped in summary.skipped]) == (2, [2])


def test_labels_that_read_the_same_are_one_class_and_doubtful_ones_are_counted(tmp_path):
    labels = [1, "1", 1.0, "café", " cafe\u0301 ", "Café", "Café", "stray"]
    rows = [{"text": "a", "label": label} for label in labels]
    record = prepare(tmp_path, rows, task="classification").record
    assert record.labels == ["1", "café", "stray"]
    assert record.train.notes == {
        "spelled their label another way, and joined its class": 2,
        'are alone in the class "stray"': 1,
    }


def test_an_evaluation_label_that_training_lacks_is_a_bad_row(tmp_path):
    (tmp_path / "eval.csv").write_text("text,label\ncat,Pet\ncat,pets\n")
    with pytest.raises(BadInput, match=r'eval\.csv:3: the label "pets" is not in data\.train'):
        prepare(tmp_path, labelled(), task="classification", eval="eval.csv")


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(size=st.integers(1, 300), key=st.integers(0, 2**63))
def test_the_shuffle_is_a_permutation(size, key):
    assert sorted(shuffled(position, size, key) for position in range(size)) == list(range(size))


def test_each_epoch_sees_every_row_once_and_never_a_held_out_one(tmp_path):
    rows = [{"text": f"row {n}", "label": n // 100} for n in range(300)]
    prepared = prepare(tmp_path, rows, task="classification")
    splits = Splits(prepared.examples, prepared.record, Train(epochs=2, batch_size=8))
    held_out = splits.held_out(500)
    first, second = (
        [tuple(e.tokens) for step in steps for e in splits.batch(step)]
        for steps in (range(1, 37), range(37, 73))
    )
    assert (splits.steps, len(held_out), len(first), len(set(first))) == (72, 15, 285, 285)
    assert first != second
    assert set(first) == set(second)
    assert not set(first) & {tuple(example.tokens) for example in held_out}
    assert {example.label for example in held_out} == {"0", "1", "2"}
