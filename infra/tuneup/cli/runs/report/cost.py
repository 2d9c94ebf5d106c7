"""A run's cost as `tuneup status` has it, or else that of its steps."""

from tuneup.cli.runs.report.figures import RunFigures
from tuneup.cli.runs.status.cost import cost_so_far
from tuneup.cli.runs.stored import StoredRun
from tuneup.config.compute import AUTO
from tuneup.config.stack import Stack
from tuneup.plan.cost import price_of


def with_cost(
    figures: RunFigures, run: StoredRun, stack: Stack | None, hourly: float | None
) -> RunFigures:
    """`hourly` is for a run that the stack does not price."""
    planned, notes, cost = run.planned, list(figures.notes), None
    # Which GPU `auto` came to is not in the stack file.
    if stack and planned and planned.settings.compute.gpu != AUTO:
        price = price_of(stack, planned.workload)
        if price.hourly is not None and figures.state != "not started":
            hourly = price.hourly
            notes += [f"The price leaves out {gap.what}; set {gap.key}." for gap in price.gaps]
            if run.address.startswith("gs://"):  # Only a bucket says when a log was written.
                cost = cost_so_far(stack, planned).dollars
    steps_only = False
    if cost is None and hourly is not None and figures.steps:
        cost, steps_only = hourly * figures.seconds / 3600, True
    return figures.model_copy(
        update={"hourly_price": hourly, "cost": cost, "steps_only": steps_only, "notes": notes}
    )
