"""What a run asks of a node."""

import math
import re
from dataclasses import dataclass

from tuneup.catalog import GPUS, MACHINES, Machine
from tuneup.config.run import NO_GPU, Compute, Run
from tuneup.config.values import mebibytes, seconds

# The rest of a node's allocatable share is left to DaemonSets and sidecars.
_SHARE_OF_MACHINE = 0.75
_LEAST_DEFAULT_MEMORY_GIB = 30
_SPARE_DISK_GIB = 6
_DISK_GIB_FOR_ANY_NAME = 40


@dataclass(frozen=True)
class Placement:
    gpu: str | None
    gpus: int
    spot: bool
    machine: Machine | None
    """The machine that the requests are sized for."""
    node_labels: dict[str, str]
    millicpu: int
    memory_mib: int
    disk_mib: int
    deadline_seconds: int
    retries: int


def machines_for(compute: Compute) -> list[Machine]:
    """Those with enough of the GPU, smallest first."""
    return [m for m in MACHINES if m.gpu == compute.gpu and m.gpus >= compute.gpus]


def _machine(compute: Compute) -> Machine | None:
    candidates = machines_for(compute)
    if compute.machine:
        return next((m for m in candidates if m.name == compute.machine), None)
    fewest_gpus = [m for m in candidates if m.gpus == candidates[0].gpus]
    memory = mebibytes(compute.memory) if compute.memory else 0
    suitable = (
        m
        for m in fewest_gpus
        if m.memory_gib >= _LEAST_DEFAULT_MEMORY_GIB
        and m.allocatable_mib >= memory
        and m.allocatable_millicpu >= 1000 * (compute.cpu or 0)
    )
    return next(suitable, fewest_gpus[-1] if fewest_gpus else None)


def _disk_gib(run: Run) -> int:
    """Room for the 16-bit weights, judged by a size such as `9b` or `8x7B` in the model's name."""
    size = re.search(r"(?<![a-z0-9.])(?:(\d+)x)?(\d+(?:\.\d+)?)([bm])(?![a-z])", run.model.lower())
    if size is None:
        return _DISK_GIB_FOR_ANY_NAME
    parameters = int(size[1] or 1) * float(size[2]) * {"b": 1e9, "m": 1e6}[size[3]]
    copies = 2 if run.export.merged or run.lora is False else 1
    return _SPARE_DISK_GIB + math.ceil(1.15 * copies * 2 * parameters / 2**30)


def place(run: Run, *, on_gke: bool) -> Placement:
    compute = run.compute
    gpu = None if compute.gpu == NO_GPU else compute.gpu
    gpus = compute.gpus if gpu else 0
    machine = _machine(compute) if on_gke else None
    if machine:
        share = _SHARE_OF_MACHINE * gpus / machine.gpus
        millicpu = int(machine.allocatable_millicpu * share) // 100 * 100
        memory_mib = int(machine.allocatable_mib * share) // 1024 * 1024
    else:
        millicpu, memory_mib = 1000 * max(gpus, 1), 1024 * max(16 * gpus, 6)

    labels = {}
    if on_gke and gpu:
        labels["cloud.google.com/gke-accelerator"] = GPUS[gpu].accelerator
    if on_gke and compute.spot:
        labels["cloud.google.com/gke-spot"] = "true"
    if compute.machine:
        labels["node.kubernetes.io/instance-type"] = compute.machine
    return Placement(
        gpu=gpu,
        gpus=gpus,
        spot=compute.spot,
        machine=machine,
        node_labels=labels,
        millicpu=round(1000 * compute.cpu) if compute.cpu else millicpu,
        memory_mib=mebibytes(compute.memory) if compute.memory else memory_mib,
        disk_mib=mebibytes(compute.disk) if compute.disk else 1024 * _disk_gib(run),
        deadline_seconds=max(seconds(compute.deadline), 1),
        retries=compute.retries,
    )
