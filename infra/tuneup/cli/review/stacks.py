"""Preview, plan or skip each stack that a change affects."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tuneup.cli.review.affected import Affected
from tuneup.cli.review.git import Change
from tuneup.cli.review.offline import planned
from tuneup.cli.review.outcome import Outcome
from tuneup.cli.review.preview import previewed
from tuneup.cli.review.secrets import named_as_secret


def outcomes(
    stacks: Sequence[Affected], change: Change | None, *, offline: bool
) -> Iterator[Outcome]:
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
    if not stack.file.exists():
        return Outcome(stack.name, removed=True)
    if stack.placeholders and stack.asked_for and not stack.is_bootstrap:
        return Outcome(stack.name, report={"faults": [vars(x) for x in stack.placeholders]})
    return Outcome(stack.name, skipped=stack.obstacle) if stack.obstacle else None
