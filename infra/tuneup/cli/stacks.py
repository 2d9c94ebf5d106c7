"""The commands about a stack file: `tuneup schema`, `tuneup plan` and `tuneup render`."""

import functools
import json
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from tuneup.cli.files import write
from tuneup.cli.options import AsJson, StackFile, StackName, raw_stack
from tuneup.config.sources import too_large_for_pulumi
from tuneup.observe.deployment import observe_for_planning
from tuneup.observe.hub import local_token
from tuneup.pipeline import plan_and_check
from tuneup.preflight.checked import Checked, Refused
from tuneup.views import plan as views
from tuneup_trainer.spec import EXIT_BAD_INPUT, BadInput


def schema() -> None:
    """Print the JSON Schema of a stack file, which gives editors completion."""
    from tuneup.config.schema import schema_text

    print(schema_text(), end="")


def plan(
    stack: StackName = None,
    file: StackFile = None,
    as_json: AsJson = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use no network.")] = False,
) -> None:
    """Check a stack and print its runs. Exits with 2 on a fault."""
    checked = _check(stack, file, offline=offline, as_json=as_json, for_pulumi=True)
    print(
        json.dumps(views.plan_as_json(checked), indent=2)
        if as_json
        else views.plan_as_text(checked)
    )


def render(
    stack: StackName = None,
    file: StackFile = None,
    out: Annotated[
        Path | None, typer.Option(help="Write a file for each into this folder.", file_okay=False)
    ] = None,
    image: Annotated[str | None, typer.Option(help="The trainer's image.")] = None,
) -> None:
    """Print a stack's workloads as YAML, with no cloud or cluster."""
    # Offline, the fit check must assume the longest examples, so it only warns here.
    checked = _check(stack, file, offline=True, tolerated=["fit"])
    doubts = [x.message for x in checked.findings if x.fault or x.about_auto]
    for warning in dict.fromkeys([*checked.warnings, *doubts]):
        typer.echo(f"warning: {warning}", err=True)
    if out is None:
        print(views.manifests(checked.plan, image), end="")
        return
    for run in checked.plan.runs.values():
        # Requests go aside, so that `kubectl apply -f` can take the folder.
        path = out / ("" if run.workload.in_cluster else run.workload.backend) / f"{run.name}.yaml"
        write(path, views.manifest(checked.plan, run, image))
        print(path)
        if image is None and views.UNKNOWN_IMAGE in views.images_of(checked.plan, run).values():
            typer.echo(f"warning: {path} has no image yet. Give one with --image.", err=True)


def _check(
    stack: str | None,
    file: Path | None,
    *,
    offline: bool,
    as_json: bool = False,
    for_pulumi: bool = False,
    tolerated: Collection[str] = (),
) -> Checked:
    unseen: tuple[str, ...] = ()
    try:
        # `render` looks at no cloud, but what it prints is applied, so it needs every setting.
        raw = raw_stack(stack, file, offline=offline and for_pulumi)
        unseen = raw.unseen
        if for_pulumi and (faults := list(too_large_for_pulumi(raw))):
            raise BadInput(faults)
        if offline:
            return plan_and_check(raw, offline=True)
        look = functools.partial(observe_for_planning, stack or raw.name, raw)
        return plan_and_check(raw, offline=False, token=local_token(), look=look)
    except BadInput as error:
        if isinstance(error, Refused) and tolerated:
            failed = {each.check for each in error.checked.findings if each.fault}
            if failed <= set(tolerated):
                return error.checked
        typer.echo(views.describe_faults(error.faults), err=True)
        for note in unseen:
            typer.echo(f"warning: {note}", err=True)
        if as_json:
            print(json.dumps(views.refusal_as_json(error), indent=2, default=str))
        raise typer.Exit(EXIT_BAD_INPUT) from None
