"""A score is of unseen rows, of the classes that were meant, and of the data as it is."""

import json
import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import transformers

from tests.trainer_support.reading import chat, prepare
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import labelled, pairs, tiny_model, write_jsonl
from tuneup_trainer.data.examples import ExampleFile
from tuneup_trainer.data.labels import class_key, ordered_labels
from tuneup_trainer.data.splits import Splits
from tuneup_trainer.runtime import staleness
from tuneup_trainer.spec import BadInput, Recipe
from tuneup_trainer.spec.outputs import DataFile
from tuneup_trainer.spec.recipe import Train
from tuneup_trainer.spec.run import FINISHING


def sides(folder, record):
    splits = Splits(ExampleFile(folder / ".examples"), record, Train())
    trained = [each for step in range(1, splits.steps + 1) for each in splits.batch(step)]
    return [[(*e.tokens, e.label) for e in side] for side in (trained, splits.held_out(1000))]


@pytest.mark.parametrize("task", ["sft", "classification"])
@pytest.mark.parametrize(
    ("distinct", "copies"), [(120, [4]), (40, [1, 2, 9]), (12, [1] * 11 + [500])]
)
def test_identical_examples_stay_on_one_side_of_the_split(tmp_path, task, distinct, copies):
    draw, keys = random.Random(0), ("prompt", "completion") if task == "sft" else ("text", "label")
    rows = [dict(zip(keys, (f"row {n}", draw.choice("ab")), strict=True)) for n in range(distinct)]
    # Another column does not make another example.
    rows = [row | {"id": i} for n, row in enumerate(rows) for i in range(copies[n % len(copies)])]
    draw.shuffle(rows)
    trained, held_out = sides(tmp_path, prepare(tmp_path, rows, task=task).record)
    assert 0 < len(held_out) <= len(rows) // 4
    assert not {*trained} & {*held_out}
    assert (len(trained) + len(held_out), len({*trained, *held_out})) == (len(rows), distinct)


def test_one_example_many_times_over_has_nothing_to_hold_out(tmp_path):
    assert prepare(tmp_path, [{"text": "Hello."}] * 40).record.held_out_rows == 0
    assert prepare(tmp_path, [{"text": text} for text in "abc"] * 40).record.held_out_rows == 40


def test_an_answer_is_trained_or_scored_where_one_conversation_opens_another(tmp_path):
    turns = [f"{role}: {role[0]}{n}" for n in range(3) for role in ("user", "assistant")]
    write_jsonl(tmp_path / "eval.jsonl", [chat(*turns[:4])])
    trained = prepare(tmp_path, [chat(*turns), chat(*turns[:2])], eval="eval.jsonl").trained
    assert [[span[:2] for span in spans] for spans in trained] == [["a0", "a2"], ["a0"], ["a1"]]


@pytest.mark.parametrize("held_out", ["set/test.jsonl", "copy.csv"])
def test_training_leaves_out_what_is_held_out_and_counts_it(tmp_path, held_out):
    (tmp_path / "set").mkdir()
    rows = [{"text": f"row {n}"} for n in range(10)]
    write_jsonl(tmp_path / "set/train.jsonl", rows[:8])
    write_jsonl(tmp_path / "set/test.jsonl", rows[7:])
    (tmp_path / "copy.csv").write_text("text\nrow 7\nrow 8\nrow 9\n")
    record = prepare(tmp_path, "set/", eval=held_out).record
    trained, scored = sides(tmp_path, record)
    assert (len(trained), len(scored), record.train.also_held_out) == (7, 3, 4)
    assert not {*trained} & {*scored}
    assert record.train.tokens == sum(len(each) - 1 for each in trained)
    assert record.score_name("loss") == "held-out loss"


def test_data_that_is_all_held_out_is_refused(tmp_path):
    write_jsonl(tmp_path / "more.jsonl", [*pairs(), {"text": "One more."}])
    with pytest.raises(BadInput, match=r"holds every row of data\.train"):
        prepare(tmp_path, pairs(), eval="more.jsonl")


def test_each_score_says_so_when_the_same_files_are_named_for_both(tmp_path):
    run = make_run(tmp_path, data={"eval": "rows.jsonl"}).finish()
    assert run.result["data"]["train"]["rows"] == run.result["eval"]["rows"] == 24
    assert run.json("scores.json")["on_training_rows"] is True
    card, log = run.store.read("adapter/README.md").decode(), "".join(run.kept_log.values())
    assert "| loss on training rows |" in card
    assert "Loss on training rows: " in log
    assert "held-out" not in f"{card}{log}".lower()


