"""Find the runs that a command line names: by their outputs, or by their names in a stack."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from tuneup.cli.options import raw_stack
from tuneup.cli.runs.status.runs import gone_outputs
from tuneup.cli.runs.stored import StoredRun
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
    """Plan only these runs, with no network, so that the others' local files need not be here."""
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


def find_runs(
    given: Sequence[str], stack: str | None, file: Path | None
) -> tuple[Loaded | None, list[StoredRun]]:
    """The stack, if `--stack` or `--file` names one, and the runs."""
    if not (stack or file):
        return None, [StoredRun.at(address).whole() for address in given]
    loaded = read_stack(raw := raw_stack(stack, file))
    runs = _runs_of(loaded, given)
    if lacking := [run.address for run in runs if run.lacks_its_last_file()]:
        gone = gone_outputs(stack or raw.name, raw, lacking)
        runs = [replace(run, gone=gone.get(run.address, "")) for run in runs]
    return loaded, runs


def find_one_run(given: str, stack: str | None, file: Path | None) -> StoredRun:
    _, runs = find_runs([given], stack, file)
    if len(runs) > 1:
        names = ", ".join(run.planned.name for run in runs if run.planned)
        raise BadInput.of(given, None, "is a sweep", f"use one of {names}")
    return runs[0]


def _runs_of(loaded: Loaded, given: Sequence[str]) -> list[StoredRun]:
    """A word names a run, a sweep or an output. No word at all means every recipe."""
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
