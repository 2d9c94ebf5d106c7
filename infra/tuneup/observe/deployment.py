"""What the Pulumi program must know about the cloud, the cluster and the registry."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tuneup.image.errors import ImageError
from tuneup.image.publish import resolve
from tuneup.observe import Unknown
from tuneup.observe.cluster import ClusterAccess, observe_jobs
from tuneup.observe.storage import observe_retained_buckets
from tuneup.plan.stack import Plan
from tuneup_trainer.spec import BadInput

if TYPE_CHECKING:
    from tuneup.observe.gke import GkeCluster


@dataclass(frozen=True)
class Surroundings:
    gke: "GkeCluster | None"
    cluster: ClusterAccess
    jobs: dict[str, str] | Unknown
    retained_buckets: dict[str, bool | Unknown]
    prebuilt_image: str | None

    @property
    def warnings(self) -> list[str]:
        facts = {"which Jobs exist": self.jobs} | {
            f"whether {name} is to be adopted": fact for name, fact in self.retained_buckets.items()
        }
        unknown = {what: fact for what, fact in facts.items() if isinstance(fact, Unknown)}
        return [f"Not checked: {what}. {fact.reason}" for what, fact in unknown.items()]


def observe_surroundings(plan: Plan) -> Surroundings:
    google, config, names = plan.stack.google, plan.stack.config, plan.names
    gke = None
    if plan.stack.on_gke:
        from tuneup.observe.gke import find_cluster

        location = config.cluster.location or google.region
        gke = find_cluster(str(google.project), str(location), str(config.cluster.name))
    cluster = gke.access if gke else ClusterAccess.by_context(str(config.cluster.context))
    return Surroundings(
        gke=gke,
        cluster=cluster,
        jobs=observe_jobs(cluster, names.namespace, names.stack) if plan.runs else {},
        retained_buckets=observe_retained_buckets(plan) if gke else {},
        prebuilt_image=_by_digest(config.image.prebuilt) if config.image.prebuilt else None,
    )


def _by_digest(image: str) -> str:
    try:
        return resolve(image)
    except ImageError as error:
        problem, _, remedy = str(error).partition(". ")
        raise BadInput.of("tuneup:image.prebuilt", image, problem, remedy) from None
