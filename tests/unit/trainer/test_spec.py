"""The schema, its messages, and the files that hold it."""

import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel, ValidationError

from tuneup_trainer.cli.samples import run_from_variables
from tuneup_trainer.spec import (
    BadInput,
    Recipe,
    RunFile,
    Settings,
    auto_precision,
    faults_of,
    read_document,
    recipe_hash,
)
from tuneup_trainer.spec.documents import parse_document
from tuneup_trainer.spec.shapes import alternatives

ROOT = Path(__file__).parents[3]
LEAST = {"model": "m", "data": {"train": "rows.jsonl"}}


def faults(**changes):
    with pytest.raises(BadInput) as caught:
        RunFile.parse(LEAST | {"output": "out"} | changes, "run.yaml")
    return [str(fault) for fault in caught.value.faults]


def test_the_hash_of_a_recipe_never_changes():
    recipe = Recipe(**LEAST, lora={"rank": 8}, train={"learning_rate": 0.0002, "epochs": 2})
    assert recipe_hash(recipe) == "b8f3650265536b3537b0ec04b33c319d235bc785cc9ba66a98428e9eba75ca74"


def test_the_hash_ignores_spelling_and_everything_beside_the_recipe():
    plain = Recipe(**LEAST, train={"learning_rate": 0.0002, "epochs": 2.0}, version="3")
    spelled = RunFile(
        version=3,
        train={"epochs": "2", "learning_rate": "2e-4", "seed": None},
        lora={},
        checkpoint={"every_steps": 5},
        output="out",
        **LEAST,
    )
    assert recipe_hash(spelled) == recipe_hash(plain)
    assert recipe_hash(Recipe(**LEAST, lora=False)) != recipe_hash(Recipe(**LEAST))


def test_every_location_can_be_mapped_and_unset_fields_stay_unset():
    data = {"train": ["a", "b"], "eval": "c"}
    recipe = Recipe(model="m", data=data, lora={"start_from": "d"})
    mapped = recipe.map_locations(lambda key, at: [f"{key}:{at}"] * (2 if at == "b" else 1))
    assert mapped.model_dump(exclude_unset=True) == {
        "model": "model:m",
        "data": {"train": ["data.train:a", *["data.train:b"] * 2], "eval": ["data.eval:c"]},
        "lora": {"start_from": "lora.start_from:d"},
    }


