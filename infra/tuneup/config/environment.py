"""The settings of a stack that imports a Pulumi ESC environment, which only Pulumi can open."""

import json
from pathlib import Path
from typing import Any

from tuneup.clients import pulumi_cli
from tuneup.clients.programs import ProgramFailed
from tuneup_trainer.spec import BadInput

CLOSED = (
    "The stack imports an ESC environment, which is not opened offline. Its settings are missing "
    "here, so `pulumi up` may deploy other runs at another cost."
)
_LONGEST_SECONDS = 120


def opened(stack: str, file: Path, project: Path) -> dict[str, Any]:
    """All of the stack's values, as text, merged by Pulumi itself. No secret is decrypted."""
    words = ["config", "--json", "--open", f"--stack={stack}", f"--config-file={file}"]
    try:
        entries = json.loads(pulumi_cli.ask(*words, folder=project, seconds=_LONGEST_SECONDS))
    except (ProgramFailed, ValueError) as error:
        why = error.in_one_line if isinstance(error, ProgramFailed) else "its answer is not JSON"
        problem = f"imports an ESC environment that cannot be opened ({why})"
        remedy = "check `pulumi login` and `pulumi config --open`"
        raise BadInput.of(str(file), None, problem, remedy) from None
    # A secret is marked as a stack file marks one.
    return {key: {"secure": ""} if x["secret"] else x.get("value") for key, x in entries.items()}
