"""Hub models and data sets, with the real client and a stand-in for the hub."""

import functools
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from transformers import AutoModelForSequenceClassification

from tests.trainer_support.hub import COMMIT, TOKEN, point_client_at, stand_in_hub
from tests.trainer_support.runs import make_run
from tests.trainer_support.tiny import pairs, tiny_model


@pytest.fixture
def hub(tmp_path):
    """The variables that point a new interpreter at the stand-in."""
    lines = {n: "".join(json.dumps(row) + "\n" for row in pairs(n)).encode() for n in (5, 12)}
    repos = {
        "acme/gated-model": {path.name: path.read_bytes() for path in tiny_model().iterdir()},
        "acme/quiz": {
            "README.md": b"# Quiz",
            "data/train-00000.jsonl": lines[12],
            "data/test-00000.jsonl": lines[5],
        },
        "acme/languages": {"en/train.jsonl": lines[5], "fr/train.jsonl": lines[5]},
    }
    with stand_in_hub(repos) as url:
        yield {"HF_ENDPOINT": url, "HF_HOME": tmp_path / "hf", "HF_TOKEN": "", "HF_HUB_OFFLINE": 0}


def pointed_at(hub):
    """What does the same for a fork, whose client has already read its variables."""
    return functools.partial(point_client_at, hub["HF_ENDPOINT"], hub["HF_HOME"])


def test_a_gated_model_needs_its_token_and_is_pinned_with_its_data(tmp_path, start, hub):
    data = {"train": "hf://acme/quiz", "eval": "hf://datasets/acme/quiz"}
    run, last_words = make_run(tmp_path, model="acme/gated-model", data=data), tmp_path / "last"
    pod = hub | {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "TUNEUP_TERMINATION_LOG": last_words}

    assert start(run, prepare=pointed_at(hub), **pod).wait() == 2
    assert last_words.read_text() == run.json("failure.json")["message"]
    assert "is gated, and no token is set" in last_words.read_text()
    assert not run.store.exists("result.json")

    log = start(run, fresh=True, **pod | {"HF_TOKEN": TOKEN}).finish().log
    assert {json.loads(line)["severity"] for line in log.splitlines()} == {"INFO"}
    assert run.result["provenance"]["model_revision"] == COMMIT
    assert run.json("adapter/adapter_config.json")["revision"] == COMMIT
    read = run.result["data"]
    assert (read["train"]["rows"], read["eval"]["rows"]) == (12, 5)
    pinned = f"hf://datasets/acme/quiz@{COMMIT}/data/train-00000.jsonl"
    assert [file["location"] for file in read["train"]["files"]] == [pinned]
    assert not any(TOKEN.encode() in run.store.read(name) for name in run.store.list())


def test_a_data_set_with_several_subsets_needs_one_named(tmp_path, start, hub):
    run = make_run(tmp_path, data={"train": "hf://acme/languages"})
    assert start(run, prepare=pointed_at(hub), **hub).wait() == 2
    assert "en/train.jsonl, fr/train.jsonl" in run.json("failure.json")["message"]


def reviews(count, label=None, first=0):
    rows = [
        {"text": ["red cat", "blue dog"][i % 2] + " cat" * i, "label": label or i % 2}
        for i in range(first, first + count)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), content := io.BytesIO())
    return content.getvalue()


def test_the_vertex_ai_samples_flags_train_its_classifier(tmp_path, start, hub):
    splits = {
        "train": reviews(12),
        "test": reviews(6, first=12),
        "unsupervised": reviews(5, label=-1),
    }
    repos = {
        "google-bert/bert-base-cased": {
            p.name: p.read_bytes() for p in tiny_model("bert").iterdir()
        },
        "stanfordnlp/imdb": {
            f"plain_text/{s}-00000-of-00001.parquet": c for s, c in splits.items()
        },
    }
    run = make_run(tmp_path, name="sentiment")  # Only to read the output with.
    flags = "--model-name sentiment --batch-size 4 --num-epochs 2 --learning-rate 1e-3"
    arguments = [*flags.split(), "--weight-decay=0.1", "--seed=7"]
    with stand_in_hub(repos) as url:
        vertex = hub | {"HF_ENDPOINT": url, "AIP_MODEL_DIR": f"{tmp_path}/", "TUNEUP_PROCESSES": 2}
        start(run, fresh=True, arguments=arguments, **vertex).finish()

    train = run.result["provenance"]["recipe"]["train"]
    assert (train["learning_rate"], train["weight_decay"], train["seed"]) == (1e-3, 0.1, 7)
    assert (run.result["steps"], run.result["eval"]["rows"]) == (6, 6)
    assert "accuracy" in run.result["eval"]["tuned"]
    model = AutoModelForSequenceClassification.from_pretrained(run.folder / "model")
    assert (model.config.model_type, model.num_labels) == ("bert", 2)
