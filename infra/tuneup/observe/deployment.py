"""What the Pulumi program must know about the cloud, the cluster and the registry."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tuneup.image.errors import ImageError
from tuneup.image.publish import resolve
from tuneup.observe import Unknown
from tuneup.observe.cluster import (
    ClusterAccess,
    LiveJob,
    observe_jobs,
    observe_namespace_labels,
    observe_secret_keys,
)
from tuneup.observe.storage import OwnerMark, observe_bucket_marks
from tuneup.plan.stack import Plan
from tuneup_trainer.spec import BadInput

if TYPE_CHECKING:
    from tuneup.observe.gke import GkeCluster


@dataclass(frozen=True)
class Surroundings:
    gke: "GkeCluster | None"
    cluster: ClusterAccess
    jobs: dict[str, LiveJob] | Unknown
    namespace_labels: dict[str, str] | Unknown | None
    """Of a namespace that is said to exist."""
    secret_keys: list[str] | Unknown | None
    """Of the Secret in `hf_secret`."""
    repository_owner: str | None
    """The stack that made a repository that is said to exist."""
    bucket_marks: dict[str, OwnerMark | Unknown | None]
    prebuilt_image: str | None


def observe_surroundings(plan: Plan) -> Surroundings:
    google, config, names = plan.stack.google, plan.stack.config, plan.names
    gke = owner = None
    if plan.stack.on_gke:
        from tuneup.observe.gke import find_cluster, find_repository_owner

        location = config.cluster.location or google.region
        gke = find_cluster(str(google.project), str(location), str(config.cluster.name))
        if not config.registry.create:
            location = config.registry.location or google.region
            owner = find_repository_owner(gke.project, str(location), names.repository)
    cluster = gke.access if gke else ClusterAccess.by_context(str(config.cluster.context))
    namespace, secret = names.namespace, config.hf_secret
    return Surroundings(
        gke=gke,
        cluster=cluster,
        jobs=observe_jobs(cluster, namespace, names.stack) if plan.runs else {},
        namespace_labels=None
        if config.namespace.create
        else observe_namespace_labels(cluster, namespace),
        secret_keys=observe_secret_keys(cluster, namespace, secret.name) if secret else None,
        repository_owner=owner,
        bucket_marks=observe_bucket_marks(plan),
        prebuilt_image=_by_digest(config.image.prebuilt) if config.image.prebuilt else None,
    )


def _by_digest(image: str) -> str:
    try:
        return resolve(image)
    except ImageError as error:
        problem, _, remedy = str(error).partition(". ")
        raise BadInput.of("tuneup:image.prebuilt", image, problem, remedy) from None
