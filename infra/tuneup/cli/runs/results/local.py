"""A stack's run, changed into one for this machine that cannot be taken for it."""

from pathlib import Path
from typing import Any

from tuneup.plan.kinds.recipe import MODEL_KEYS
from tuneup.plan.stack import RunPlan
from tuneup_trainer.spec import BadInput, RunOptions
from tuneup_trainer.storage.output import LEDGER

OUTPUTS = Path("outputs")
LOCAL_VERSION = "local copy of "
"""Opens the `version` of a local run, and the deployed run's id follows."""
_TRIAL_ROWS = 32  # Or evaluating would take far longer than the few steps.


def local_run(run: RunPlan, project: Path, steps: int | None, out: str | None) -> dict[str, Any]:
    """The trainer's run file. Its relative paths start from `project`."""
    if run.recipe is None:
        problem = "is a command of your own, not a recipe"
        raise BadInput.of(run.name, None, problem, "start it with `docker run`, or deploy it")

    def findable(key: str, location: str) -> str:
        """`predict` looks for the base model where the result says, from any folder."""
        folder = project / Path(location).expanduser()
        return str(folder.absolute()) if key in MODEL_KEYS and folder.is_dir() else location

    recipe = run.recipe.map_locations(findable)
    # The team's tracking server is for deployed runs.
    kept = set(RunOptions.model_fields) - {"mlflow"}
    document = recipe.model_dump(mode="json", exclude_unset=True, include=kept)
    # With another version, neither run will resume from or accept the other's output. The id
    # counts local data by content, so an edited file does not pass for finished either.
    document["version"] = LOCAL_VERSION + run.id
    name = f"{run.id}-local"
    if steps:
        name += f"-{steps}"
        document["train"] = document.get("train", {}) | {"max_steps": steps, "epochs": None}
        rows = min(recipe.evaluate.max_rows, _TRIAL_ROWS)
        document["evaluate"] = document.get("evaluate", {}) | {"max_rows": rows, "gate": None}
    return document | {"id": name, "output": str(_output(out or str(OUTPUTS / name), run.id))}


def _output(given: str, deployed_id: str) -> Path:
    folder = local_folder(given)
    if folder.name == deployed_id:  # It may be the bucket, mounted, or where `fetch` will write.
        raise BadInput.of("--out", given, "is named as the deployed run is", "name another folder")
    if folder.exists() and any(folder.iterdir()) and not (folder / LEDGER).is_file():
        problem = "holds files that no local run wrote"
        raise BadInput.of("--out", given, problem, "name a new or empty folder")
    return folder


def local_folder(given: str) -> Path:
    if "://" in given or given.startswith("gs:"):
        raise BadInput.of("--out", given, "is not on this machine", "name a folder")
    folder = Path(given).expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise BadInput.of("--out", given, "is a file", "name a folder")
    return folder
