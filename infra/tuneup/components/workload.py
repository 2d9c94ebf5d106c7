"""Hand a workload to its backend."""

from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import ResourceOptions

from tuneup.backends import BACKENDS
from tuneup.backends.base import Live
from tuneup.backends.fingerprint import fingerprint as fingerprint_of
from tuneup.backends.kubernetes import FINGERPRINT, KubernetesBackend
from tuneup.backends.vertex.api import VertexAccess
from tuneup.backends.vertex.jobs import REQUEST_LABEL
from tuneup.components.kubernetes import KubernetesObject
from tuneup.plan.stack import Plan, RunPlan
from tuneup.providers.image import ImagePin
from tuneup.providers.submitted import Handle
from tuneup.providers.vertex import VertexJob


def submit(
    plan: Plan,
    run: RunPlan,
    pins: Mapping[str, ImagePin],
    site: dict[str, Any],
    *,
    live: list[Live],
    finished: bool,
    opts: ResourceOptions,
) -> Handle:
    """The resource is named after the run, not its id, and is deleted before it is replaced: the
    old workload saves its checkpoint and gives up its GPUs before the next one asks for them."""
    workload, backend = run.workload, BACKENDS[run.workload.backend]
    fingerprint = fingerprint_of(plan, run)
    left_alone = finished or run.is_left_alone
    marks = {image: f"\0{image}" for image in pins}  # no user's text can hold a zero byte
    marked = backend.manifest(workload, marks)
    manifest = _filled(marked, {marks[image]: pin.image for image, pin in pins.items()})

    if not isinstance(backend, KubernetesBackend):
        manifest["labels"][REQUEST_LABEL] = fingerprint
        as_it_is = ResourceOptions(ignore_changes=["request"] if left_alone else [])
        job = VertexJob(run.name, VertexAccess(**site), manifest, opts.merge(as_it_is))
        return Handle(workload.backend, site, marked["displayName"], job.job_name)

    manifest["metadata"]["annotations"] = {"pulumi.com/skipAwait": "true", FINGERPRINT: fingerprint}
    staying = [each.uid for each in live if finished or each.fingerprint == fingerprint]
    ignored = []
    if left_alone:
        ignored = ["spec", "metadata.annotations", "metadata.labels"]
    elif staying:
        # The API server, webhooks and Kueue respell and extend a pod template. After a refresh,
        # that would look like a change, and restart the run.
        ignored = [backend.fixed_path]
    replacing = ResourceOptions(
        delete_before_replace=True, replace_on_changes=[backend.fixed_path], ignore_changes=ignored
    )
    created = KubernetesObject(run.name, manifest, opts.merge(replacing))
    # A preview that may not ask the server gives no uid, even for an object that stays.
    uid = created.metadata.apply(lambda metadata: metadata.get("uid") or "".join(staying))
    return Handle(workload.backend, site, backend.name_of(workload), uid)


def _filled(value: Any, images: Mapping[str, pulumi.Output[str]]) -> Any:
    """The manifest with its images filled in, so that all else shows in a first preview."""
    if isinstance(value, dict):
        return {key: _filled(inner, images) for key, inner in value.items()}
    if isinstance(value, list):
        return [_filled(inner, images) for inner in value]
    return images.get(value, value) if isinstance(value, str) else value
