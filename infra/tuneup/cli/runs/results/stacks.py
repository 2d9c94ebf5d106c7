"""The runs of a stack file, planned with no network and none of a preview's checks."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from tuneup.cli.runs.results.stored import StoredRun
from tuneup.config.load import Loaded, load, without_secret
from tuneup.config.run import Run
from tuneup.config.sources import RawStack
from tuneup.config.stack import Stack
from tuneup.observe.local import find_local_inputs
from tuneup.plan.stack import Plan, plan_stack
from tuneup_trainer.spec import BadInput, Fault

_DEPLOYING_KEYS = ("tuneup:cluster", "tuneup:registry", "tuneup:image")
_BUCKET_KEYS = ("gcp:", "tuneup:storage")


def read_stack(raw: RawStack, *, needs_buckets: bool = True) -> Loaded:
    """A fault in what only deploying uses, such as a placeholder for the cluster, is let pass."""
    loaded = load(raw)
    unused = _DEPLOYING_KEYS if needs_buckets else _DEPLOYING_KEYS + _BUCKET_KEYS
    if faults := [fault for fault in loaded.faults if not fault.key.startswith(unused)]:
        raise BadInput(map(without_secret, faults))
    return loaded


def plan_runs(stack: Stack, names: Collection[str]) -> Plan:
    """Only these, so that the others' local files need not be here."""
    runs = stack.config.runs
    if unknown := [name for name in names if name not in runs]:
        remedy = f"use one of {', '.join(sorted(runs))}" if runs else "add it under tuneup:runs"
        problem = f"is not a run of the stack {stack.name}"
        raise BadInput(Fault(name, None, problem, remedy) for name in unknown)
    chosen = {"runs": {name: runs[name] for name in names}, "benchmarks": {}}
    stack = replace(stack, config=stack.config.model_copy(update=chosen))
    local, faults = find_local_inputs(stack)
    if faults:
        raise BadInput(faults)
    return plan_stack(stack, local)


def find_runs(loaded: Loaded | None, given: Sequence[str]) -> list[StoredRun]:
    """Beside a stack, a word may name a run or a sweep, and no word means every recipe."""
    if loaded is None:
        return [StoredRun.at(address).whole() for address in given]
    stack, runs = loaded.stack, loaded.stack.config.runs
    words = [each for word in given for each in _swept(loaded, word) or [word]]
    words = words or [name for name, run in runs.items() if isinstance(run, Run)]
    if not words:
        raise BadInput.of(stack.name, None, "has no recipe under tuneup:runs", "name another stack")
    names = [word for word in words if word in runs or not ("/" in word or Path(word).exists())]
    plan = plan_runs(stack, names)
    return [
        StoredRun.at(plan.runs[word].output, plan.emulator, plan.runs[word])
        if word in names
        else StoredRun.at(word, plan.emulator).whole()
        for word in words
    ]


def _swept(loaded: Loaded, entry: str) -> list[str]:
    origins = loaded.origins.runs
    return [name for name, origin in origins.items() if origin.entry == f"tuneup:runs.{entry}"]
