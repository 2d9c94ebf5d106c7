"""The loss of a micro-batch, summed so that a step can divide it once."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tuneup_trainer.data.examples import Example
from tuneup_trainer.fast.head import frozen_head_loss
from tuneup_trainer.fast.packing import Packing
from tuneup_trainer.fast.path import FastPath
from tuneup_trainer.fast.swapping import swapped
from tuneup_trainer.model.batch import Batch, Collator
from tuneup_trainer.sizing.architecture import CAPPING_LOGITS
from tuneup_trainer.spec.precision import Kernels


class Objective(torch.nn.Module):
    def __init__(
        self,
        model: Any,
        pad: int,
        labels: Sequence[str],
        dtype: torch.dtype,
        logit_rows: int | None = None,
    ) -> None:
        """`logit_rows` is only for a model whose logits are its head's output, capped or not."""
        super().__init__()
        self.model, self.dtype = model, dtype
        self._collator, self._logit_rows = Collator(pad, labels), logit_rows
        # A decoder that classifies would keep keys and values. Not every encoder takes the option.
        caches = "use_cache" in inspect.signature(model.forward).parameters
        self._no_cache = {"use_cache": False} if caches else {}
        config = model.config
        self._cap = config.final_logit_softcapping if config.model_type in CAPPING_LOGITS else None
        self._fast: FastPath | None = None

    def use(self, kernels: Kernels) -> None:
        compiled = kernels == "compiled"
        self._fast = None if kernels == "plain" else FastPath(self.model, self.dtype, compiled)

    def collate(self, examples: Sequence[Example], device: torch.device) -> Batch:
        if self._fast:
            return self._collator.packed(examples, device, self._fast.position_ids)
        return self._collator.padded(examples, device)

    def passes(self) -> AbstractContextManager[None]:
        """Forward and backward passes go inside. Outside, the model is transformers' own."""
        return swapped(self._fast.swaps if self._fast else [])

    def autocast(self, device: torch.device) -> AbstractContextManager[Any]:
        # Its cache would hold a rounded copy of every trained weight, even of a sharded model.
        rounds = self.dtype != torch.float32
        return torch.autocast(device.type, self.dtype, enabled=rounds, cache_enabled=False)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The summed loss, and a classifier's logits."""
        if self._collator.classes:
            with self.autocast(batch.tokens.device):
                logits = self._class_logits(batch)
            return _summed(logits, batch.targets), logits
        if self._fast or (self._logit_rows and len(batch.targets) > self._logit_rows):
            return self._as_the_model(self._loss_in_parts, batch), None
        with self.autocast(batch.tokens.device), self._head_only_at(batch.positions) as narrowed:
            output = self.model(input_ids=batch.tokens, attention_mask=batch.rows, use_cache=False)
        logits = output.logits.flatten(0, 1)
        return _summed(logits if narrowed else logits[batch.positions], batch.targets), None

    def _class_logits(self, batch: Batch) -> Tensor:
        if not (self._fast and isinstance(batch.rows, Packing)):
            inputs = {"input_ids": batch.tokens, "attention_mask": batch.rows}
            logits: Tensor = self.model(**inputs, **self._no_cache).logits
            return logits
        if self._fast.is_encoder:
            return self._fast.encoder_logits(batch.tokens, batch.rows)
        return self._as_the_model(lambda batch: self.model.score(self._predicting(batch)), batch)

    def _as_the_model(self, work: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Call the model with `work` as its forward, so that FSDP gathers the weights for it."""
        with swapped([(self.model, work)]):
            result: Tensor = self.model(batch)
        return result

    def _predicting(self, batch: Batch) -> Tensor:
        """A decoder's last hidden states, at the positions that predict a target."""
        if self._fast and isinstance(batch.rows, Packing):
            hidden = self._fast.hidden_states(batch.tokens, batch.rows)
        else:
            inputs = {"input_ids": batch.tokens, "attention_mask": batch.rows}
            hidden = self.model.base_model(**inputs, use_cache=False).last_hidden_state
        return hidden.flatten(0, 1).index_select(0, batch.positions)

    def _loss_in_parts(self, batch: Batch) -> Tensor:
        with self.autocast(batch.tokens.device):
            hidden = self._predicting(batch)
        head, rows = self.model.get_output_embeddings(), self._logit_rows or len(hidden)
        if self._fast and type(head) is torch.nn.Linear and not head.weight.requires_grad:
            arguments = hidden.to(self.dtype), head.weight, batch.targets, self._cap, rows
            return frozen_head_loss(self._fast.arithmetic, *arguments, hidden.requires_grad)
        if len(hidden) <= rows:
            return self._loss_of_part(hidden, batch.targets)
        # Each part's logits are made again in the backward pass, so that only one's exist.
        parts = zip(hidden.split(rows), batch.targets.split(rows), strict=True)
        losses = [checkpoint(self._loss_of_part, *part, use_reentrant=False) for part in parts]
        return torch.stack(losses).sum()

    def _loss_of_part(self, hidden: Tensor, targets: Tensor) -> Tensor:
        with self.autocast(hidden.device):
            logits = self.model.get_output_embeddings()(hidden)
        if self._cap:
            logits = torch.tanh(logits / self._cap) * self._cap
        return _summed(logits, targets)

    @contextmanager
    def _head_only_at(self, positions: Tensor) -> Iterator[list[bool]]:
        """Logits are a step's largest tensor, so make none for prompts and padding.

        Narrowing the head's input leaves the model's own scaling and soft-capping in place.
        """
        narrowed: list[bool] = []

        def narrow(_: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
            if not inputs or inputs[0].dim() != 3:
                return None
            narrowed.append(True)
            return (inputs[0].flatten(0, 1)[positions][None], *inputs[1:])

        head = self.model.get_output_embeddings() or torch.nn.Identity()
        with head.register_forward_pre_hook(narrow):
            yield narrowed


def _summed(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="sum")
