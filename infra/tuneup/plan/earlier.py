"""What earlier releases made of a run's settings, where today's plan differs.

A change to a manifest, or to a grant that a running workload needs, adds a form here. Without one,
an upgrade would restart those workloads.
"""

from collections.abc import Iterator
from dataclasses import replace

from tuneup.config.run import Command
from tuneup.plan.stack import Plan, RunPlan, plan_run
from tuneup_trainer.data.locations import GLOB


def earlier_forms(plan: Plan, run: RunPlan) -> Iterator[RunPlan]:
    if isinstance(run.settings, Command):
        # In 0.1.0 every command had the token, and a glob gave all that starts like it.
        reads = [f"{GLOB.split(at)[0]}*/" if GLOB.search(at) else at for at in run.settings.reads]
        settings = run.settings.model_copy(update={"hf_token": True, "reads": reads})
        form = plan_run(run.name, settings, plan.stack, local={})
        yield replace(form, settings=run.settings, revision="")