def test_labels_that_differ_only_in_their_spelling_are_one_class(tmp_path):
    labels = ["positive", "Positive", "NEGATIVE", "negative", "Not sure", "not_sure", "-1", "1"]
    rows = [{"text": str(n), "label": label} for n, label in enumerate(labels)]
    prepared = prepare(tmp_path, rows, task="classification")
    assert prepared.record.labels == ["-1", "1", "negative", "not_sure", "positive"]
    assert [each.label for each in prepared.examples[:4]] == ["positive"] * 2 + ["negative"] * 2


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"b", "a"}, ["b", "c", "a"]),
        ({"a", "b", "new"}, ["b", "new", "a"]),
        ({"2", "1", "0"}, ["0", "1", "2"]),
        ({"10", "9"}, ["9", "10"]),
        ({"a", "b", "c", "d"}, ["a", "b", "c", "d"]),
    ],
)
def test_each_class_of_a_trained_head_keeps_its_place(labels, expected):
    assert ordered_labels(labels, ["b", "c", "a"]) == expected


@pytest.mark.parametrize(
    ("labels", "head"),
    [
        ({"happy", "sad"}, ["NEGATIVE", "POSITIVE"]),
        ({"yes", "no"}, ["entailment", "not_entailment"]),
        ({"spam", "not_spam"}, ["entailment", "not_entailment"]),
        ({"1", "2"}, ["NEGATIVE", "POSITIVE"]),
    ],
)
def test_which_class_a_label_means_is_not_guessed(labels, head):
    with pytest.raises(BadInput, match="where the model's head has"):
        ordered_labels(labels, head)
    assert ordered_labels(labels, ["LABEL_0", "LABEL_1"]) == sorted(labels)


def test_a_class_keeps_its_place_under_a_shorter_name():
    assert ordered_labels({"1", "2"}, ["2 stars", "1 star"]) == ["2", "1"]
    assert ordered_labels({"entails", "neut"}, ["NEUTRAL", "ENTAILMENT"]) == ["neut", "entails"]
    assert ordered_labels({"neg", "pos"}, ["POSITIVE", "NEGATIVE"]) == ["pos", "neg"]
    assert (
        len({*map(class_key, ["5 star", "5-Star", "Class 1", "class_1", "A", "A-", "1-2", "12"])})
        == 6
    )


def test_a_trained_head_scores_the_same_however_the_data_spells_its_classes(tmp_path):
    names = ["PET", "Number?", "COLOUR"]
    transformers.AutoModelForSequenceClassification.from_pretrained(
        tiny_model("bert"), id2label=dict(enumerate(names))
    ).save_pretrained(tmp_path / "head")
    transformers.AutoTokenizer.from_pretrained(tiny_model("bert")).save_pretrained(
        tmp_path / "head"
    )
    options = {"model": tmp_path / "head", "task": "classification", "data": {"eval": "rows.jsonl"}}
    as_the_head = [
        row | {"label": row["label"].upper().replace("NUMBER", "Number")} for row in labelled()
    ]
    first = make_run(tmp_path, as_the_head, name="a", **options).finish().result
    second = make_run(tmp_path, labelled(), name="b", **options).finish().result
    assert first["data"]["labels"] == second["data"]["labels"] == names
    assert first["eval"]["base"] == second["eval"]["base"]


def test_a_finished_run_whose_data_has_changed_is_stale(tmp_path, capsys, monkeypatch):
    (tmp_path / "set").mkdir()
    first = write_jsonl(tmp_path / "set/a.jsonl", pairs())
    run = make_run(tmp_path, data={"train": "set/"}).finish()
    before, content = json.dumps(run.result), first.read_bytes()
    for change in (first, tmp_path / "set/b.jsonl"):
        first.write_bytes(content)
        assert run.train() == 0
        write_jsonl(change, pairs(5))
        capsys.readouterr()
        assert run.train() == 2
        assert "its result is stale. To train on it as it is now" in capsys.readouterr().err
    assert (json.dumps(run.result), run.json("failure.json")) == (before, None)

    with monkeypatch.context() as finishing:
        finishing.setenv(FINISHING, "1")
        assert run.train() == 0
    assert run.change(export={"merged": True}).train() == 0
    assert "merged" in run.result["artifacts"]
    (tmp_path / "set").rename(tmp_path / "archived")
    assert run.train() == 0


@pytest.mark.parametrize(("generation", "is_stale"), [(7, False), (8, True)])
def test_an_object_that_was_recorded_unpacked_is_known_by_its_generation(
    monkeypatch, generation, is_stale
):
    address = "gs://acme/rows.jsonl.gz"
    then = DataFile(location=address, sha256="of the rows", generation=7)
    now = DataFile(location=address, sha256="of the packed rows", generation=generation)
    monkeypatch.setattr(staleness, "fetch_files", lambda *_: [(None, now)])
    recipe = Recipe.model_validate({"model": "acme/base", "data": {"train": address}})
    data = SimpleNamespace(train=SimpleNamespace(files=[then], checksums={then.sha256}), eval=None)
    with pytest.raises(BadInput, match="stale") if is_stale else nullcontext():
        staleness.refuse_changed_data(recipe, data, None)
