"""The Pulumi program: check the stack, look at what exists, and declare the plan."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import ResourceOptions

from tuneup.components.buckets import Buckets
from tuneup.components.namespace import Namespace
from tuneup.components.run import Run
from tuneup.config.sources import from_engine
from tuneup.observe.deployment import Surroundings, observe_surroundings
from tuneup.observe.storage import OwnerMark, Progress
from tuneup.plan.stack import Plan
from tuneup.plan.workload import GOOGLE_STACK_LABEL
from tuneup.preflight import Checked, plan_and_check, surroundings
from tuneup.providers.completion import Completion
from tuneup.providers.image import Image
from tuneup.views import describe_faults
from tuneup_trainer.spec import BadInput

if TYPE_CHECKING:
    from tuneup.observe.gke import GkeCluster

# With any other status, Pulumi adds that "an unhandled error occurred".
_ERROR_WAS_SHOWN = 32


def run() -> None:
    try:
        raw = from_engine(pulumi.get_project(), pulumi.get_stack())
        checked = plan_and_check(raw, offline=False)
        facts = observe_surroundings(checked.plan)
        if faults := list(surroundings.faults(checked.plan, facts)):
            raise BadInput(faults)
    except BadInput as error:
        pulumi.error(describe_faults(error.faults))
        sys.exit(_ERROR_WAS_SHOWN)
    for warning in [*checked.warnings, *surroundings.warnings(checked.plan, facts)]:
        pulumi.warn(warning)
    _declare(checked, facts, pulumi.Config("tuneup").get_secret("hf_token"))


def _declare(checked: Checked, facts: Surroundings, token: pulumi.Output[str] | None) -> None:
    plan = checked.plan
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
    retained = [name for name, mark in facts.bucket_marks.items() if isinstance(mark, OwnerMark)]
    buckets = Buckets("buckets", plan, adopt=retained, after=apis)
    namespace = Namespace("namespace", plan, token, in_cluster)
    registry = _declare_registry(plan, gke, apis)
    images = {variant: _image(plan, variant, facts, registry) for variant in plan.variants}

    awaited = {}
    for name, run in plan.runs.items():
        progress = checked.progress[name]
        declared = Run(
            run,
            image=images[run.variant],
            registry=registry.identifier,
            finished=isinstance(progress, Progress) and progress.finished,
            live_jobs=facts.jobs,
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
                "output": run.output,
                "emulator": plan.emulator,
                "file_names": {
                    f"{plan.names.uploads}/{each.digest}/{uploaded}": path.name
                    for each in run.uploads
                    for uploaded, path in each.files
                },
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
        labels={GOOGLE_STACK_LABEL: plan.names.stack},
        after=apis,
    )
    identifier = f"{gke.project}/{location.lower()}/{plan.names.repository}"
    return _Registry(identifier, registry.address, [registry])


def _image(plan: Plan, variant: str, facts: Surroundings, registry: _Registry) -> pulumi.Input[str]:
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
