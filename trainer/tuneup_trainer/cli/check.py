"""Show the data as training would see it, without the model's weights."""

import json
import sys
from typing import Any

from rich.console import Console
from rich.text import Text

from tuneup_trainer.data.examples import Example, ExampleFile
from tuneup_trainer.data.prepare import log_data, prepare_data
from tuneup_trainer.data.reading import BadRows
from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.data.splits import Splits
from tuneup_trainer.model.description import describe_model
from tuneup_trainer.spec import RunFile, printable


def check(run: RunFile, inputs: Inputs, show: int, as_json: bool) -> None:
    description = describe_model(run, inputs, weights=False)
    tokenizer, path = description.tokenizer, inputs.scratch / "examples"
    try:
        data = prepare_data(run, description.encoder, inputs, path, description.known_labels)
    except BadRows as error:
        if as_json:
            _print_json(error.summary.model_dump() | {"examples": [], "error": str(error)})
        raise
    examples = ExampleFile(path)
    shown = [examples[index] for index in range(min(show, data.train.rows))]
    steps = Splits(examples, data, run.train).steps
    if as_json:
        _print_json(
            data.train.model_dump()
            | data.model_dump(include={"eval", "held_out_rows", "labels", "thinking", "system"})
            | {"steps": steps, "examples": [_described(e, tokenizer) for e in shown]}
        )
        return
    console = Console(highlight=False, soft_wrap=True)
    for number, example in enumerate(shown, 1):
        console.rule(f"Row {number}: {len(example.tokens)} tokens, {example.targets} with loss")
        console.print(
            _coloured(example, tokenizer, brackets=console.color_system is None or console.no_color)
        )
    console.rule(f"Steps: {steps}" + (f", classes: {len(data.labels)}" if data.labels else ""))
    log_data(data)


def _print_json(report: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(report, indent=2) + "\n")


def _described(example: Example, tokenizer: Any) -> dict[str, Any]:
    described = {
        "text": _decode(example.tokens, tokenizer),
        "trained": [_decode(example.tokens[a:b], tokenizer) for a, b in example.trained],
        "tokens": len(example.tokens),
    }
    return described | ({"label": example.label} if example.label else {})


def _decode(tokens: Any, tokenizer: Any) -> str:
    return str(tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def _coloured(example: Example, tokenizer: Any, brackets: bool) -> Text:
    """Green carries loss. Without colour, brackets show the same."""
    text, position = Text(), 0

    def add(words: str, trained: bool) -> None:
        words = printable(words)
        text.append(f"⟦{words}⟧" if trained and brackets else words, "green" if trained else "dim")

    for start, end in example.trained:
        add(_decode(example.tokens[position:start], tokenizer), trained=False)
        add(_decode(example.tokens[start:end], tokenizer), trained=True)
        position = end
    add(_decode(example.tokens[position:], tokenizer), trained=False)
    if example.label:
        add("\n", trained=False)
        add(example.label, trained=True)
    return text
