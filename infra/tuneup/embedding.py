"""tuneup inside a team's own Pulumi program."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from tuneup import program
from tuneup.config.sources import tidied


@dataclass(frozen=True)
class DeclaredRun:
    """A run's outputs. A resource that uses one waits until the run is submitted.

    With `wait`, it waits until the run has ended.
    """

    id: pulumi.Output[str]
    output: pulumi.Output[str]
    adapter: pulumi.Output[str] | None
    """The address of the tuned weights, or None for a command or a benchmark."""


def declare(
    settings: Mapping[str, Any] | None = None, *, depends_on: Sequence[pulumi.Resource] = ()
) -> dict[str, DeclaredRun]:
    """Check and declare the stack's runs with all that they need. A program calls this once.

    `settings` has the stack file's `tuneup:` keys without that prefix, and is merged over them.
    Buckets, identities and runs wait for `depends_on`.
    """
    plain = json.loads(json.dumps(dict(settings or {}), default=_refuse))
    ours = {f"tuneup:{key.removeprefix('tuneup:')}": value for key, value in plain.items()}
    declared = program.deploy(tidied(ours), depends_on)
    return {
        run.name: DeclaredRun(
            id=_after(ready, run.id),
            output=_after(ready, run.output),
            adapter=_after(ready, run.adapter) if run.adapter else None,
        )
        for run, ready in declared
    }


def _refuse(value: object) -> None:
    raise pulumi.RunError(
        f"tuneup.declare was given a value of type {type(value).__name__}. Settings decide run ids "
        "and are checked at preview, so give plain values, and pass a resource in depends_on."
    )


def _after(resources: Sequence[pulumi.Resource], text: str) -> pulumi.Output[str]:
    return pulumi.Output.all(*(each.urn for each in resources)).apply(lambda _: text)
