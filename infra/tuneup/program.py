"""The Pulumi program: check the stack, look at what exists, and declare the plan."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import ResourceOptions

from tuneup.components.buckets import Buckets
from tuneup.components.namespace import Namespace
from tuneup.components.run import JobAction, Run
from tuneup.config.sources import from_engine
from tuneup.image.errors import ImageError
from tuneup.image.publish import resolve
from tuneup.observe import Unknown
from tuneup.observe.cluster import ClusterAccess, observe_jobs
from tuneup.observe.storage import Progress, observe_retained_buckets
from tuneup.plan.stack import Plan
from tuneup.preflight import Checked, plan_and_check
from tuneup.providers.completion import Completion
from tuneup.providers.image import Image
from tuneup.views import describe_faults
from tuneup_trainer.spec import BadInput

if TYPE_CHECKING:
    from tuneup.observe.gke import GkeCluster


@dataclass(frozen=True)
class _Facts:
    gke: "GkeCluster | None"
    cluster: ClusterAccess
    prebuilt_image: str | None
    retained_buckets: list[str]
    job_actions: dict[str, JobAction]


def run() -> None:
    try:
        checked = plan_and_check(
            from_engine(pulumi.get_project(), pulumi.get_stack()), offline=False
        )
        facts = _observe(checked)
    except BadInput as error:
        raise pulumi.RunError(describe_faults(error.faults)) from None
    for warning in checked.warnings:
        pulumi.warn(warning)
    _declare(checked.plan, facts, pulumi.Config("tuneup").get_secret("hf_token"))


def _observe(checked: Checked) -> _Facts:
    plan = checked.plan
    google, config = plan.stack.google, plan.stack.config
    gke, retained = None, []
    if plan.stack.on_gke:
        from tuneup.observe.gke import find_cluster

        location = config.cluster.location or google.region
        gke = find_cluster(str(google.project), str(location), str(config.cluster.name))
        for bucket, is_ours in observe_retained_buckets(plan).items():
            if isinstance(is_ours, Unknown):
                pulumi.warn(f"Not checked: whether {bucket} is to be adopted. {is_ours.reason}")
            elif is_ours:
                retained.append(bucket)
    cluster = gke.access if gke else ClusterAccess(context=config.cluster.context)
    try:
        prebuilt = resolve(config.image.prebuilt) if config.image.prebuilt else None
    except ImageError as error:
        problem, _, remedy = str(error).partition(". ")
        raise BadInput.of("tuneup:image.prebuilt", config.image.prebuilt, problem, remedy) from None
    return _Facts(gke, cluster, prebuilt, retained, _job_actions(checked, cluster))


def _job_actions(checked: Checked, cluster: ClusterAccess) -> dict[str, JobAction]:
    plan = checked.plan
    actions = dict.fromkeys(plan.runs, JobAction.RUN)
    finished = [n for n, p in checked.progress.items() if isinstance(p, Progress) and p.finished]
    if finished:
        jobs = observe_jobs(cluster, plan.names.namespace, plan.names.stack)
        if isinstance(jobs, Unknown):
            pulumi.warn(f"Not checked: which finished runs still have a Job. {jobs.reason}")
        for name in finished:
            is_there = isinstance(jobs, Unknown) or plan.runs[name].workload.name in jobs
            actions[name] = JobAction.LEAVE_ALONE if is_there else JobAction.OMIT
    return actions


def _declare(plan: Plan, facts: _Facts, token: pulumi.Output[str] | None) -> None:
    config, gke = plan.stack.config, facts.gke
    provider = kubernetes.Provider(
        "cluster",
        # A plain None would make the SDK store this machine's $KUBECONFIG path in state.
        kubeconfig=pulumi.Output.from_input(facts.cluster.kubeconfig),
        context=facts.cluster.context,
        # Without it, a new endpoint or certificate would replace every Job.
        cluster_identifier=gke.identifier if gke else facts.cluster.context,
        enable_secret_mutable=True,
    )
    in_cluster = ResourceOptions(providers=[provider])

    apis: list[pulumi.Resource] = []
    if gke and config.enable_apis:
        from tuneup.components.google import Apis

        apis.append(Apis("apis", gke.project))
    buckets = Buckets("buckets", plan, adopt=facts.retained_buckets, after=apis)
    namespace = Namespace("namespace", plan, token, in_cluster)
    registry = _declare_registry(plan, gke, apis)
    images = {variant: _image(plan, variant, facts, registry) for variant in plan.variants}

    awaited = {}
    for name, run in plan.runs.items():
        declared = Run(
            run,
            image=images[run.variant],
            registry=registry.identifier,
            action=facts.job_actions[name],
            cluster=facts.cluster,
            gke=gke,
            after=[*buckets.ready, *namespace.ready],
            job_after=[*registry.ready, *(buckets.uploads[each.digest] for each in run.uploads)],
            opts=in_cluster,
        )
        if run.settings.wait and declared.job:
            awaited[run.id] = {
                "namespace": run.workload.namespace,
                "name": run.workload.name,
                "uid": declared.job.metadata.uid,
                "deadline_seconds": run.workload.placement.deadline_seconds,
            }
    if awaited:
        Completion("wait", facts.cluster, awaited)

    pulumi.export("image", images.get("cuda", images.get("cpu")))
    outputs = {
        n: {"id": r.id, "output": r.output, "adapter": r.adapter} for n, r in plan.runs.items()
    }
    pulumi.export("runs", outputs)


@dataclass(frozen=True)
class _Registry:
    identifier: str
    address: pulumi.Input[str]
    ready: list[pulumi.Resource]


def _declare_registry(
    plan: Plan, gke: "GkeCluster | None", apis: list[pulumi.Resource]
) -> _Registry:
    """It is declared beside a prebuilt image too, because earlier runs may be pinned into it."""
    settings = plan.stack.config.registry
    if settings.address or gke is None:
        return _Registry(settings.address or "", settings.address or "", [])
    from tuneup.components.google import Registry

    location = str(settings.location or plan.stack.google.region)
    registry = Registry(
        "registry",
        repository=plan.names.repository,
        location=location,
        create=settings.create,
        cluster=gke,
        labels={"tuneup-stack": plan.names.stack},
        after=apis,
    )
    identifier = f"{gke.project}/{location.lower()}/{plan.names.repository}"
    return _Registry(identifier, registry.address, [registry])


def _image(plan: Plan, variant: str, facts: _Facts, registry: _Registry) -> pulumi.Input[str]:
    settings = plan.stack.config.image
    if facts.prebuilt_image:
        return facts.prebuilt_image
    return Image(
        variant,
        repository=pulumi.Output.concat(registry.address, "/trainer"),
        base=settings.base,
        builder=settings.builder,
        opts=ResourceOptions(depends_on=registry.ready),
    ).reference
