"""How long an example may be, and what becomes of a longer row."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from tuneup_trainer.data.examples import Example
from tuneup_trainer.spec import Recipe

log = logging.getLogger(__name__)

UNLIMITED = 1 << 20
"""For a model that has no positions to run out of. No row is this long."""


def max_length_for(recipe: Recipe, config: Any) -> int:
    wanted, text = recipe.train.max_length, config.get_text_config()
    limit = getattr(text, "max_position_embeddings", None) or 0
    if "roberta" in config.model_type or config.model_type in ("camembert", "mpnet"):
        limit -= config.pad_token_id + 1  # Their positions start after the padding's.
    limit = int(limit) if limit > 0 else UNLIMITED
    if wanted and limit < wanted:
        log.warning("train.max_length is %d, but the model takes only %d tokens.", wanted, limit)
    return min(wanted or limit, limit)


def pieces_of(document: Example, length: int, opening: Sequence[int]) -> Iterator[Example]:
    """Every token is trained once. A piece begins with `opening`, or else the token before it."""
    tokens = document.tokens
    for start in range(1, len(tokens), length - 1):
        piece = [*(opening or tokens[start - 1 : start]), *tokens[start : start + length - 1]]
        yield Example(piece, [(1, len(piece))], document=True)
