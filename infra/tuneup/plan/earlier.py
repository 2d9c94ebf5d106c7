"""What earlier releases made of a run's settings."""

from collections.abc import Iterator
from dataclasses import replace

from tuneup.plan.stack import Plan, RunPlan, plan_run


def earlier_forms(plan: Plan, run: RunPlan) -> Iterator[RunPlan]:
    """What earlier releases made of a run's settings, where today's plan differs."""
    for settings in run.kind.earlier_settings():
        form = plan_run(run.name, settings, plan.stack, plan.local)
        yield replace(form, settings=run.settings, revision="")
