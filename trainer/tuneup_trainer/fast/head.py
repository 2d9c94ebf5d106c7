"""The loss of a frozen output layer, a few tokens' logits at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tuneup_trainer.fast.elementwise import Arithmetic

LOGITS_IN_CACHE = {"cpu": 2**19}
_COLUMNS_AT_ONCE = 1024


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
        tokens: Tensor | None,
        trained: Tensor | None,
    ) -> Tensor:
        """Each target's loss. `trained` holds the few rows that learn, in place of `tokens`'."""
        losses, to_hidden, to_own = [], [], []
        learning = any(ctx.needs_input_grad)
        own = None if trained is None else trained.to(weight.dtype)
        for part, wanted in zip(hidden.split(rows), targets.split(rows), strict=True):
            logits = _logits(part, weight)
            if own is not None:
                logits[:, tokens] = part @ own.T
            loss, to_logits = _scored(run, logits, wanted[:, None], cap)
            losses.append(loss)
            if learning:
                to_hidden.append(to_logits @ weight)
            if learning and own is not None:
                to_own.append(to_logits[:, tokens])
                to_hidden[-1] += to_own[-1] @ (own - weight[tokens])
            del logits, to_logits
        if learning:
            ctx.save_for_backward(
                torch.cat(to_hidden), *([torch.cat(to_own), hidden] if to_own else [])
            )
        return torch.cat(losses)[:, 0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (to_hidden, *for_trained), grad = ctx.saved_tensors, grad[:, None]
        to_trained = (for_trained[0] * grad).T @ for_trained[1].float() if for_trained else None
        # In fp32, as fp16's loss scale may itself be too large for fp16.
        to_hidden = (to_hidden.float() * grad).to(to_hidden.dtype)
        return None, to_hidden, *[None] * 5, to_trained


def _logits(hidden: Tensor, weight: Tensor) -> Tensor:
    if hidden.device.type != "cpu" or hidden.dtype != torch.float32:
        return hidden @ weight.T
    # MKL takes up to twice as long over one product that is as wide as a vocabulary.
    logits = hidden.new_empty(len(hidden), len(weight))
    for start in range(0, len(weight), _COLUMNS_AT_ONCE):
        columns = slice(start, start + _COLUMNS_AT_ONCE)
        torch.mm(hidden, weight[columns].T, out=logits[:, columns])
    return logits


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
