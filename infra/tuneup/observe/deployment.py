"""What the cloud, the cluster, the registry and the stack's state hold."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tuneup.catalog.quotas import Quota
from tuneup.clients import NoAccess
from tuneup.clients.kubernetes import ClusterAccess
from tuneup.config.sources import RawStack
from tuneup.image.errors import ImageError
from tuneup.image.publish import resolve
from tuneup.observe import Unknown
from tuneup.observe.contents import ClusterContents, observe_contents
from tuneup.observe.engine import in_empty_preview
from tuneup.observe.pullers import observe_pullers
from tuneup.observe.state import StackState, observe_state
from tuneup.observe.storage import OwnerMark, observe_bucket_marks
from tuneup.observe.workloads import Workloads, observe_workloads
from tuneup.plan.stack import Plan
from tuneup_trainer.spec import BadInput

if TYPE_CHECKING:
    from tuneup.observe.gke import GkeCluster
    from tuneup.observe.google import GoogleProject

Limits = dict[Quota, float | Unknown]
Marks = dict[str, OwnerMark | Unknown | None]


@dataclass(frozen=True)
class Surroundings:
    deploying: bool
    """Whether Pulumi acts on these facts. `tuneup plan` only shows them."""
    project: "GoogleProject | None"
    gke: "GkeCluster | None"
    """None outside GKE, and while the stack has yet to create its cluster."""
    contents: ClusterContents | Unknown | None
    workloads: Workloads
    bucket_marks: Marks
    digests: dict[str, str]
    """Each image that the stack names and may start, by its digest."""
    quotas: Limits | Unknown
    """The limit of each quota that an unfinished run may draw on."""
    state: StackState | Unknown = field(default_factory=StackState)
    pullers: set[str] | Unknown | None = None
    """Who may pull the prebuilt image. None unless it lies in another project's registry."""


@dataclass(frozen=True)
class _OnGoogle:
    project: "GoogleProject | None" = None
    gke: "GkeCluster | None" = None
    quotas: Limits | Unknown = field(default_factory=dict)
    pullers: set[str] | Unknown | None = None


def observe_for_deploying(stack: str, plan: Plan, finished: Collection[str]) -> Surroundings:
    """Look from inside the Pulumi program, which cannot go on without project and cluster."""
    with ThreadPoolExecutor() as pool:
        state = pool.submit(observe_state, stack, plan.stack.folder)
        marks = observe_bucket_marks(plan)
        google = _on_google(plan, finished, marks)
    access, digests = _access(plan, google), _digests(plan, finished, state.result())
    return _surroundings(plan, google, access, state.result(), marks, digests, deploying=True)


def observe_for_planning(
    stack: str, raw: RawStack, plan: Plan, finished: Collection[str]
) -> Surroundings:
    """Look from outside Pulumi. What this machine may not see is unknown, and no fault."""
    google: _OnGoogle | Unknown = _OnGoogle()
    marks = observe_bucket_marks(plan)
    if plan.stack.on_google:
        try:
            google = in_empty_preview(lambda: _on_google(plan, finished, marks), raw.values)
        except NoAccess as error:
            google = Unknown(str(error.faults[0]))
    access: ClusterAccess | Unknown | None = None
    if isinstance(google, Unknown):
        access, google = google if plan.stack.on_gke else None, _OnGoogle(quotas=google)
    try:
        access = access or _access(plan, google)
    except NoAccess as error:
        access = Unknown(str(error.faults[0]))
    state = observe_state(stack, plan.stack.folder)
    return _surroundings(plan, google, access, state, marks, {}, deploying=False)


def _on_google(plan: Plan, finished: Collection[str], marks: Marks) -> _OnGoogle:
    if not plan.stack.on_google:
        return _OnGoogle()
    from tuneup.observe.gke import find_cluster
    from tuneup.observe.google import observe_project
    from tuneup.observe.quota import observe_quotas

    stack, cluster = plan.stack, plan.stack.config.cluster
    # A mark that names no owner leaves it to the repository to show whether its stack lives.
    in_doubt = any(isinstance(mark, OwnerMark) and not mark.owner for mark in marks.values())
    return _OnGoogle(
        observe_project(plan, own_repository=in_doubt and plan.creates_repository),
        find_cluster(stack, cluster) if cluster and stack.on_gke else None,
        observe_quotas(plan, finished) if stack.on_gke or plan.on_vertex else {},
        observe_pullers(plan.stack),
    )


def _access(plan: Plan, google: _OnGoogle) -> ClusterAccess | None:
    cluster = plan.stack.config.cluster
    if cluster and not plan.stack.on_gke:
        return ClusterAccess.by_context(str(cluster.context))
    return google.gke.access if google.gke else None


def _surroundings(
    plan: Plan,
    google: _OnGoogle,
    access: ClusterAccess | Unknown | None,
    state: StackState | Unknown,
    marks: Marks,
    digests: dict[str, str],
    *,
    deploying: bool,
) -> Surroundings:
    contents: ClusterContents | Unknown | None = None
    if plan.stack.config.cluster:
        contents = access if isinstance(access, Unknown) else observe_contents(plan, access)
    return Surroundings(
        deploying=deploying,
        project=google.project,
        gke=google.gke,
        contents=contents,
        workloads=observe_workloads(plan, access, state),
        bucket_marks=marks,
        digests=digests,
        quotas=google.quotas,
        state=state,
        pullers=google.pullers,
    )


def _digests(plan: Plan, finished: Collection[str], state: StackState | Unknown) -> dict[str, str]:
    prebuilt = plan.stack.config.image.prebuilt
    keys = {prebuilt: "tuneup:image.prebuilt"} if prebuilt else {}
    known = StackState() if isinstance(state, Unknown) else state
    pinned = {each.id for each in known.workloads}
    for run in plan.runs.values():
        has_ended = known.finished_at(run.output, run.workload.attempt) == run.workload.attempt
        # The image of these may since have been cleaned up, and they start nothing.
        if not (run.name in finished or has_ended or (run.settings.paused and run.id in pinned)):
            keys |= dict.fromkeys(run.own_images, f"{run.key}.image")
    return {image: _by_digest(image, key) for image, key in keys.items()}


def _by_digest(image: str, key: str) -> str:
    try:
        return resolve(image)
    except ImageError as error:
        raise BadInput.of(key, image, error.problem, error.remedy) from None
