"""`tuneup advance`."""

import json
import os
import subprocess
from collections.abc import Sequence
from typing import Annotated

import typer

from tuneup.cli.files import say
from tuneup.cli.options import DeployedStack
from tuneup.cli.runs.status import text
from tuneup.cli.runs.status.deployed import Deployment, read_deployment, selected_stack
from tuneup.cli.runs.status.runs import RunStatus
from tuneup.cli.runs.status.watching import watch_stack
from tuneup.clients import pulumi_cli
from tuneup.views.plan import APPROVED, ONLY_AS_APPROVED, PENDING


def advance(
    stack: DeployedStack = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Go on until nothing more can start or move.")
    ] = False,
) -> None:
    """Start the stages that are ready, and move releases. It deploys no change to the settings."""
    name = stack or selected_stack()
    acted_on = None
    while True:
        for found in watch_stack(name):
            if _ended(found[0]) != acted_on:
                deployment = read_deployment(name)
                if deployment.exports.get(PENDING) or not watch:
                    break
        else:
            break
        if not deployment.exports.get(PENDING):
            break
        acted_on = _ended(found[0])
        _up(name, deployment)
        if not watch:
            found = next(watch_stack(name))
            break
    print(text.as_text(name, *found))
    raise typer.Exit(0 if text.is_ok(*found) else 1)


def _ended(found: Sequence[RunStatus]) -> set[str]:
    """What the next `up` can act on. A finishing start changes the count of a run's starts."""
    ended = (each for each in found if each.standing.result or each.standing.failure)
    return {json.dumps([x.run.id, x.state, x.result and x.result.starts]) for x in ended}


def _up(name: str, deployment: Deployment) -> None:
    command = ["pulumi", "up", f"--stack={name}", "--yes", "--skip-preview", *pulumi_cli.UNATTENDED]
    folder = deployment.stack.folder
    environment = os.environ | {ONLY_AS_APPROVED: deployment.exports[APPROVED]}
    if subprocess.call([*command, "--suppress-outputs"], cwd=folder, env=environment):
        say("`pulumi up` failed, so nothing more is started.")
        raise typer.Exit(1)
