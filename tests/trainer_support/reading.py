"""Run data through the trainer's readers and masks, without a model."""

from dataclasses import dataclass

from tests.trainer_support.tiny import tiny_tokenizer, write_jsonl
from tuneup_trainer.data.examples import ExampleFile
from tuneup_trainer.data.prepare import prepare_data
from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.data.tokens import Encoder
from tuneup_trainer.spec import Recipe
from tuneup_trainer.spec.outputs import DataRecord


@dataclass
class Prepared:
    record: DataRecord
    examples: list
    texts: list[str]
    trained: list[list[str]]


def prepare(
    folder, source, *, tokenizer=None, task="sft", max_length=None, limit=4096, known=(), **data
):
    """`source` is a location, a list of them, or a list of rows. The model takes `limit` tokens."""
    if isinstance(source, list) and not isinstance(source[0], str):
        source = write_jsonl(folder / "rows.jsonl", source).name
    tokenizer = tokenizer or tiny_tokenizer()
    recipe = Recipe(
        model="tiny", task=task, data={"train": source, **data}, train={"max_length": max_length}
    )
    encoder, path = Encoder(tokenizer, recipe, max_length or limit), folder / ".examples"
    record = prepare_data(recipe, encoder, Inputs(folder, folder, patience=2), path, list(known))
    examples = list(ExampleFile(path))
    texts = [tokenizer.decode(example.tokens) for example in examples]
    trained = [[tokenizer.decode(e.tokens[a:b]) for a, b in e.trained] for e in examples]
    return Prepared(record, examples, texts, trained)


def chat(*turns, **more):
    """A `messages` row from "role: text" strings and ready-made turns."""
    split = [t if isinstance(t, dict) else t.split(": ", 1) for t in turns]
    messages = [t if isinstance(t, dict) else {"role": t[0], "content": t[1]} for t in split]
    return {"messages": messages, **more}
