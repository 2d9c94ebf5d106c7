"""What varies by task lives in the table of tasks and in each task's file, and nowhere else."""

import ast
import functools
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tuneup_trainer.spec.outputs import steps_in
from tuneup_trainer.spec.tasks import TASKS

ROOT = Path(__file__).parents[2]
TRAINER = ROOT / "trainer/tuneup_trainer"
HOMES = [TRAINER / "spec/tasks.py", *(TRAINER / f"tasks/{name}.py" for name in TASKS)]
MOST_FILES = 4


@functools.cache
def classes_of_tasks():
    """The classes in the tasks' files, and that of a classifier's row."""
    nodes = (node for path in HOMES[1:] for node in ast.parse(path.read_text()).body)
    return {"Labelled", *(node.name for node in nodes if isinstance(node, ast.ClassDef))}


def words_in(*nodes):
    """The names and the texts in these expressions."""
    parts = (part for node in nodes if node for part in ast.walk(node))
    return {x.id if isinstance(x, ast.Name) else getattr(x, "value", None) for x in parts}


def conditions_in(node):
    """The expressions that the node tests for being empty or None."""
    match node:
        case ast.If() | ast.IfExp() | ast.While():
            return [node.test]
        case ast.comprehension():
            return node.ifs
        case ast.BoolOp():
            return node.values
        case ast.UnaryOp(op=ast.Not()):
            return [node.operand]
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            return [node.left]
        case ast.Call(func=ast.Name("bool")):
            return node.args
    return []


def asks_which_task(source, *, of_the_trainer=True):
    # Outside the trainer, most labels are those of Kubernetes and Google Cloud.
    labels = r"[\w.]*labels?" if of_the_trainer else r"([\w.]*\.)?(data|train)\.labels"
    classes = classes_of_tasks()

    def asks(node):
        match node:
            case ast.Compare():
                sides = [node.left, *node.comparators]
                if words_in(*sides) & {*TASKS}:
                    return True
                if any(ast.unparse(side).endswith(".task") for side in sides):
                    return True
                if of_the_trainer and ast.unparse(node.left) == "'label'":
                    return True
            case ast.Dict() if words_in(*node.keys) & {*TASKS}:
                return True
            case ast.MatchValue() | ast.MatchClass() if words_in(node) & {*TASKS, *classes}:
                return True
            case ast.Call(func=ast.Name("isinstance")) if words_in(node.args[1]) & classes:
                return True
        return any(re.fullmatch(labels, ast.unparse(each)) for each in conditions_in(node))

    return any(map(asks, ast.walk(ast.parse(source))))


@pytest.mark.parametrize(
    "source",
    [
        "run.task == DEFAULT_TASK",
        "name in ('sft', 'other')",
        "{'classification': 1}[name]",
        "match name:\n case 'sft': pass",
        "labels is None",
        "if not self._labels: pass",
        "1 if example.label else 2",
        "'label' in fields",
        "isinstance(given, Words)",
    ],
)
def test_each_way_of_asking_is_recognised(source):
    assert asks_which_task(source)


def test_at_most_four_files_ask_which_task_it_is():
    paths = sorted([*TRAINER.rglob("*.py"), *(ROOT / "infra").rglob("*.py")])
    asking = [
        str(path.relative_to(ROOT))
        for path in paths
        if path != HOMES[0]
        and asks_which_task(path.read_text(), of_the_trainer=path.is_relative_to(TRAINER))
    ]
    assert len(asking) <= MOST_FILES, f"Ask a property in spec/tasks.py instead: {asking}"


def test_each_task_has_a_row_and_a_file():
    files = {path.stem for path in (TRAINER / "tasks").glob("*.py")}
    assert files - {"__init__", "base"} == set(TASKS)


def test_the_task_says_how_low_a_stored_loss_may_be(monkeypatch):
    monkeypatch.setitem(TASKS, "signed", replace(TASKS["sft"], least_loss=-10))
    row = b'{"step": 1, "loss": -1, "tokens": 1, "seconds": 1}'
    assert steps_in(row, {"task": "sft"}) == steps_in(row) == ([], 1)
    (step,), damaged = steps_in(row, {"task": "signed"})
    assert (step.loss, damaged) == (-1, 0)
