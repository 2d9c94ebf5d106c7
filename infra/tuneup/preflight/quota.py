"""Does the project have the GPU quota? Without it, a run waits and says little."""

from collections import Counter
from collections.abc import Iterator

from tuneup.catalog.quotas import Quota
from tuneup.observe import Unknown
from tuneup.observe.quota import Limits
from tuneup.observe.subject import Subject
from tuneup.plan.quota import QuotaNeed, quota_need
from tuneup.plan.stack import RunPlan
from tuneup.preflight.findings import Finding, Reporter, reason_of
from tuneup_trainer.spec import Fault

_CONSOLE = "https://console.cloud.google.com/iam-admin/quotas"


def check(subject: Subject) -> Iterator[Finding]:
    facts = subject.surroundings
    stack = subject.plan.stack
    needs = [
        (run, need)
        for run in subject.unfinished
        if run.settings.starts and (need := quota_need(stack, run.workload))
    ]
    if not needs:
        return
    limits, project = facts and facts.quotas, str(stack.google.project)
    if not isinstance(limits, dict):
        yield Reporter("quota").not_checked(f"The project's GPU quota. {reason_of(limits)}")
        return
    together: Counter[Quota] = Counter()
    for run, need in needs:
        yield from _run_findings(run, need, limits, project)
        for quota in filter(None, [_drawn_on(need, limits), need.overall]):
            # A run that can never start has its own fault, and takes nothing from the others.
            if not _is_short(limits[quota], need.least_gpus):
                together[quota] += need.gpus
    for quota, gpus in together.items():
        if _is_short(limits[quota], gpus):
            yield Reporter("quota").warning(
                f"The runs need {gpus} GPUs at once, and {quota} is {limits[quota]}, "
                "so some pods will wait."
            )


def _run_findings(run: RunPlan, need: QuotaNeed, limits: Limits, project: str) -> Iterator[Finding]:
    report, regional = Reporter("quota", run), _drawn_on(need, limits)
    for quota in filter(None, [regional, need.overall]):
        limit = limits[quota]
        if isinstance(limit, Unknown):
            yield report.not_checked(f"{quota}. {limit.reason}")
        elif limit < need.least_gpus:
            problem = f"needs {need.gpus} of the quota {quota}, whose limit is {limit}"
            remedy = f"request {need.gpus} at {_CONSOLE}?project={project}&service={quota.service}"
            yield report.failed(
                Fault(f"{run.key}.compute.gpu", run.settings.compute.gpu, problem, remedy)
            )
        elif quota == regional:
            yield report.passed(f"{quota} allows {limit}, less what is in use.")


def _drawn_on(need: QuotaNeed, limits: Limits) -> Quota:
    """The regional quota that the run uses. If both are zero, the one that it should request."""
    if need.fallback and limits[need.quota] == 0 and limits[need.fallback] != 0:
        return need.fallback
    return need.quota


def _is_short(limit: float | Unknown, gpus: int) -> bool:
    return not isinstance(limit, Unknown) and limit < gpus
