"""Whether a finished run's data has changed since, so that its result is not of that data."""

import logging

from tuneup_trainer.data.sources import Inputs, fetch_files
from tuneup_trainer.spec import BadInput, Recipe
from tuneup_trainer.spec.outputs import DataRecord
from tuneup_trainer.storage import StorageError

log = logging.getLogger(__name__)


def refuse_changed_data(recipe: Recipe, data: DataRecord, inputs: Inputs) -> None:
    """Raises BadInput if the data differs. Data that is gone or out of reach is not compared."""
    parts = {
        "data.train": (recipe.data.train, data.train),
        "data.eval": (recipe.data.eval, data.eval),
    }
    for key, (given, then) in parts.items():
        if not (given and then and then.files):
            continue
        locations = [given] if isinstance(given, str) else given
        try:
            now = {file.sha256 for each in locations for _, file in fetch_files(key, each, inputs)}
        except (BadInput, StorageError) as error:
            log.info("Not compared with what the run was trained on: %s", error)
            continue
        if now != then.checksums:
            problem = "has changed since the run finished, so its result is stale"
            remedy = "to train on it as it is now, choose another output"
            raise BadInput.of(key, given, problem, remedy)
