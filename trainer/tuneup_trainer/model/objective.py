"""The loss of a micro-batch, summed so that a step can divide it once."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tuneup_trainer.data.examples import Example
from tuneup_trainer.fast.packing import Packing
from tuneup_trainer.fast.path import FastPath
from tuneup_trainer.fast.swapping import swapped
from tuneup_trainer.model.batch import Batch, Placed, packed, padded
from tuneup_trainer.spec.precision import Kernels


class Objective(torch.nn.Module, ABC):
    """A model with a task's loss. Each task fills in `targets` and `forward`."""

    def __init__(
        self,
        model: Any,
        pad: int,
        labels: Sequence[str],
        dtype: torch.dtype,
        logit_rows: int | None = None,
    ) -> None:
        """`logit_rows` limits how many tokens' logits exist at once. See `sizing.memory`."""
        super().__init__()
        self.model, self.dtype = model, dtype
        self.pad, self.labels, self.logit_rows = pad, labels, logit_rows
        # Decoders cache keys and values unless told not to. Some encoders refuse the option.
        caches = "use_cache" in inspect.signature(model.forward).parameters
        self.no_cache = {"use_cache": False} if caches else {}
        self.fast: FastPath | None = None

    def use(self, kernels: Kernels) -> None:
        compiled = kernels == "compiled"
        self.fast = None if kernels == "plain" else FastPath(self.model, self.dtype, compiled)

    def collate(self, examples: Sequence[Example], device: torch.device) -> Batch:
        if self.fast:
            return packed(examples, self.targets, device, self.fast.position_ids)
        return padded(examples, self.targets, device, self.pad)

    def passes(self) -> AbstractContextManager[None]:
        """Swap the fast path in for a forward and backward pass, and out again after it."""
        return swapped(self.fast.swaps if self.fast else [])

    def autocast(self, device: torch.device) -> AbstractContextManager[Any]:
        # Autocast's cache would hold a rounded copy of every trained weight, even when sharded.
        rounds = self.dtype != torch.float32
        return torch.autocast(device.type, self.dtype, enabled=rounds, cache_enabled=False)

    @abstractmethod
    def targets(self, placed: Placed, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """What the model should predict, and which of the flattened `tokens` predict each."""

    @abstractmethod
    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The summed loss, and an output for each example if the task's scorer needs one."""

    def as_the_model(self, work: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Call the model with `work` as its forward, so that FSDP gathers the weights for it."""
        with swapped([(self.model, work)]):
            result: Tensor = self.model(batch)
        return result

    def hidden_states(self, batch: Batch) -> Tensor:
        """A decoder's last hidden states, at the positions that predict a target."""
        if self.fast and isinstance(batch.rows, Packing):
            hidden = self.fast.hidden_states(batch.tokens, batch.rows)
        else:
            inputs = {"input_ids": batch.tokens, "attention_mask": batch.rows}
            hidden = self.model.base_model(**inputs, use_cache=False).last_hidden_state
        return hidden.flatten(0, 1).index_select(0, batch.positions)


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="sum")
