"""Can a run go where it is sent, and can a started run move there?"""

from collections.abc import Iterator

from tuneup.catalog import GPUS, MACHINES
from tuneup.config.stack import Stack
from tuneup.observe import Unknown
from tuneup.observe.storage import Progress
from tuneup.plan.placement import machines_for
from tuneup.plan.stack import RunPlan
from tuneup_trainer.spec import Fault

_OLDEST_FOR_CUDA_13 = 7.5


def faults(run: RunPlan, stack: Stack) -> Iterator[Fault]:
    compute, key = run.settings.compute, f"tuneup:runs.{run.name}"
    if compute.backend != "job":
        yield Fault(f"{key}.compute.backend", compute.backend, "is not in this release", "use job")
    if compute.nodes > 1:
        remedy = "use one node, with more compute.gpus"
        yield Fault(f"{key}.compute.nodes", compute.nodes, "is more than a Job can have", remedy)
    if compute.spot and not stack.on_gke:
        remedy = "select your cluster's Spot nodes with a pod overlay"
        yield Fault(f"{key}.compute.spot", True, "is known only on GKE", remedy)
    if compute.gpu not in GPUS:
        if compute.gpus > 1:
            yield Fault(
                f"{key}.compute.gpus", compute.gpus, "is set with no GPU", "set compute.gpu"
            )
        return

    gpu = GPUS[compute.gpu]
    if run.settings.train.precision == "bf16" and not gpu.has_bf16:
        remedy = "use auto, or a GPU that has it, such as l4 or a100-40"
        yield Fault(
            f"{key}.train.precision", "bf16", f"is not available on a {compute.gpu}", remedy
        )
    if gpu.capability < _OLDEST_FOR_CUDA_13 and not stack.config.image.prebuilt:
        remedy = "use t4 or l4, or name an image with a CUDA 12.6 PyTorch in tuneup:image.prebuilt"
        yield Fault(f"{key}.compute.gpu", compute.gpu, "is too old for the image's CUDA 13", remedy)
    if stack.on_gke:
        yield from _machine_faults(run, f"{key}.compute")


def _machine_faults(run: RunPlan, key: str) -> Iterator[Fault]:
    compute, placement = run.settings.compute, run.workload.placement
    machine, candidates = placement.machine, machines_for(compute)
    if not candidates:
        most = max(m.gpus for m in MACHINES if m.gpu == compute.gpu)
        yield Fault(
            f"{key}.gpus", compute.gpus, "is more than any machine has", f"use {most} or fewer"
        )
    elif machine is None:
        problem = f"is not known to have {compute.gpus} x {compute.gpu}"
        remedy = f"use {', '.join(m.name for m in candidates)}"
        yield Fault(f"{key}.machine", compute.machine, problem, remedy)
    else:
        if not (machine.on_demand or compute.spot):
            problem = f"{machine.name} machines are not sold on demand"
            yield Fault(f"{key}.spot", False, problem, "set it to true, or use another GPU")
        problem = f"is more than GKE leaves free on a {machine.name}"
        if placement.millicpu > machine.allocatable_millicpu:
            remedy = f"ask for under {machine.allocatable_millicpu / 1000:g}, or a larger machine"
            yield Fault(f"{key}.cpu", compute.cpu, problem, remedy)
        if placement.memory_mib > machine.allocatable_mib:
            remedy = f"ask for under {machine.allocatable_mib // 1024}Gi, or a larger machine"
            yield Fault(f"{key}.memory", compute.memory, problem, remedy)


def moves(run: RunPlan, progress: Progress | Unknown) -> Iterator[Fault]:
    """A run continues only with the device and precision that its checkpoints were made with."""
    if isinstance(progress, Unknown) or progress.record is None:
        return
    began, gpu = progress.record.settings, run.workload.placement.gpu
    device = run.variant if gpu else "cpu"
    key, value = f"tuneup:runs.{run.name}.compute.gpu", run.settings.compute.gpu
    anew = "or change the run's version to start anew"
    if began.device != device:
        problem = f"needs the {device} image, and {run.id} began on the {began.device} image"
        yield Fault(key, value, problem, f"move it back to continue, {anew}")
    elif gpu and device == "cuda" and began.precision == "bf16" and not GPUS[gpu].has_bf16:
        problem = f"has no bf16, which {run.id} began with"
        yield Fault(key, value, problem, f"use a GPU that has it, such as l4, {anew}")


def warnings(run: RunPlan) -> Iterator[str]:
    if run.workload.placement.gpu and run.variant == "cpu":
        yield f"{run.name} holds a GPU but trains on CPU, because tuneup:image.variant is cpu."
