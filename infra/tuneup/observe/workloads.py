"""The stack's workloads: where the plan puts them, and wherever an earlier `up` did."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tuneup.backends import BACKENDS
from tuneup.backends.base import Live, Phase, Site, is_same_place
from tuneup.backends.vertex.backend import vertex_site
from tuneup.clients import NoAnswer
from tuneup.clients.kubernetes import ClusterAccess
from tuneup.config.compute import BackendName
from tuneup.observe import Unknown
from tuneup.observe.parallel import for_each
from tuneup.observe.state import Owned, StackState
from tuneup.observe.storage import may_have_begun
from tuneup.plan.stack import Plan, RunPlan
from tuneup.plan.workload import in_cluster

LiveWorkloads = list[Live] | Unknown | None
"""What one backend lists. None if its controller is missing."""


@dataclass(frozen=True)
class Seen:
    """A workload of this stack, found in a listing or in the state."""

    run: str
    id: str
    phase: Phase | Unknown
    live: Live | None
    """None if no listing has it."""
    stays: bool = True
    """Whether the stack still names the place where it is."""
    owned: Owned | None = None
    begun: bool = False
    """Whether one that waits in a queue may have trained before."""
    stop_command: str | None = None
    """How to stop it by hand, if the state knows nothing of it, so that `up` cannot."""


@dataclass(frozen=True)
class Workloads:
    listed: Mapping[BackendName, LiveWorkloads]
    """Each backend's workloads in the cluster, namespace and region that the stack names now."""
    seen: list[Seen] = field(default_factory=list)
    unread_state: Unknown | None = None
    """Why the state could not be read. `seen` then lacks the workloads that are elsewhere."""

    def of(self, run: RunPlan) -> list[Live] | Unknown:
        """A run's workloads. It has more than one only if an `up` was cut short."""
        found = self.listed[run.workload.backend] or []
        return found if isinstance(found, Unknown) else [x for x in found if x.id == run.id]

    def owned_by(self, run: RunPlan) -> list[Owned]:
        return [each.owned for each in self.seen if each.owned and each.run == run.name]


def observe_workloads(
    plan: Plan, access: ClusterAccess | Unknown | None, state: StackState | Unknown
) -> Workloads:
    """`access` is None with no cluster, or before it is created."""
    sites: dict[BackendName, Site] = {}
    listed: dict[BackendName, LiveWorkloads] = {}
    for name, backend in BACKENDS.items():
        if not in_cluster(name):
            if plan.on_vertex or (plan.stack.on_google and isinstance(state, Unknown)):
                sites[name] = vertex_site(plan)
        elif isinstance(access, ClusterAccess):
            sites[name] = vars(access) | {"namespace": plan.names.namespace}
        else:
            listed[name] = access or (None if backend.controller else [])
    listed |= for_each(sites, lambda name: _list(plan, name, sites[name]))

    owned = [] if isinstance(state, Unknown) else state.workloads
    by_uid = {each.submitted.uid: each for each in owned}
    seen = []
    for name, found in listed.items():
        for live in found if isinstance(found, list) else []:
            own = by_uid.pop(live.uid, None)
            if live.fingerprint:  # One without was applied by hand, and Pulumi leaves it alone.
                stays = own is None or is_same_place(own.submitted.site, sites[name])
                in_reach = own or isinstance(state, Unknown) or (live.id, name) in state.guarded
                by_hand = None if in_reach else BACKENDS[name].stop_command(sites[name], live.name)
                seen.append(Seen(live.run, live.id, live.phase, live, stays, own, False, by_hand))
    seen += _unlisted(list(by_uid.values()), sites, listed)

    # A queued workload may have trained already, since a queue can take a run back.
    outputs = {
        each.id: each.owned.output if each.owned else f"{plan.names.results}/{each.id}"
        for each in seen
        if each.phase is Phase.QUEUED
    }
    begun = may_have_begun(outputs, plan.emulator)
    seen = [replace(each, begun=each.id in begun) for each in seen]
    return Workloads(listed, seen, state if isinstance(state, Unknown) else None)


def _list(plan: Plan, backend: BackendName, site: Site) -> LiveWorkloads:
    try:
        return BACKENDS[backend].live(site, plan.names.stack)
    except NoAnswer as error:
        return Unknown(str(error))


def _unlisted(
    owned: list[Owned], sites: dict[BackendName, Site], listed: dict[BackendName, LiveWorkloads]
) -> list[Seen]:
    """Workloads that only the state has: elsewhere, under an earlier stack name, or gone."""
    # A site that does not answer is waited for once, and not for each of its workloads.
    silent = {
        _key(name, site): found
        for name, site in sites.items()
        if isinstance(found := listed[name], Unknown)
    }

    def look(index: int) -> Seen:
        own = owned[index]
        key = _key(own.backend, own.submitted.site)
        phase: Phase | Unknown
        try:
            phase = silent.get(key) or BACKENDS[own.backend].status(own.submitted).phase
        except NoAnswer as error:
            phase = silent[key] = Unknown(str(error))
        here = own.backend in sites and is_same_place(own.submitted.site, sites[own.backend])
        unseen = isinstance(listed.get(own.backend), Unknown)
        # If the listing worked and lacks one that exists, that one is in another cluster.
        stays = (here or own.backend not in sites) if unseen else here and phase is Phase.GONE
        return Seen(own.run, own.id, phase, None, stays, own)

    return list(for_each(range(len(owned)), look).values())


def _key(backend: BackendName, site: Site) -> str:
    return json.dumps([backend, sorted((key, value) for key, value in site.items() if value)])
