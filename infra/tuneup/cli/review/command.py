"""`tuneup comment`."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tuneup.cli.files import explained, write
from tuneup.cli.review.affected import NOT_INITIALISED, Affected, affected_stacks, project_folder
from tuneup.cli.review.documents import named_as_secret
from tuneup.cli.review.git import Change, change_since
from tuneup.cli.review.github import ACTIONS, NotPosted, PullRequest
from tuneup.cli.review.markdown import comment_for
from tuneup.cli.review.offline import planned
from tuneup.cli.review.outcome import Outcome
from tuneup.cli.review.preview import previewed
from tuneup_trainer.spec import printable


def comment(
    base: Annotated[
        str | None, typer.Option(help="The branch to merge into. By default the main one.")
    ] = None,
    stack: Annotated[
        list[str] | None, typer.Option("--stack", "-s", help="Only this stack, changed or not.")
    ] = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Plan with no credentials, instead of previewing.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="Write to this file.", dir_okay=False)] = None,
    post: Annotated[bool, typer.Option("--post", help="Put it on the pull request.")] = False,
    pr: Annotated[int | None, typer.Option(help="Its number, outside its workflow.", min=1)] = None,
    bot: Annotated[str, typer.Option(help="The login of a GitHub App's token.")] = ACTIONS,
    only_list: Annotated[
        bool, typer.Option("--list", help="Only print the stacks to deploy, as JSON.")
    ] = False,
) -> None:
    """Preview the stacks that a change affects, as one comment. Exits with 1 if a preview fails."""
    with explained():
        folder = project_folder()
        change = change_since(base, folder) if base or not stack else None
        stacks = affected_stacks(folder, change, stack or [])
        if only_list:
            print(json.dumps([each.name for each in stacks if _is_deployable(each)]))
            return
        pull_request = PullRequest.from_environment(pr, bot) if post else None
        found = list(_outcomes(stacks, change, offline=offline))

    text = comment_for(found)
    if out:
        write(out, text)
    else:
        typer.echo(text.encode(), nl=False)  # UTF-8, whatever the locale
    if pull_request:
        _post(pull_request, text)
    if failed := [each.stack for each in found if each.failed]:
        _say(f"The preview failed for {', '.join(failed)}. The comment says why.")
        raise typer.Exit(1)


def _outcomes(
    stacks: Sequence[Affected], change: Change | None, *, offline: bool
) -> Iterator[Outcome]:
    """Preview, plan or skip each stack."""
    ambient = named_as_secret(dict(os.environ))
    with tempfile.TemporaryDirectory() as scratch:
        base_folder = None
        if offline and change and stacks:
            project = stacks[0].folder.relative_to(change.root)
            base_folder = change.copy_base(Path(scratch)) / project
        for stack in stacks:
            found = _set_aside(stack) or (
                planned(stack, base_folder) if offline else previewed(stack)
            )
            yield replace(found, secrets=found.secrets | ambient | named_as_secret(stack.values))


def _set_aside(stack: Affected) -> Outcome | None:
    """The outcome of a stack that is not to be previewed, or None."""
    if not stack.file.exists():
        return Outcome(stack.name, removed=True)
    if stack.placeholders and stack.asked_for and not stack.is_bootstrap:
        return Outcome(stack.name, report={"faults": [vars(x) for x in stack.placeholders]})
    return Outcome(stack.name, skipped=stack.obstacle) if stack.obstacle else None


def _is_deployable(stack: Affected) -> bool:
    obstacle = stack.obstacle or (None if stack.looks_initialised else NOT_INITIALISED)
    if obstacle:
        _say(f"Left out: {stack.name} {obstacle}.")
    return not obstacle


def _post(pull_request: PullRequest, text: str) -> None:
    try:
        posted = pull_request.post(text)
    except NotPosted as error:
        _say(f"The comment was not posted. {error}")
        raise typer.Exit(1) from None
    _say(f"Posted: {posted.html_url}")
    author = posted.user.login
    if author.endswith("[bot]") and author != pull_request.bot:
        _say(f"warning: pass --bot '{author}', or the next run will post another comment.")


def _say(message: str) -> None:
    typer.echo(printable(message), err=True)
