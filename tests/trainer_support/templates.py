"""Tiny tokenizers with the chat templates that trl ships."""

import importlib.util
import re
from functools import cache
from pathlib import Path

from tests.trainer_support.tiny import tiny_tokenizer

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"


@cache
def tokenizer_for(name, *, knows_tags=True, **options):
    template = (FOLDER / f"{name}.jinja").read_text()
    tags = re.findall(r"</?[^\s<>'\"{}%]+>|\[/?[A-Z_]+\]", template) if knows_tags else []
    return tiny_tokenizer(template, sorted(set(tags)), **options)
