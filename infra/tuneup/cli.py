"""The `tuneup` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tuneup import views
from tuneup.config import sources
from tuneup.preflight import Checked, plan_and_check
from tuneup_trainer.spec import EXIT_BAD_INPUT, BadInput

app = typer.Typer(
    help="Look at a stack without deploying it. `pulumi up` deploys.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

StackName = Annotated[str | None, typer.Option("--stack", "-s", help="A stack of this project.")]
StackFile = Annotated[Path | None, typer.Option("--file", "-f", help="A stack file instead.")]


@app.command(epilog="Example: tuneup plan --stack local --offline")
def plan(
    stack: StackName = None,
    file: StackFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use no network.")] = False,
) -> None:
    """Check a stack and print its runs. Exits with 2 on a fault."""
    checked = _check(stack, file, offline=offline, as_json=as_json)
    print(
        json.dumps(views.plan_as_json(checked), indent=2)
        if as_json
        else views.plan_as_text(checked)
    )


@app.command(epilog="Example: tuneup render --stack local")
def render(stack: StackName = None, file: StackFile = None) -> None:
    """Print a stack's workloads as YAML, with no cloud or cluster."""
    checked = _check(stack, file, offline=True)
    for warning in checked.warnings:
        typer.echo(f"warning: {warning}", err=True)
    print(views.manifests(checked.plan), end="")


def _check(
    stack: str | None, file: Path | None, *, offline: bool, as_json: bool = False
) -> Checked:
    if (stack is None) == (file is None):
        raise typer.BadParameter("give either --stack NAME or --file PATH")
    try:
        raw = sources.from_file(file) if file else sources.from_stack_name(str(stack))
        return plan_and_check(raw, offline=offline)
    except BadInput as error:
        typer.echo(views.describe_faults(error.faults), err=True)
        if as_json:
            print(
                json.dumps(
                    {"faults": [vars(fault) for fault in error.faults]}, indent=2, default=str
                )
            )
        raise typer.Exit(EXIT_BAD_INPUT) from None
