"""`gpu: auto`: the cheapest GPU that fits, chosen once for each run."""

from tuneup.catalog import GPUS
from tuneup.config.compute import AUTO, ChosenCompute
from tuneup.observe.storage import Progress
from tuneup.observe.subject import Subject
from tuneup.plan.stack import RunPlan, plan_run
from tuneup.preflight.sizing import Sizing


def with_gpu_chosen(subject: Subject, run: RunPlan) -> RunPlan:
    """The run as it is, unless it asks for `gpu: auto` and a GPU can be chosen."""
    if not (run.recipe and run.recipe.compute.gpu == AUTO and (gpu := _choice(subject, run))):
        return run
    given = run.recipe.compute.model_dump(exclude_unset=True)
    compute = ChosenCompute.model_validate(given | {"gpu": gpu})
    chosen = run.recipe.model_copy(update={"compute": compute})
    return plan_run(run.name, chosen, subject.plan.stack, subject.plan.local)


def candidates(sizing: Sizing) -> list[Sizing]:
    """The run on each GPU that it may use and that has a price, cheapest first."""
    moved = (sizing.with_compute(gpu=gpu) for gpu in GPUS)
    allowed = (each for each in moved if each.is_allowed and each.hourly is not None)
    return sorted(allowed, key=lambda each: each.rank)


def _choice(subject: Subject, run: RunPlan) -> str | None:
    progress = subject.progress[run.name]
    # The model of a run that has a result is not looked at, so such a run cannot be sized.
    if isinstance(progress, Progress) and (progress.gpu or run.name not in subject.models):
        return progress.gpu
    sizing = Sizing.of(subject, run, run.recipe) if run.recipe else None
    if not isinstance(sizing, Sizing):
        return None
    # Too little host memory is no reason for a dearer GPU: the fit check says what to ask for.
    return next((each.placement.gpu for each in candidates(sizing) if each.fits_gpu), None)
