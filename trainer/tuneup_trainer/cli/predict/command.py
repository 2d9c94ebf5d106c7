"""`python -m tuneup_trainer predict`."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tuneup_trainer.cli.predict.answers import Label, Words, answer
from tuneup_trainer.cli.predict.models import FinishedRun
from tuneup_trainer.cli.predict.prompts import prompt_tokens
from tuneup_trainer.spec import printable

_LABELS_SHOWN = 3


def predict(
    run: FinishedRun, texts: Sequence[str], system: str | None, max_new_tokens: int, as_json: bool
) -> None:
    texts = [_standard_input() if text == "-" else text for text in texts]
    encoder, labels = run.encoder, run.result.data.labels
    prompts = [prompt_tokens(text, system, encoder, run.result) for text in texts]
    columns = []
    for model in run.base_then_tuned():
        columns.append([answer(model, each, encoder, labels, max_new_tokens) for each in prompts])
        del model
    rows = zip(texts, prompts, *columns, strict=True)
    if as_json:
        predictions = [
            {
                "text": text,
                "prompt": encoder.tokenizer.decode(prompt),
                "base": asdict(base),
                "tuned": asdict(tuned),
            }
            for text, prompt, base, tuned in rows
        ]
        whole = {"id": run.result.id, "base_model": run.base, "predictions": predictions}
        print(json.dumps(whole, indent=2))
        return
    console = Console(highlight=False)
    for text, _, base, tuned in rows:
        console.print(Text(printable(text), "bold"))
        headers = (Column(name, ratio=1, overflow="fold") for name in ("Base", "Tuned"))
        table = Table(*headers, box=box.ROUNDED, expand=True)
        table.add_row(_cell(base), _cell(tuned))
        console.print(table)


def _standard_input() -> str:
    """Without the last line's ending, which `echo` and editors add."""
    text = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    return text.replace("\r\n", "\n").removesuffix("\n")


def _cell(given: Words | Label) -> Text:
    if isinstance(given, Words):
        note = "\n(cut off; see --max-new-tokens)" * given.cut_off
        reasoning = printable(given.reasoning) + "\n\n" * bool(given.reasoning)
        return Text.assemble((reasoning, "dim"), printable(given.text), (note, "dim"))
    best = list(given.probabilities.items())[:_LABELS_SHOWN]
    lines = "\n".join(f"{share:6.1%}  {printable(label)}" for label, share in best)
    return Text.assemble(
        lines, ("\n(a guess: its head is untrained)" * given.head_is_random, "dim")
    )
