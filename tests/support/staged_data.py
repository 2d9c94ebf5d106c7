"""The data that tests' stacks and the shipped ones name, in the sandbox's storage emulator."""

import functools
import json
import tempfile
from pathlib import Path

from sandbox.local_stack import stage

_TURNS = [{"role": "user", "content": "Any good?"}, {"role": "assistant", "content": "Yes."}]
_ROWS = {
    "rows.jsonl": {"text": "A fine film."},
    "prepared_data.jsonl": {"prompt": "Any good?", "completion": "Yes."},
    "conversations.jsonl": {"messages": _TURNS},
}
NO_HUB = {"HF_HUB_OFFLINE": "1"}
"""Variables that keep the program offline, since the sandbox has no route to the model hub."""


@functools.cache
def stage_reviews():
    """Fill gs://acme-reviews, so that a preview finds the data."""
    with tempfile.TemporaryDirectory() as folder:
        for name, row in _ROWS.items():
            Path(folder, name).write_text(f"{json.dumps(row)}\n" * 20)
        stage(Path(folder), "gs://acme-reviews")
