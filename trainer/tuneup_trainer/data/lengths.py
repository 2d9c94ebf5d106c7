"""How long an example may be."""

import logging
from typing import Any

from tuneup_trainer.spec import Recipe
from tuneup_trainer.spec.memory import DEFAULT_MAX_LENGTH

log = logging.getLogger(__name__)


def max_length_for(recipe: Recipe, config: Any) -> int:
    wanted = recipe.train.max_length or DEFAULT_MAX_LENGTH
    limit = getattr(config.get_text_config(), "max_position_embeddings", None) or wanted
    if "roberta" in config.model_type or config.model_type in ("camembert", "mpnet"):
        limit -= config.pad_token_id + 1  # Their positions start after the padding's.
    if limit < wanted and recipe.train.max_length:
        log.warning("train.max_length is %d, but the model takes only %d tokens.", wanted, limit)
    return int(min(wanted, limit)) if limit > 0 else wanted
