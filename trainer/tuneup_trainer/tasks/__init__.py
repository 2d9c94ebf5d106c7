"""What differs from one task to the next, a file for each: model, loss, scores and export."""

import importlib

from tuneup_trainer.spec import Recipe
from tuneup_trainer.tasks.base import Task


def task_of(recipe: Recipe) -> Task:
    """The `TASK` of the file that is named after the recipe's task."""
    task: Task = importlib.import_module(f"{__name__}.{recipe.task}").TASK
    return task
