"""Tell whether a workload that exists is the one that the plan would submit."""

from tuneup.backends import BACKENDS
from tuneup.plan.names import short_hash
from tuneup.plan.stack import Plan, RunPlan


def pin_names(plan: Plan, run: RunPlan) -> dict[str, str]:
    """By image. The trainer's pin does not outlive its registry."""
    registry = short_hash(plan.registry_identifier)
    finishing = f"-finishing-{run.finishing}" if run.finishing else ""
    return {
        image: f"{run.id}-attempt-{run.workload.attempt}-"
        + (short_hash(image) if image in run.own_images else f"{image}-{registry}")
        + finishing
        for image in run.workload.images
    }


def fingerprint(plan: Plan, run: RunPlan) -> str:
    """The pins' names stand for the images, so that it is known in a first preview."""
    backend = BACKENDS[run.workload.backend]
    of_manifest = backend.fingerprint(backend.manifest(run.workload, pin_names(plan, run)))
    return short_hash(of_manifest, run.revision, length=16) if run.revision else of_manifest
