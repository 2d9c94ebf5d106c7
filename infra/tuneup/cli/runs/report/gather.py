"""Read each run's output into figures. One that cannot be read does not stop the rest."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from tuneup.cli.runs.finding import FoundRun
from tuneup.cli.runs.report.figures import Comparison, RunFigures, State
from tuneup.cli.runs.report.settings import differing, is_local, settings_of
from tuneup.cli.runs.status.cost import priced
from tuneup.config.compute import AUTO
from tuneup.config.load import Loaded
from tuneup.config.stack import Stack
from tuneup.plan.cost import price_of
from tuneup_trainer.spec import METRICS, BadInput, RunFailure, RunRecord, RunResult
from tuneup_trainer.spec.outputs import Step, steps_in
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.output import Ledger

_MOST_POINTS = 200


def compare(
    given: Sequence[FoundRun], loaded: Loaded | None, hourly_price: float | None, *, samples: bool
) -> Comparison:
    """`hourly_price` is for the runs that the stack does not price."""
    # The kind of cluster decides the price, and one that is at fault has been replaced.
    stack = loaded.stack if loaded and loaded.is_sound("tuneup:cluster") else None
    by_address: dict[str, FoundRun] = {}
    for place in given:
        for run in [place] if place.planned else place.runs_within():
            if run.planned or run.address not in by_address:
                by_address[run.address] = run
    runs = list(by_address.values())
    with ThreadPoolExecutor(8) as pool:
        read = list(pool.map(lambda run: _figures_or_fault(run, stack, hourly_price), runs))

    names = Counter(figures.name for figures, _ in read)
    sets = list(dict.fromkeys(held_out for _, held_out in read if held_out))
    compared = []
    for figures, held_out in read:
        update = {
            "name": figures.name if names[figures.name] == 1 else figures.output,
            "held_out_set": sets.index(held_out) + 1 if held_out else None,
            "samples": figures.samples if samples else [],
        }
        compared.append(figures.model_copy(update=update))
    keys = differing([run.settings for run in compared])
    return Comparison(stack=loaded.stack.name if loaded else None, runs=compared, differing=keys)


def _figures_or_fault(
    run: FoundRun, stack: Stack | None, hourly_price: float | None
) -> tuple[RunFigures, Hashable]:
    """The figures, and a key that is equal for runs that were scored on the same tokens."""
    known = RunFigures(
        name=run.planned.name if run.planned else run.folder_name,
        id=run.folder_name,
        output=run.address,
        state="unreadable",
    )
    if run.planned and not run.planned.recipe:
        problem = "is a command of your own, and has no loss to report"
        raise BadInput.of(run.planned.name, None, problem, "leave it out")
    try:
        figures, held_out = _figures(run, known)
        return _with_cost(figures, run, stack, hourly_price), held_out
    except (BadInput, StorageError) as error:
        return known.model_copy(update={"notes": [str(error)]}), None


def _figures(run: FoundRun, known: RunFigures) -> tuple[RunFigures, Hashable]:
    result = run.read_strictly(RunResult)
    failure = None if result else run.read_strictly(RunFailure)
    record = (result and result.as_record()) or run.read_strictly(RunRecord)
    steps, damaged = steps_in(run.store.read(METRICS) or b"", record.recipe if record else None)
    state: State = "finished" if result else "failed" if failure else "unfinished"
    if state == "unfinished" and not (record or run.holds(Ledger)):
        state = "not started"
    notes = [failure.message] if failure else []
    if run.gone:
        state, notes = "gone", [run.gone]
    if result and (damage := run.damage(result)):
        notes.append(str(damage))
    if damaged:
        notes.append(f"Rows of {METRICS} that cannot be read are left out: {damaged}.")
    update: dict[str, object] = {
        "state": state,
        "local": is_local(record),
        "notes": notes,
        "steps": steps[-1].step if steps else 0,
        "planned_steps": record.settings.steps if record else None,
        "tokens": sum(step.tokens for step in steps),
        "seconds": sum(step.seconds for step in steps),
        "on_training_rows": bool(record and record.data.is_scored_on_training_rows),
        "base": record.base_scores if record else None,
        "settings": settings_of(record, run.planned),
        "curve": _curve(steps),
    }
    held_out = None
    if result:
        update |= {
            "id": result.id,
            "steps": result.steps,
            "tokens": result.tokens,
            "seconds": result.seconds,
            "held_out_rows": result.eval.rows,
            "tuned": result.eval.tuned,
            "samples": result.eval.samples,
        }
        if result.eval.tuned:
            seed = result.provenance.recipe.get("train", {}).get("seed")
            held_out = (result.data.examples_sha256, seed, result.eval.rows)
    return known.model_copy(update=update), held_out


def _with_cost(
    figures: RunFigures, run: FoundRun, stack: Stack | None, hourly: float | None
) -> RunFigures:
    """Add the cost that `tuneup status` gives, or else that of the steps at `hourly`."""
    planned, notes, cost = run.planned, list(figures.notes), None
    # Which GPU `auto` came to is not in the stack file.
    if stack and planned and planned.settings.compute.gpu != AUTO:
        price = price_of(stack, planned.workload)
        if price.hourly is not None and figures.state != "not started":
            hourly = price.hourly
            notes += [f"The price leaves out {gap.what}; set {gap.key}." for gap in price.gaps]
            cost = priced(stack, planned, run.machine_seconds()).dollars
    steps_only = False
    if cost is None and hourly is not None and figures.steps:
        cost, steps_only = hourly * figures.seconds / 3600, True
    return figures.model_copy(
        update={"hourly_price": hourly, "cost": cost, "steps_only": steps_only, "notes": notes}
    )


def _curve(steps: Sequence[Step]) -> list[tuple[float, float]]:
    size = math.ceil(len(steps) / _MOST_POINTS) or 1
    groups = (steps[start : start + size] for start in range(0, len(steps), size))
    return [(fmean(s.step for s in group), fmean(s.loss for s in group)) for group in groups]
