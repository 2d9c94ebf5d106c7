"""Loss masks under every chat template that trl ships."""

import importlib.util
import re
from functools import cache
from pathlib import Path

import pytest

from tests.trainer_support.reading import chat, prepare
from tests.trainer_support.tiny import tiny_tokenizer
from tuneup_trainer.spec import BadInput

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
FOR_IMAGES = re.compile(r"(idefics2|idefics3|llava_next|smolvlm)(_training)?$")
TEXT_NAMES = [name for name in NAMES if not FOR_IMAGES.match(name)]

# What closes an earlier answer and the last one, from each family's own format.
TERMINATORS = {
    "cohere2": ["<|END_RESPONSE|><|END_OF_TURN_TOKEN|>"],
    "cohere": ["<|END_OF_TURN_TOKEN|>"],
    "deepseek": ["<\uff5cend▁of▁sentence\uff5c>"],
    "diffusion_gemma|gemma4": ["<turn|>"],
    "gemma": ["<end_of_turn>"],
    "glm": ["<|user|>"],
    "gptoss": ["<|end|>", "<|return|>"],
    "inkling": ["<|end_message|><|content_model_end_sampling|>"],
    "laguna_v[34]": ["</assistant>"],
    "laguna": ["\n</assistant>"],
    "llama3": ["<|eot_id|>"],
    "mistral": ["</s>"],
    "muse": ["<|eot|>"],
    "olmo3_instruct.*_training": ["<|im_end|>"],
    "olmo3": ["<|im_end|>", "</s>"],
    "phi3|phi4_mini": ["<|end|>"],
    "smolvlm": ["<end_of_utterance>"],
    "lfm2|nemotron|phi4|qwen|smollm": ["<|im_end|>"],
}
CALL = {
    "role": "assistant",
    "content": None,
    "tool_calls": [
        {"type": "function", "function": {"name": "forecast", "arguments": '{"city": "Oslo"}'}}
    ],
}


@cache
def tokenizer_for(name, *, knows_tags=True, **options):
    template = (FOLDER / f"{name}.jinja").read_text()
    tags = re.findall(r"</?[^\s<>'\"{}%]+>|\[/?[A-Z_]+\]", template) if knows_tags else []
    return tiny_tokenizer(template, sorted(set(tags)), **options)


def terminators_of(name):
    ends = next(ends for family, ends in TERMINATORS.items() if re.match(family, name))
    return ends[0], ends[-1]


@pytest.mark.parametrize("name", TEXT_NAMES)
def test_loss_falls_on_answers_and_their_terminators_only(tmp_path, name):
    # The user says the answers too, so that searching for them would find the wrong place.
    turns = ["user: Say 4, then Goodbye.", "assistant: 4", "user: Goodbye.", "assistant: Goodbye."]
    rows = [chat("system: Be brief.", *turns), chat(*turns[:2])]
    prepared = prepare(tmp_path, rows, tokenizer=tokenizer_for(name))

    earlier, last = terminators_of(name)
    assert prepared.trained == [["4" + earlier, "Goodbye." + last], ["4" + last]]
    assert "Be brief." in prepared.texts[0]
    start = prepared.examples[0].trained[1][0]
    before = tokenizer_for(name).decode(prepared.examples[0].tokens[:start])
    assert before.count("Goodbye.") == 2


@pytest.mark.parametrize("name", TEXT_NAMES)
def test_a_tool_call_is_trained_and_its_result_is_not(tmp_path, name):
    row = chat("user: Weather?", CALL, "tool: RAINING", "assistant: Wet.")
    tokenizer = tokenizer_for(name)
    try:
        prepared = prepare(tmp_path, [row], tokenizer=tokenizer)
    except BadInput as refusal:
        refused = str(refusal)
    else:
        call, answer = prepared.trained[0]
        assert "forecast" in call
        assert "Oslo" in call
        assert call.endswith(">")
        assert "RAINING" in prepared.texts[0]
        assert "RAINING" not in call
        assert "Weather" not in call
        assert answer == "Wet." + terminators_of(name)[1]
        return
    assert "cannot show tool calls" in refused
    assert not re.match(r"qwen2_5(_v2)?$|qwen3|llama3_2|gptoss|gemma4|glm|deepseekv(3$|4)", name)


