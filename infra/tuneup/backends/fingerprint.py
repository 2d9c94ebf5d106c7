"""Tell whether a workload that exists is the one that the plan would submit."""

import json

from tuneup.backends import BACKENDS
from tuneup.plan.names import short_hash
from tuneup.plan.stack import Plan, RunPlan


def pin_names(plan: Plan, run: RunPlan) -> dict[str, str]:
    """The name of each image's pin. A new registry renames the trainer's, and so pins anew."""
    registry = short_hash(plan.registry_identifier)
    finishing = f"-finishing-{run.finishing}" if run.finishing else ""
    return {
        image: f"{run.id}-attempt-{run.workload.attempt}-"
        + (short_hash(image) if image in run.own_images else f"{image}-{registry}")
        + finishing
        for image in run.workload.images
    }


def fingerprint(plan: Plan, run: RunPlan) -> str:
    """A hash of what restarts a run. Pins' names stand for images, which a preview may lack."""
    backend = BACKENDS[run.workload.backend]
    fixed = backend.fixed_part(backend.manifest(run.workload, pin_names(plan, run)))
    of_manifest = short_hash(json.dumps(fixed, sort_keys=True), length=16)
    return short_hash(of_manifest, run.revision, length=16) if run.revision else of_manifest
