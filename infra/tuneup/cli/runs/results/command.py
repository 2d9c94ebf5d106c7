"""`tuneup fetch`, `tuneup predict` and `tuneup report`."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from tuneup.cli.files import explained, shell_path, write
from tuneup.cli.options import AsJson, StackFile, StackName, raw_stack
from tuneup.cli.runs.results.fetch import fetch_output
from tuneup.cli.runs.results.local import OUTPUTS, local_folder
from tuneup.cli.runs.results.stacks import find_runs, read_stack
from tuneup.cli.runs.results.stored import StoredRun
from tuneup.cli.runs.results.trainer import call_trainer, require_libraries
from tuneup.config.load import Loaded
from tuneup_trainer.spec import BadInput, printable

OneRun = Annotated[
    str, typer.Argument(help="A run's output folder or gs:// prefix; with --stack, its name.")
]


def fetch(
    run: OneRun,
    stack: StackName = None,
    file: StackFile = None,
    out: Annotated[str | None, typer.Option(help="The folder. By default outputs/RUN_ID.")] = None,
    checkpoints: Annotated[bool, typer.Option("--checkpoints", help="Fetch those too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Download a finished run's output. No file that is already there is changed."""
    with explained():
        found = _one_run(run, stack, file)
        folder = local_folder(out or str(OUTPUTS / found.folder_name))
        fetched = fetch_output(
            found,
            folder,
            checkpoints=checkpoints,
            on_file=lambda name: typer.echo(f"  {printable(name)}", err=True),
        )
    if as_json:
        print(json.dumps({"from": found.address, "to": str(folder)} | asdict(fetched), indent=2))
    else:
        counts = f"{len(fetched.downloaded)} new, {len(fetched.already_here)} already there"
        print(f"The run's files are in {shell_path(folder)} ({counts}).")


def predict(
    run: OneRun,
    texts: Annotated[
        list[str], typer.Argument(help="Prompts, or texts to label. `-` reads standard input.")
    ],
    stack: StackName = None,
    file: StackFile = None,
    system: Annotated[
        str | None, typer.Option(help="The system text. By default, the rows'.")
    ] = None,
    max_new_tokens: Annotated[int, typer.Option(help="The longest answer.", min=1)] = 128,
    base: Annotated[str | None, typer.Option(help="The base model, if it has moved.")] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Run code that comes with the model.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Answer a prompt or label a text on this machine, with the base and the tuned model."""
    with explained():
        found = _one_run(run, stack, file)
        recipe = found.result().provenance.recipe
        require_libraries(quantized=bool(recipe.get("train", {}).get("quantize")))
    values = {"--system": system, "--base": base, "--max-new-tokens": max_new_tokens}
    switches = {"--trust-remote-code": trust_remote_code, "--json": as_json}
    options = [f"{flag}={value}" for flag, value in values.items() if value is not None]
    options += [flag for flag, given in switches.items() if given]
    arguments = ["predict", *options, "--", found.address, *texts]
    raise typer.Exit(call_trainer(arguments, found.emulator))


def report(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            help="Outputs, or folders or gs:// prefixes of them; with --stack, also names of runs "
            "or sweeps. By default all of the stack's."
        ),
    ] = None,
    stack: StackName = None,
    file: StackFile = None,
    out: Annotated[
        Path | None, typer.Option(help="The page. By default report.html.", dir_okay=False)
    ] = None,
    hourly_price: Annotated[
        float | None, typer.Option(help="In US dollars, for runs that no stack prices.", min=0)
    ] = None,
    samples: Annotated[bool, typer.Option(help="Quote held-out rows and answers.")] = True,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, and write a page only with --out.")
    ] = False,
) -> None:
    """Compare runs on one self-contained HTML page. Exits with 1 if a run cannot be read."""
    from tuneup.cli.runs import report as reports

    if hourly_price is not None and not math.isfinite(hourly_price):
        raise typer.BadParameter("give a number such as 0.85", param_hint="--hourly-price")
    page = out or (None if as_json else Path("report.html"))
    with explained():
        if page and page.exists() and not reports.is_page(page):
            problem = "exists, and is not an earlier report"
            raise BadInput.of("--out", str(page), problem, "name another file")
        if not (stack or file or runs):
            raise typer.BadParameter("give --stack NAME, or the outputs to compare")
        loaded, found = _found(runs or [], stack, file)
        compared = reports.compare(found, loaded, hourly_price, samples=samples)
    if as_json:
        print(compared.model_dump_json(indent=2))
    if page:
        write(page, reports.as_html(compared))
        typer.echo(f"Wrote {shell_path(page)} ({compared.tally}).", err=as_json)
    unreadable = [run for run in compared.runs if run.state == "unreadable"]
    for each in unreadable:
        typer.echo(printable(" ".join(each.notes)), err=True)
    raise typer.Exit(int(bool(unreadable)))


def _found(
    given: list[str], stack: str | None, file: Path | None
) -> tuple[Loaded | None, list[StoredRun]]:
    if not (stack or file):
        return None, find_runs(None, given)
    loaded = read_stack(raw := raw_stack(stack, file))
    runs = find_runs(loaded, given)
    if lacking := [run.address for run in runs if run.lacks_its_last_file()]:
        from tuneup.cli.runs.status.runs import gone_outputs

        gone = gone_outputs(stack or raw.name, raw, lacking)
        runs = [replace(run, gone=gone.get(run.address, "")) for run in runs]
    return loaded, runs


def _one_run(given: str, stack: str | None, file: Path | None) -> StoredRun:
    _, runs = _found([given], stack, file)
    if len(runs) > 1:
        names = ", ".join(run.planned.name for run in runs if run.planned)
        raise BadInput.of(given, None, "is a sweep", f"use one of {names}")
    return runs[0]


COMMANDS = {
    fetch: "fetch --stack dev reviews",
    predict: 'predict outputs/triage "I was charged twice for the dashboard."',
    report: "report --stack dev --out runs.html",
}
