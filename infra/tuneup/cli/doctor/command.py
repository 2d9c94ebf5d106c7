"""`tuneup doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tuneup.cli.files import print_json
from tuneup.cli.options import AsJson
from tuneup.config import sources
from tuneup_trainer.spec import printable


def doctor(
    stack: Annotated[
        str | None, typer.Option("--stack", "-s", help="Check what this stack needs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check this machine's tools and logins, and a stack's cluster. Exits with 1 on a fault."""
    from tuneup.cli.doctor.examine import examine_machine, examine_stack

    checks = examine_stack(stack, sources.from_stack_name(stack)) if stack else examine_machine()
    found = []
    for each in checks:  # shown as they come, since one can wait for a time-out
        found.append(each)
        if not as_json:
            fix = f"\n{'':26}Fix: {each.fix}" if each.fix else ""
            typer.echo(printable(f"{each.verdict:13}{each.check:13}{each.message}{fix}"))
    healthy = all(each.verdict != "failed" for each in found)
    if as_json:
        print_json({"ok": healthy, "checks": [asdict(each) for each in found]})
    raise typer.Exit(int(not healthy))
