"""What this process may use of the machine, and how. What the user has set is left alone."""

import ctypes
import math
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import get_args

from tuneup_trainer.spec import BadInput, Variant

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # Options of `mallopt`, from malloc.h.


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def is_unattended() -> bool:
    """Whether this is a pod or a Vertex AI job."""
    return in_pod() or bool({"CLOUD_ML_PROJECT_ID", "CLUSTER_SPEC"} & os.environ.keys())


def usual_patience() -> int:
    """Seconds to wait out failing storage. A new job's grants can take seven minutes to work."""
    return 480 if is_unattended() else 60


def image_variant() -> Variant | None:
    known: dict[str, Variant] = {variant: variant for variant in get_args(Variant)}
    return known.get(os.environ.get("TUNEUP_IMAGE_VARIANT", ""))


def is_worker() -> bool:
    """Whether torchrun started this process."""
    return "LOCAL_RANK" in os.environ


def is_leader() -> bool:
    return not is_worker() or os.environ["RANK"] == "0"


def number_from_environment(name: str, default: int, least: int = 1) -> int:
    value = os.environ.get(name, "").strip()
    if value and not (value.isdecimal() and int(value) >= least):
        raise BadInput.of(name, value, "is not allowed", f"use a whole number from {least} up")
    return int(value or default)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's cores, or a container's limit. A pod sees all cores, but is throttled."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def usable_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Bytes of memory: the machine's, or a container's limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((cgroup / file).read_text()))
    return min(limits)


def threads_per_process(processes: int | None = None) -> int:
    processes = processes or number_from_environment("LOCAL_WORLD_SIZE", 1)
    return number_from_environment("OMP_NUM_THREADS", max(usable_cores() // processes, 1))


def keep_freed_host_memory() -> None:
    """Stop glibc from giving large tensors back to the kernel, as each step needs them again."""
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def let_gpu_blocks_grow() -> None:
    """Use expandable GPU segments. Packed rows differ in length, and would fragment fixed ones."""
    if not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys():
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
