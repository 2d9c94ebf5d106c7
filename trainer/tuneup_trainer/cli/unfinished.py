"""Save a run's weights from its last checkpoint. Its output is only read, so it may be going."""

import logging
from pathlib import Path

import torch

from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.model.adapters import make_tunable
from tuneup_trainer.model.description import (
    describe_model,
    refuse_a_changed_model,
    refuse_untrusted_code,
)
from tuneup_trainer.model.export import ModelSaver
from tuneup_trainer.model.loading import load_model
from tuneup_trainer.model.stopping import find_stopping
from tuneup_trainer.spec import RECORD, BadInput, RunOptions, RunRecord
from tuneup_trainer.storage import open_store
from tuneup_trainer.storage.output import LEDGER, Ledger, Output
from tuneup_trainer.storage.verified import fetch_verified
from tuneup_trainer.tasks import task_of
from tuneup_trainer.training.state import trained_parameters, weights_in

log = logging.getLogger(__name__)


def export_unfinished(address: str, out: Path, scratch: Path, *, trust: bool) -> None:
    output, path = Output(open_store(address)), scratch / "checkpoint"
    record, ledger = output.read(RECORD, RunRecord), output.read(LEDGER, Ledger)
    newest_first = reversed(ledger.checkpoints if ledger else [])
    saved = next(
        (x for x in newest_first if fetch_verified(output.store, x.name, x.sha256, path)), None
    )
    if not (record and saved):
        raise BadInput.of(address, None, "has no checkpoint", "`tuneup report` shows how far it is")
    run = _recipe_in(record)
    refuse_untrusted_code(run.model, has_code=run.trust_remote_code, trust=trust)
    description = describe_model(run, Inputs(Path.cwd(), scratch, 60), record)
    refuse_a_changed_model(run, description, record.model_revision)
    settings = record.settings.model_copy(update={"device": "cpu", "sharded": False})
    head = task_of(run).head
    loaded = load_model(head, run, description, settings, record.data, torch.device("cpu"))
    stopping = find_stopping(description.encoder, loaded.model, record.data)
    tunable = make_tunable(run, description, loaded, stopping)
    weights = weights_in(path, trained_parameters(tunable.model), of_best=False)
    ModelSaver(head, run, description, record, stopping, out).save_tuned(tunable, weights)
    log.info("These are the weights after step %d of %d.", saved.step, settings.steps)


def _recipe_in(record: RunRecord) -> RunOptions:
    """Only what builds the model. The record spells out defaults that would clash if typed."""
    trained, lora = record.recipe, record.recipe["lora"]
    if lora and lora.get("start_from"):
        lora = {"start_from": lora["start_from"], "same_base": True}
    kept = {key: trained[key] for key in ("model", "model_revision", "trust_remote_code", "task")}
    data = {"train": "unused", "chat_template": trained["data"]["chat_template"]}
    train = {key: trained["train"][key] for key in ("seed", "quantize", "max_length")}
    return RunOptions.model_validate(kept | {"lora": lora, "data": data, "train": train})
