"""The settings of a stack that imports a Pulumi ESC environment, which only Pulumi can open."""

import json
import subprocess
from pathlib import Path
from typing import Any

from tuneup_trainer.spec import BadInput

CLOSED = (
    "The stack imports an ESC environment, which is not opened offline. Its settings are missing "
    "here, so `pulumi up` may deploy other runs at another cost."
)
_LONGEST_SECONDS = 120


def opened(stack: str, file: Path, project: Path) -> dict[str, Any]:
    """All of the stack's values, as text, merged by Pulumi itself. No secret is decrypted."""

    def refusal(why: str) -> BadInput:
        problem = f"imports an ESC environment that cannot be opened ({' '.join(why.split())})"
        remedy = "check `pulumi login` and `pulumi config --open`"
        return BadInput.of(str(file), None, problem, remedy)

    options = [f"--stack={stack}", f"--config-file={file}", "--non-interactive", "--color=never"]
    try:
        done = subprocess.run(
            ["pulumi", "config", "--json", "--open", *options],
            cwd=project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_SECONDS,
        )
        if done.returncode:
            raise refusal(done.stderr.decode(errors="replace").removeprefix("error:"))
        entries = json.loads(done.stdout)
    except FileNotFoundError:
        raise refusal("pulumi is not on PATH") from None
    except (subprocess.TimeoutExpired, ValueError):
        raise refusal("`pulumi config` gave no answer that can be read") from None
    # A secret is marked as a stack file marks one.
    return {key: {"secure": ""} if x["secret"] else x.get("value") for key, x in entries.items()}
