"""Would Kubernetes put a role's pod on a kind of node?"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tuneup.backends.pod import pod_template
from tuneup.catalog.labels import (
    ACCELERATOR_LABEL,
    FLEX_START_LABEL,
    GPU,
    MACHINE_LABEL,
    POOL_LABEL,
    QUEUED_LABEL,
    RESERVATION_LABEL,
    SPOT_LABEL,
)
from tuneup.observe.nodes import DISK, NodeGroup, Taint
from tuneup.plan.stack import RunPlan
from tuneup.plan.workload import Role
from tuneup_trainer.spec import Fault

# The key under `compute` that sets each label. Only the first label that differs is reported.
_LABEL_KEYS = {
    ACCELERATOR_LABEL: "gpu",
    SPOT_LABEL: "spot",
    FLEX_START_LABEL: "flex_start",
    **{f"{RESERVATION_LABEL}{x}": "reservation" for x in ["name", "affinity", "project"]},
    MACHINE_LABEL: "machine",
}
_RESOURCE_KEYS = {GPU: "gpus", "cpu": "cpu", "memory": "memory", DISK: "disk"}
_GKE_DOMAINS = ("kubernetes.io", "google.com", "gke.io")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class Demand:
    """What a pod asks of its node, with the run's overlay. Roles that ask the same are equal."""

    run: RunPlan = field(compare=False)
    role: Role = field(compare=False)
    selector: dict[str, str]
    tolerations: list[dict[str, str]]
    requests: dict[str, float]
    unread: list[str]
    """The pod's other rules for choosing a node, which this check does not evaluate."""

    @classmethod
    def of(cls, run: RunPlan, role: Role, *, on_gke: bool) -> "Demand":
        spec = pod_template(run.workload, role, {role.image: ""}, {})["spec"]
        selector = spec.get("nodeSelector", {})
        # A pool does not list the labels that GKE gives its nodes, such as their zone.
        of_gke = [x for x in selector if on_gke and x.partition("/")[0].endswith(_GKE_DOMAINS)]
        unread = [label for label in of_gke if label not in [*_LABEL_KEYS, POOL_LABEL]]
        has_affinity = _REQUIRED in spec.get("affinity", {}).get("nodeAffinity", {})
        return cls(
            run,
            role,
            {label: value for label, value in selector.items() if label not in unread},
            spec.get("tolerations", []),
            _requests(spec["containers"]),
            [*unread, "nodeAffinity"] if has_affinity else unread,
        )

    @property
    def own_labels(self) -> list[str]:
        """The labels in its node selector that GKE does not set."""
        return [label for label in self.selector if label not in _LABEL_KEYS]

    @property
    def names_a_class(self) -> bool:
        return any(label.endswith("/compute-class") for label in self.unread)

    def tolerates(self, taint: Taint) -> bool:
        return any(
            each.get("key", "") in ("", taint.key)
            and each.get("effect", "") in ("", taint.effect)
            and (each.get("operator") == "Exists" or each.get("value", "") == taint.value)
            for each in self.tolerations
        )

    def pods_on(self, group: NodeGroup) -> int:
        """How many of these pods the group holds when it is full grown and runs nothing else."""
        free = group.allocatable
        each = min((free[x] // asked for x, asked in self.requests.items() if x in free), default=1)
        return int(min(each, 1) if self.run.workload.one_per_node else each) * group.most_nodes


def misfit(demand: Demand, group: NodeGroup, what: str) -> tuple[int, Fault] | None:
    """How many conditions a `pool` or `node` meets before it refuses the pod, and why it does."""
    conditions = [
        *_labels(demand, group, what),
        _taints(demand, group, what),
        *_sizes(demand, group, what),
    ]
    return next(((met, fault) for met, fault in enumerate(conditions) if fault), None)


def written(resource: str, amount: float) -> str | float:
    """An amount as a stack file spells it, rounded down."""
    if resource in ("memory", DISK):
        return f"{math.floor(10 * amount / 2**30) / 10:g}Gi"
    return int(amount) if amount == int(amount) else amount


def _requests(containers: list[dict[str, Any]]) -> dict[str, float]:
    from kubernetes.utils import parse_quantity

    total: dict[str, Any] = Counter()
    for container in containers:
        resources = container.get("resources", {})
        for name, amount in (resources.get("limits", {}) | resources.get("requests", {})).items():
            total[name] += parse_quantity(amount)
    return {name: float(total[name]) for name in _RESOURCE_KEYS if total[name]}


def _labels(demand: Demand, group: NodeGroup, what: str) -> Iterator[Fault | None]:
    run = demand.run
    for label in [*(x for x in _LABEL_KEYS if x in demand.selector), *demand.own_labels]:
        wanted, found = demand.selector[label], group.labels.get(label)
        if found == wanted:
            yield None
            continue
        key, value = f"{run.key}.pod.spec.nodeSelector.{label}", wanted
        if demand.role.node_labels.get(label) == wanted and label in _LABEL_KEYS:
            key = f"{run.key}.compute.{_LABEL_KEYS[label]}"
            value = getattr(run.settings.compute, _LABEL_KEYS[label])
        gpu = demand.role.placement.gpu if label != ACCELERATOR_LABEL else None
        problem = f"matches no {f'{gpu} ' if gpu else ''}{what} of the cluster"
        yield Fault(key, value, problem, f"change it, or add a {what} with {label}={wanted}")


def _taints(demand: Demand, group: NodeGroup, what: str) -> Fault | None:
    run = demand.run
    if run.workload.queue:  # Kueue adds its flavor's tolerations, and asks for queued nodes
        return None
    if QUEUED_LABEL in group.labels:
        problem = f"is not set, and the {what} {group.name} adds nodes only for a queue"
        return Fault(f"{run.key}.compute.queue", None, problem, "name a Kueue queue")
    taint = next((each for each in group.taints if not demand.tolerates(each)), None)
    if taint is None:
        return None
    problem = f"does not tolerate the taint {taint.key} of the {what} {group.name}"
    if key := {SPOT_LABEL: "spot", GPU: "gpu"}.get(taint.key):
        value, remedy = getattr(run.settings.compute, key), f"change it, or add a {what} without it"
        return Fault(f"{run.key}.compute.{key}", value, problem, remedy)
    remedy = f"add {{key: {taint.key}, operator: Exists}}"
    return Fault(f"{run.key}.pod.spec.tolerations", None, problem, remedy)


def _sizes(demand: Demand, group: NodeGroup, what: str) -> Iterator[Fault | None]:
    machine, compute = group.labels.get(MACHINE_LABEL), demand.run.settings.compute
    # What the user set comes first, since the other requests are derived from it.
    given = {name for name, key in _RESOURCE_KEYS.items() if getattr(compute, key)}
    for name in sorted(demand.requests, key=lambda name: name not in given):
        asked, free = demand.requests[name], group.allocatable.get(name, math.inf)
        if asked <= free:
            yield None
            continue
        problem = f"is more than the {written(name, free)} that a node has in {group.name}"
        remedy = f"ask for less, or add a {what} with more"
        if what == "pool" and name in {"cpu", "memory"} - given:
            remedy = f"ask for less, set compute.machine to {machine}, or add a larger pool"
        key = f"{demand.run.key}.compute.{_RESOURCE_KEYS[name]}"
        yield Fault(key, written(name, asked), problem, remedy)