def test_all_faults_come_at_once_with_key_value_and_remedy():
    assert faults(
        data={"train": ["a", {}], "eval": True},
        lora={"rank": True, "dropout": 2, "r": 8},
        train={"learning_rate": "nan", "precision": "half", "batchSize": 2},
        output="s3://bucket",
        epochs=3,
    ) == [
        "data.train[1] = {}: is not allowed. Use text.",
        "data.eval = true: is not allowed. Use false or text or a list.",
        "lora.rank = true: is not a number. Give a number.",
        "lora.dropout = 2: is out of range. Use a value below 1.",
        "lora.r = 8: is not a known key. Did you mean rank?",
        'train.learning_rate = "nan": is not allowed. Use a finite number.',
        'train.precision = "half": is not allowed. Use auto, bf16, fp16 or fp32.',
        "train.batchSize = 2: is not a known key. Did you mean batch_size?",
        'output = "s3://bucket": is not a place for files. Use a folder or gs://BUCKET/PREFIX.',
        "epochs = 3: is not a known key. Did you mean train.epochs?",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora": False, "train": {"quantize": "nf4"}}, "4-bit weights cannot be tuned"),
        ({"lora": False, "export": {"merged": True}}, "no adapter to merge"),
        ({"lora": {"start_from": "a", "rank": 4}}, "already decides rank"),
        ({"evaluate": {"gate": "accuracy"}}, "only a classifier"),
        ({"data": {"train": "a", "eval": False}, "evaluate": {"gate": "loss"}}, "held-out data"),
        ({"data": {"train": "a", "columns": {"label": "b"}}}, "task: classification"),
        ({"version": 1.10}, "Put it in quotes"),
        ({"model\x1b[2J": 1}, r"model\x1b[2J = 1: is not a known key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_settings_that_cannot_work_are_refused(changes, message):
    (fault,) = faults(**changes)
    assert message in fault


def test_faults_follow_maps_and_lists_of_other_models():
    class Stack(Settings):
        runs: dict[str, Recipe]
        spare: list[Recipe] | None = None

    with pytest.raises(ValidationError) as caught:
        Stack(runs={"int": LEAST | {"lora": {"rnak": 1}}}, spare=[{"model": "m"}])
    found = faults_of(caught.value, Stack, "tuneup")
    assert [fault.key for fault in found] == ["tuneup.runs.int.lora.rnak", "tuneup.spare[0].data"]
    assert found[0].remedy == "did you mean rank?"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_yaml_is_read_as_people_mean_it(tmp_path, encoding):
    text = (
        "a: &a {b: no, c: 0123, d: 1}\r\ne:\r\n  <<: *a\r\n  d: 2026-01-02\r\nf: true\r\ng: é\r\n"
    )
    (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
    shared = {"b": "no", "c": "0123"}
    assert read_document(tmp_path / "run.yaml") == {
        "a": shared | {"d": 1},
        "e": shared | {"d": "2026-01-02"},
        "f": True,
        "g": "é",
    }


def test_each_kind_of_scalar_keeps_the_value_that_run_ids_hash():
    typed = {"~": None, "Null": None, "TRUE": True, "false": False, "0": 0, "-12": -12, "+3": 3}
    typed |= {"1.10": 1.1, "2.": 2.0, ".5": 0.5, "1.5e-4": 0.00015}
    text = ["0123", "1234e56", "1e-4", "1_000", "0x10", "0o17", ".inf", "2026-01-02", "1:30", "on"]
    for written, meant in (typed | dict(zip(text, text, strict=True))).items():
        assert repr(parse_document(f"a: {written}", "run.yaml")) == repr({"a": meant})
    as_json = '{\n\t"a": ["\\ud83d\\ude00", "\x7f\x85", 1e-05]}'
    assert parse_document(as_json, "run.json") == {"a": ["\U0001f600", "\x7f\x85", 0.00001]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: 2\na: 3\n", "run.yaml:3: .*'a' is given twice"),
        (b'{"a": 1,\n"a": 2}', "run.yaml:2: .*'a' is given twice"),
        (b"a:\n\tb: 1\n", "run.yaml:2: .*Indent with spaces"),
        (b"a: 1\nb: \xe9\n", "run.yaml:2: is not UTF-8"),
        (b"```yaml\na: 1\n```\n", "run.yaml:1: .*Remove the ``` lines"),
        (b"a: 1\n---\nb: 2\n", "several YAML documents"),
        (b"a: !!python/name:os.getcwd\n", "run.yaml:1: is not valid"),
    ],
)
def test_a_broken_settings_file_is_refused_by_line(tmp_path, content, message):
    (tmp_path / "run.yaml").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        read_document(tmp_path / "run.yaml")


@pytest.mark.parametrize(
    ("device", "native_bf16", "family", "precision"),
    [
        ("cuda", True, "gemma2", "bf16"),
        ("cuda", False, "bert", "fp16"),
        ("cuda", False, None, "fp16"),
        ("cuda", False, "gemma3_text", "fp32"),
        ("cpu", True, "llama", "bf16"),
        ("cpu", False, "llama", "fp32"),
    ],
)
def test_auto_precision(device, native_bf16, family, precision):
    assert auto_precision(device, native_bf16, family) == precision


@pytest.mark.parametrize("spelling", ["TRAINING_DATA_PATH", "TRAINING_DATASET_PATH"])
def test_the_gke_samples_variables_become_a_run(spelling):
    run = run_from_variables(
        {
            "MODEL_NAME": "google/gemma-2-9b-it",
            "TRAINING_DATASET_BUCKET": "acme",
            spelling: "/reviews/prepared_data.jsonl",
            "NEW_MODEL": "reviews",
            "MODEL_PATH": "gs://acme-models/reviews",
            "LORA_R": "",
            "LEARNING_RATE": "1e-4",
            "TRAIN_BATCH_SIZE": "2",
            "GRADIENT_ACCUMULATION_STEPS": "4",
            "MLFLOW_ENABLE": "true",
            "MLFLOW_TRACKING_URI": "http://mlflow:5000",
            "EXPERIMENT": "",
        }
    )
    assert (run.id, run.data.train) == ("reviews", "gs://acme/reviews/prepared_data.jsonl")
    assert (run.lora.rank, run.lora.alpha, run.lora.dropout) == (8, 16, 0.1)
    assert (run.train.batch_size, run.train.learning_rate, run.train.max_length) == (8, 1e-4, 512)
    assert (run.export.merged, run.mlflow.experiment) == (True, "tuneup")


def test_faults_in_the_variables_are_named_as_variables():
    with pytest.raises(BadInput) as caught:
        run_from_variables({"MODEL_NAME": "m", "LORA_R": "big", "MLFLOW_ENABLE": "true"})
    assert {fault.key for fault in caught.value.faults} == {
        *("TRAINING_DATA_PATH", "LORA_R", "MODEL_PATH", "MLFLOW_TRACKING_URI")
    }


def test_deploying_and_finding_a_finished_run_import_nothing_heavy():
    script = (
        "import sys, tuneup_trainer.cli.main, tuneup_trainer.data, tuneup_trainer.storage\n"
        "print({'torch', 'transformers', 'pyarrow', 'google.auth', 'numpy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        kinds = alternatives(field.annotation)
        sections = [k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)]
        yield from keys_of(sections[0], f"{prefix}{name}.") if sections else [prefix + name]


def test_the_reference_lists_every_key():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [key for key in keys_of(RunFile) if f"| `{key}` |" not in reference] == []


def test_the_benchmarks_run_file_is_valid():
    run = RunFile.parse(read_document(ROOT / "benchmarks/banking77.yaml"), "banking77.yaml")
    assert run.task == "classification"
