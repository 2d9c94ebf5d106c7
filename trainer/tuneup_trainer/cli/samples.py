"""Turn the variables of Google's GKE sample, or the flags of its Vertex AI sample, into a run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tuneup_trainer.spec import BadInput, Fault, RunFile

_Keys = dict[str, tuple[str, object]]
"""Each variable's or flag's key, and the value that the sample uses without it."""

_VARIABLES: _Keys = {
    "MODEL_NAME": ("model", None),
    "NEW_MODEL": ("id", None),
    "MODEL_PATH": ("output", None),
    "LORA_R": ("lora.rank", 8),
    "LORA_ALPHA": ("lora.alpha", 16),
    "LORA_DROPOUT": ("lora.dropout", 0.1),
    "EPOCHS": ("train.epochs", 1),
    "MAX_SEQ_LENGTH": ("train.max_length", 512),
    "LEARNING_RATE": ("train.learning_rate", 2e-4),
}
_MLFLOW_VARIABLES: _Keys = {
    "MLFLOW_TRACKING_URI": ("mlflow.tracking_uri", None),
    "EXPERIMENT": ("mlflow.experiment", None),
    "MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING": ("mlflow.system_metrics", None),
}
FLAGS: _Keys = {
    "--job-dir": ("output", None),
    "--model-name": ("id", "finetuned-bert-classifier"),  # What to save as, not what to tune.
    "--batch-size": ("train.batch_size", 16),
    "--num-epochs": ("train.epochs", 1),
    "--learning-rate": ("train.learning_rate", 2e-5),
    "--weight-decay": ("train.weight_decay", 0.01),
    "--seed": ("train.seed", 42),
}
MODEL_DIR = "AIP_MODEL_DIR"
_IMDB = "hf://stanfordnlp/imdb"


def run_from_variables(environment: Mapping[str, str]) -> RunFile:
    given = _filled_in(environment)
    faults: list[Fault] = []
    variables = _VARIABLES | (_MLFLOW_VARIABLES if _mlflow_is_on(given, faults) else {})
    document: dict[str, Any] = {
        "data": {"train": _data(given, faults)},
        "train": {"batch_size": _batch_size(given, faults)},
        "export": {"merged": True},
    }
    return _parse(document, variables, given, faults)


def run_from_flags(flags: Mapping[str, str], environment: Mapping[str, str]) -> RunFile:
    given = _filled_in({"--job-dir": environment.get(MODEL_DIR, "")}) | _filled_in(flags)
    if "--job-dir" not in given:
        remedy = f"give a folder or gs://BUCKET/PREFIX, or set {MODEL_DIR}"
        raise BadInput.of("--job-dir", None, "is missing", remedy)
    # The sample has these in its code.
    document: dict[str, Any] = {
        "model": "google-bert/bert-base-cased",
        "task": "classification",
        "data": {"train": _IMDB, "eval": _IMDB},
        "lora": False,
        "train": {"max_length": 128},
        "evaluate": {"max_rows": 25_000},
    }
    run = _parse(document, FLAGS, given, [])
    return run.model_copy(update={"output": f"{run.output.rstrip('/')}/{run.id}"})


def _filled_in(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value.strip() for name, value in values.items() if value.strip()}


def _parse(
    document: dict[str, Any], keys: _Keys, given: dict[str, str], faults: list[Fault]
) -> RunFile:
    """Build the run. Its faults name the variables or flags that the user wrote."""
    for name, (key, default) in keys.items():
        section, _, field = key.rpartition(".")
        settings = document.setdefault(section, {}) if section else document
        settings[field] = given.get(name, default)
    try:
        run = RunFile.parse(document, "the environment")
    except BadInput as error:
        names = {key: name for name, (key, _) in keys.items()}
        faults += [replace(fault, key=names.get(fault.key, fault.key)) for fault in error.faults]
    if faults:
        raise BadInput(faults)
    return run


def _mlflow_is_on(given: dict[str, str], faults: list[Fault]) -> bool:
    value = given.get("MLFLOW_ENABLE", "false")
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        faults.append(Fault("MLFLOW_ENABLE", value, "is not allowed", "use true or false"))
        return False


def _data(given: dict[str, str], faults: list[Fault]) -> str:
    spellings = ("TRAINING_DATA_PATH", "TRAINING_DATASET_PATH")
    paths = sorted({given[name] for name in spellings if name in given})
    if len(paths) != 1:
        problem = f"differs from {spellings[1]}" if paths else "is missing"
        faults.append(Fault(spellings[0], paths or None, problem, "set it, once, to the data"))
        return "unknown"
    bucket = given.get("TRAINING_DATASET_BUCKET", "").removeprefix("gs://").strip("/")
    return f"gs://{bucket}/{paths[0].lstrip('/')}" if bucket and "://" not in paths[0] else paths[0]


def _batch_size(given: dict[str, str], faults: list[Fault]) -> int:
    """The sample's batch is one forward pass; a recipe's is a whole step."""
    size = 1
    for name in ("TRAIN_BATCH_SIZE", "GRADIENT_ACCUMULATION_STEPS"):
        value = given.get(name, "1")
        if value.isdecimal() and int(value) > 0:
            size *= int(value)
        else:
            faults.append(Fault(name, value, "is not allowed", "use a whole number from 1 up"))
    return size
