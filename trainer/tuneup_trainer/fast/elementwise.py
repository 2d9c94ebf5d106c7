"""The work between matrix products, with backward passes that keep only their inputs.

Each piece of arithmetic is a plain function, which `Arithmetic` can compile into one kernel.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.nn import functional

T = TypeVar("T")


class Arithmetic:
    def __init__(self, *, compiled: bool) -> None:
        self._compiled = compiled

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        if not self._compiled:
            return function(*arguments)
        # Detached and outside autocast, so that training and evaluation share one kernel.
        detached = [each.detach() if isinstance(each, Tensor) else each for each in arguments]
        for each in detached:
            if isinstance(each, Tensor) and each.dim() > 1:
                torch._dynamo.maybe_mark_dynamic(each, 0)  # Only the number of tokens varies.
        with torch.autocast(detached[0].device.type, enabled=False):
            return cast(T, _compiled(function)(*detached))


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, options={"compile_threads": 1})


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Arithmetic, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        output, scale = run(_normed, x, weight, epsilon)
        ctx.run = run
        ctx.save_for_backward(x, weight, scale)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        trained = ctx.needs_input_grad[2]
        return None, *ctx.run(_normed_backward, grad, *ctx.saved_tensors, trained), None


def _normed(x: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    wide = x.float()
    squares = torch.linalg.vector_norm(wide, dim=-1, keepdim=True).square()
    scale = torch.rsqrt(squares / x.shape[-1] + epsilon)
    return (wide * scale).mul_(weight).to(x.dtype), scale


def _normed_backward(
    grad: Tensor, x: Tensor, weight: Tensor, scale: Tensor, trained: bool
) -> tuple[Tensor, Tensor | None]:
    unit = x * scale
    to_weight = (grad * unit).sum(0) if trained else None
    to_unit = grad * weight
    along = (to_unit * unit).mean(-1, keepdim=True)
    return to_unit.addcmul_(unit, -along).mul_(scale).to(x.dtype), to_weight


class Rotary(torch.autograd.Function):
    """Rotary position embedding. `cos` and `sin` have one number for each rotated pair."""

    @staticmethod
    def forward(ctx: Any, run: Arithmetic, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.run = run
        ctx.save_for_backward(cos, sin)
        return run(_turned, x, cos, sin)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return None, ctx.run(_turned, grad, cos, -sin), None, None


def _turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    pairs = cos.shape[-1]
    first, second, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
    parts = [(first * cos).addcmul_(second, -sin), (second * cos).addcmul_(first, sin)]
    return torch.cat([*parts, rest] if rest.shape[-1] else parts, -1).to(x.dtype)


class Gated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Arithmetic, gate: Tensor, up: Tensor, activation: str) -> Tensor:
        ctx.run, ctx.activation = run, activation
        ctx.save_for_backward(gate, up)
        return run(_gated, gate, up, activation)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.run(_gated_backward, grad, *ctx.saved_tensors, ctx.activation), None


def _gated(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    if activation == "silu":
        return functional.silu(gate).mul_(up)
    return functional.gelu(gate, approximate="tanh").mul_(up)


def _gated_backward(
    grad: Tensor, gate: Tensor, up: Tensor, activation: str
) -> tuple[Tensor, Tensor]:
    if activation == "silu":
        to_gate = torch.ops.aten.silu_backward(grad * up, gate)
    else:
        to_gate = torch.ops.aten.gelu_backward(grad * up, gate, approximate="tanh")
    return to_gate, _gated(gate, grad, activation)


rms_norm: Callable[..., Tensor] = RmsNorm.apply
rotary: Callable[..., Tensor] = Rotary.apply
gated: Callable[..., Tensor] = Gated.apply
