"""The loss of a frozen output layer, a few tokens' logits at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tuneup_trainer.fast.elementwise import Arithmetic

LOGITS_IN_CACHE = {"cpu": 2**19}


class FrozenHeadLoss(torch.autograd.Function):
    """Works out each part's gradient in the forward pass, so no logits are kept or made again."""

    @staticmethod
    def forward(
        ctx: Any,
        run: Arithmetic,
        hidden: Tensor,
        weight: Tensor,
        targets: Tensor,
        cap: float | None,
        rows: int,
    ) -> Tensor:
        losses, gradients, learning = [], [], ctx.needs_input_grad[1]
        for part, wanted in zip(hidden.split(rows), targets.split(rows), strict=True):
            loss, to_logits = _scored(run, part @ weight.T, wanted[:, None], cap)
            losses.append(loss)
            if learning:
                gradients.append(to_logits @ weight)
            del to_logits
        if learning:
            ctx.save_for_backward(torch.cat(gradients))
        return torch.cat(losses).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (to_hidden,) = ctx.saved_tensors
        # In fp32, as fp16's loss scale may itself be too large for fp16.
        return None, (to_hidden.float() * grad).to(to_hidden.dtype), None, None, None, None


def _scored(
    run: Arithmetic, logits: Tensor, targets: Tensor, cap: float | None
) -> tuple[Tensor, Tensor]:
    """Each token's loss, and the logits' gradient.

    A CPU takes as many rows at a time as fit in its cache, and overwrites them with the gradient.
    """
    if logits.device.type not in LOGITS_IN_CACHE:
        return run(_cross_entropy, logits, targets, cap)
    rows, losses = max(LOGITS_IN_CACHE[logits.device.type] // logits.shape[1], 1), []
    for few, wanted in zip(logits.split(rows), targets.split(rows), strict=True):
        loss, gradient = run(_cross_entropy, few, wanted, cap)
        losses.append(loss)
        few.copy_(gradient)
    return torch.cat(losses), logits


def _cross_entropy(logits: Tensor, targets: Tensor, cap: float | None) -> tuple[Tensor, Tensor]:
    """Each token's loss, and the gradient of their sum."""
    scores = logits.to(torch.float32, copy=True)
    if cap:
        scores.div_(cap).tanh_().mul_(cap)
    scores.sub_(scores.amax(-1, keepdim=True))
    wanted = scores.gather(-1, targets)
    total = scores.exp_().sum(-1, keepdim=True)
    gradient = scores.scatter_add_(-1, targets, -total).div_(total).to(logits.dtype)
    if cap:
        gradient = torch.ops.aten.tanh_backward(gradient, (logits / cap).tanh_())
    return total.log() - wanted, gradient


frozen_head_loss: Callable[..., Tensor] = FrozenHeadLoss.apply
