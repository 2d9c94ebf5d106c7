"""One run: its identity, its grants, its image pin and its Job."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import ResourceOptions

from tuneup.backends import job
from tuneup.observe import Unknown
from tuneup.observe.cluster import ClusterAccess, LiveJob
from tuneup.plan.names import short_hash
from tuneup.plan.stack import RunPlan
from tuneup.plan.workload import ID_LABEL, POD_FINGERPRINT
from tuneup.providers.image import ImagePin
from tuneup.providers.stop import GracefulStop
from tuneup.providers.storage import OutputFolder

if TYPE_CHECKING:
    from tuneup.observe.gke import GkeCluster

_DO_NOT_WAIT = {"pulumi.com/skipAwait": "true"}
_IMAGE = "\0image"


class Run(pulumi.ComponentResource):
    def __init__(
        self,
        run: RunPlan,
        *,
        image: pulumi.Input[str],
        registry: str,
        finished: bool,
        live_jobs: Mapping[str, LiveJob] | Unknown,
        cluster: ClusterAccess,
        gke: "GkeCluster | None",
        after: Sequence[pulumi.Resource],
        job_after: Sequence[pulumi.Resource],
        opts: ResourceOptions,
    ) -> None:
        """`registry` identifies where `image` lies; a pin does not outlive its registry."""
        super().__init__("tuneup:index:Run", run.name, None, opts)
        workload, child = run.workload, ResourceOptions(parent=self)
        OutputFolder(run.id, run.output, child)
        identity = _identity(run, gke, ResourceOptions(parent=self, depends_on=after))
        pin_name = f"{run.id}-attempt-{workload.attempt}-{run.variant}-{short_hash(registry)}"
        pin = ImagePin(pin_name, image, child)

        self.job: kubernetes.batch.v1.Job | None = None
        live = None if isinstance(live_jobs, Unknown) else live_jobs.get(workload.name)
        # A new Job for a finished run would start a GPU only to exit.
        if not finished or live is not None or isinstance(live_jobs, Unknown):
            manifest = job.manifest(workload, _IMAGE)
            template = json.dumps(manifest["spec"]["template"], sort_keys=True)
            fingerprint = short_hash(template, pin_name, length=16)
            same_pod = live is not None and live.pod_fingerprint == fingerprint
            annotations = _DO_NOT_WAIT | {POD_FINGERPRINT: fingerprint}
            # Named after the run, not its id, and deleted first: the old pod saves its checkpoint
            # and gives up its GPU before the next one asks for it.
            self.job = kubernetes.batch.v1.Job(
                run.name,
                metadata=manifest["metadata"] | {"annotations": annotations},
                spec=_with_image(manifest["spec"], pin.image),
                opts=ResourceOptions(
                    parent=self,
                    depends_on=[*identity, *job_after],
                    delete_before_replace=True,
                    ignore_changes=_left_alone(finished=finished, same_pod=same_pod),
                ),
            )
            GracefulStop(
                run.name,
                cluster,
                namespace=workload.namespace,
                job_name=workload.name,
                uid=self.job.metadata.uid,
                opts=child,
            )
        self.register_outputs({})


def _left_alone(*, finished: bool, same_pod: bool) -> list[str]:
    if finished:
        return ["spec", "metadata.annotations"]
    # The API server and its webhooks respell and extend a pod template. After a refresh, that
    # would look like a change, and restart the run.
    return ["spec.template"] if same_pod else []


def _identity(
    run: RunPlan, gke: "GkeCluster | None", opts: ResourceOptions
) -> list[pulumi.Resource]:
    workload = run.workload
    resources: list[pulumi.Resource] = []
    annotations = None
    if gke:
        from tuneup.components import google

        member, when_known = google.direct_member(gke, workload.namespace, workload.account), opts
        if run.google_account:
            user = f"{workload.namespace}/{workload.account}"
            email, binding = google.impersonated_account(
                run.name, run.google_account, gke, user, opts
            )
            annotations = {"iam.gke.io/gcp-service-account": email}
            member = f"serviceAccount:{email}"
            when_known = opts.merge(ResourceOptions(depends_on=[binding]))
            resources.append(binding)
        resources += google.grant_access(run.name, member, run.grants, when_known)
    account = kubernetes.core.v1.ServiceAccount(
        run.name,
        metadata=kubernetes.meta.v1.ObjectMetaArgs(
            name=workload.account,
            namespace=workload.namespace,
            labels={key: value for key, value in workload.labels.items() if key != ID_LABEL},
            annotations=annotations,
        ),
        opts=opts,
    )
    return [*resources, account]


def _with_image(value: Any, image: pulumi.Output[str]) -> Any:
    """Only the image is unknown in a first preview, so the rest of the Job shows in the diff."""
    if isinstance(value, dict):
        return {key: _with_image(inner, image) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_image(inner, image) for inner in value]
    return image if value == _IMAGE else value
