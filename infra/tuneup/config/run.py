"""A run in a stack file: the trainer's recipe and options, and where it runs."""

import difflib
from typing import Any, Literal

from pydantic import Field, field_validator

from tuneup.catalog import GPUS
from tuneup.config.values import AccountId, Duration, KubernetesName, MachineType, Size
from tuneup_trainer.spec import RunOptions, Settings

NO_GPU = "none"


class Compute(Settings):
    backend: Literal["job", "jobset", "tfjob", "vertex"] = "job"
    """What runs the trainer."""
    gpu: str = "l4"
    """The kind of GPU, or `none` to train on CPU."""
    gpus: int = Field(1, ge=1)
    """GPUs on each node."""
    nodes: int = Field(1, ge=1)
    """How many machines."""
    spot: bool = False
    """Use Spot machines, which cost less and can be taken away."""
    machine: MachineType | None = None
    """The machine type. By default, any with this GPU that has room."""
    cpu: float | None = Field(None, ge=0.01)
    """Cores to request. By default most of the machine's."""
    memory: Size | None = None
    """Memory to request. By default most of the machine's."""
    disk: Size | None = None
    """Scratch space to request. By default enough for the size in the model's name."""
    deadline: Duration = "24h"
    """Stop the run after this long, waiting and restarts included."""
    retries: int = Field(2, ge=0, le=100)
    """Restarts after a crash. Preemption uses none, and bad input gets none."""

    @field_validator("gpu")
    @classmethod
    def _is_a_known_gpu(cls, gpu: str) -> str:
        known = [*GPUS, NO_GPU]
        if gpu.lower() in known:
            return gpu.lower()
        labelled = [name for name, kind in GPUS.items() if kind.accelerator == gpu]
        sizes = [name for name in GPUS if name.startswith(f"{gpu.lower()}-")]
        close = labelled or sizes or difflib.get_close_matches(gpu.lower(), known, n=2, cutoff=0.7)
        remedy = f"did you mean {' or '.join(close)}?" if close else f"use {', '.join(known)}"
        raise ValueError(f"is not a known GPU; {remedy}")


class Accounts(Settings):
    kubernetes: KubernetesName | None = None
    """The name of the run's Kubernetes service account."""
    google: AccountId | None = None
    """The id of the run's Google service account, under impersonation."""


class Run(RunOptions):
    compute: Compute = Compute()
    """Where it runs. Changing this continues the same run."""
    accounts: Accounts = Accounts()
    """Names for the run's service accounts."""
    pod: dict[str, Any] = Field(default_factory=dict)
    """A Kubernetes pod template to merge over tuneup's own."""
    attempt: int = Field(1, ge=0)
    """Raise it to resume a failed run, on the current image."""
    wait: bool = False
    """Make `pulumi up` wait for the run, and fail if it fails."""

    @field_validator("version", "model_revision", mode="before")
    @classmethod
    def _is_not_a_fraction(cls, value: object) -> object:
        if isinstance(value, float):
            raise ValueError("is read as a number, so 1.10 would be 1.1; put it in quotes")
        return value
