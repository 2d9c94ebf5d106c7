"""The processes of one run. With one process, all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from tuneup_trainer.spec import BadInput

T = TypeVar("T")

# The leader works alone while it prepares data or uploads a model.
_WAIT_FOR_LEADER = timedelta(hours=12)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    _control: Any = None

    @classmethod
    def join(cls, wanted_device: str) -> "Ranks":
        """Meet the other processes that torchrun started, if it did."""
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        device = _device(wanted_device, local_rank)
        if "LOCAL_RANK" not in os.environ or int(os.environ["WORLD_SIZE"]) == 1:
            return cls(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        control = dist.new_group(backend="gloo", timeout=_WAIT_FOR_LEADER)
        return cls(device, dist.get_rank(), dist.get_world_size(), local_rank, control)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box, src=0, group=self._control)
        return box[0]

    def collect(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self._control)
        return values

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def wait(self) -> None:
        if self.count > 1:
            dist.barrier(group=self._control)

    @contextmanager
    def one_per_node_first(self) -> Iterator[None]:
        """Let one process fill the node's scratch folder before the others look in it."""
        if self.local_rank != 0:
            self.wait()
        yield
        if self.local_rank == 0:
            self.wait()


def _device(wanted: str, index: int) -> torch.device:
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    if wanted != "cuda" and not gpus:
        return torch.device("cpu")
    if index >= gpus or not torch.cuda.is_available():
        problem = f"needs a GPU for each process, but PyTorch {torch.__version__} finds {gpus}"
        remedy = (
            "check that this is the CUDA image, that the node has its driver, and that "
            "LD_LIBRARY_PATH holds the driver's folder (/usr/local/nvidia/lib64 on GKE)"
        )
        raise BadInput.of("device", wanted, problem, remedy)
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
