"""`tuneup train`."""

import json
import tempfile
from typing import Annotated

import typer

from tuneup.cli.files import explained, shell_path
from tuneup.cli.options import AsJson, StackFile, StackName, raw_stack
from tuneup.cli.runs.results.local import local_run
from tuneup.cli.runs.results.stacks import plan_runs, read_stack
from tuneup.cli.runs.results.trainer import call_trainer, require_libraries


def train(
    run: Annotated[str, typer.Argument(help="A run of the stack.")],
    stack: StackName = None,
    file: StackFile = None,
    steps: Annotated[int | None, typer.Option(help="Try it for so many steps.", min=1)] = None,
    out: Annotated[
        str | None, typer.Option(help="The output folder. By default one under outputs/.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a stack's run on this machine, into a local folder. The deployed run is not touched."""
    with explained():
        raw = raw_stack(stack, file)
        plan = plan_runs(read_stack(raw, needs_buckets=False).stack, [run])
        document = local_run(plan.runs[run], raw.folder, steps, out)
        require_libraries(quantized=bool(document.get("train", {}).get("quantize")))
    with tempfile.NamedTemporaryFile("w", suffix=".json") as given:  # It may not fit a variable.
        json.dump(document, given)
        given.flush()
        variables = {"TUNEUP_RUN": given.name}
        if code := call_trainer(["train"], plan.emulator, folder=raw.folder, variables=variables):
            raise typer.Exit(code)
    if as_json:
        print(json.dumps({key: document[key] for key in ("id", "output")}, indent=2))
    else:
        folder = shell_path(document["output"])
        print(f'Try it:  tuneup predict {folder} "TEXT"\nSee it:  tuneup report {folder}')


COMMANDS = {train: "train --stack local triage --steps 5"}