@pytest.mark.parametrize("name", [name for name in NAMES if FOR_IMAGES.match(name)])
def test_templates_that_take_only_image_parts_are_refused(tmp_path, name):
    with pytest.raises(BadInput, match=r"cannot be masked.*data\.chat_template"):
        prepare(tmp_path, [chat("user: Hi", "assistant: Hello")], tokenizer=tokenizer_for(name))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        (
            "qwen2_5",
            '<tool_call>\n{"name": "forecast", "arguments": {"city": "Oslo"}}\n</tool_call>'
            "<|im_end|>",
        ),
        ("llama3_1", '{"name": "forecast", "parameters": {"city": "Oslo"}}<|eot_id|>'),
        (
            "gptoss",
            ' to=functions.forecast<|channel|>commentary json<|message|>{"city": "Oslo"}<|call|>',
        ),
    ],
)
def test_a_call_is_trained_whole_whether_or_not_a_result_follows(tmp_path, name, call):
    rows = [chat("user: Hm?", CALL), chat("user: Hm?", CALL, "tool: x", "assistant: So.")]
    trained = prepare(tmp_path, rows, tokenizer=tokenizer_for(name)).trained
    assert [spans[0] for spans in trained] == [call, call]


def test_a_call_that_the_template_would_drop_is_a_bad_row(tmp_path):
    row = chat("user: Hm?", CALL | {"tool_calls": CALL["tool_calls"] * 2})
    with pytest.raises(BadInput, match="leaves out a tool call"):
        prepare(tmp_path, [row], tokenizer=tokenizer_for("gptoss"))


def test_reasoning_is_trained_where_the_template_keeps_it_and_counted_where_not(tmp_path):
    answer = "assistant: <think>\nAdd.\n</think>\n\n4"
    row = chat("user: 2+2?", answer, "user: Again?", answer)
    prepared = prepare(tmp_path, [row], tokenizer=tokenizer_for("qwen3"))
    assert prepared.trained == [["4<|im_end|>", "<think>\nAdd.\n</think>\n\n4<|im_end|>"]]
    assert [n for note, n in prepared.record.train.notes.items() if "reasoning" in note] == [1]


@pytest.mark.parametrize(
    ("name", "count"), [("gemma", 1), ("llama3", 1), ("mistral", 1), ("qwen2_5", 0)]
)
def test_the_template_alone_decides_on_bos(tmp_path, name, count):
    row = chat("user: Hi", "assistant: Hello")
    (text,) = prepare(tmp_path, [row], tokenizer=tokenizer_for(name)).texts
    assert (text.count("<s>"), text.startswith("<s>")) == (count, bool(count))


@pytest.mark.parametrize("name", ["gemma", "mistral_v2", "mistral_v3"])
def test_system_text_that_a_template_rejects_or_drops_joins_the_first_user_turn(tmp_path, name):
    row = chat("system: Be brief.", "user: Hi", "assistant: Hello")
    prepared = prepare(tmp_path, [row], tokenizer=tokenizer_for(name))
    assert re.search(r"Be brief\.\s+Hi", prepared.texts[0])
    assert prepared.trained == [["Hello" + terminators_of(name)[1]]]


@pytest.mark.parametrize("name", ["gemma", "llama3", "mistral", "phi3", "qwen3"])
@pytest.mark.parametrize("options", [{"knows_tags": False}, {"pieces": "sentencepiece"}], ids=str)
def test_masks_do_not_depend_on_the_kind_of_tokenizer(tmp_path, name, options):
    row = chat("user: Say red", "assistant: red", "user: Say blue", "assistant:   blue ")
    (spans,) = prepare(tmp_path, [row], tokenizer=tokenizer_for(name, **options)).trained
    end = terminators_of(name)[1]
    assert [span.replace(" ", "").strip() for span in spans] == ["red" + end, "blue" + end]


def test_a_template_without_a_terminator_is_refused(tmp_path):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    with pytest.raises(BadInput, match="could not stop"):
        prepare(tmp_path, [chat("user: Hi", "assistant: Hello")], chat_template=template)
