"""Gather every fact about a plan, side by side."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tuneup.observe import Unknown
from tuneup.observe.data import observe_data
from tuneup.observe.data_changes import stale_runs
from tuneup.observe.deployment import Surroundings
from tuneup.observe.endings import with_earlier_endings
from tuneup.observe.model import observe_models
from tuneup.observe.storage import Progress, observe_runs
from tuneup.observe.subject import Subject
from tuneup.plan.stack import Plan

Look = Callable[[Plan, set[str]], Surroundings]
"""Looks at the cloud and the cluster, given the names of the runs that have finished."""


def observe(plan: Plan, look: Look | None, *, offline: bool, token: str | None) -> Subject:
    """The outputs are read first, because nothing else is needed of a finished run."""
    progress = dict.fromkeys(plan.runs, Unknown("Offline.")) if offline else observe_runs(plan)
    subject = Subject(plan, progress, offline=offline)
    with ThreadPoolExecutor() as pool:
        with_inputs = pool.submit(_with_models_and_data, subject, token)
        surroundings = look(plan, subject.finished) if look else None
    return with_earlier_endings(replace(with_inputs.result(), surroundings=surroundings))


def _with_models_and_data(subject: Subject, token: str | None) -> Subject:
    plan, offline = subject.plan, subject.offline
    recipes = [run for run in subject.unfinished if run.recipe]
    models = observe_models(plan, recipes, offline=offline, token=token)
    samples = observe_data(plan, recipes, models, subject.progress, offline=offline, token=token)
    trained = {
        name: found.trained_on
        for name, found in subject.progress.items()
        if isinstance(found, Progress) and found.trained_on
    }
    return replace(subject, models=models, data=samples, stale=stale_runs(plan, trained, token))
