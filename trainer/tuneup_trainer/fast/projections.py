"""Linear layers with LoRA, in fewer passes over memory than peft makes."""

from collections.abc import Callable
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.nn import functional

_ADAPTER = "default"


def has_simple_adapter(layer: Any) -> bool:
    """Whether the layer is a Linear with plain LoRA. DoRA and other variants are left to peft."""
    if not isinstance(layer, LoraLayer) or _ADAPTER not in layer.lora_A or layer.lora_variant:
        return False
    return isinstance(layer.get_base_layer(), torch.nn.Linear) and not layer.lora_bias[_ADAPTER]


def project(x: Tensor, *layers: Any) -> list[Tensor]:
    """Apply each layer to `x`, of shape (tokens, features). The outputs have `x`'s precision."""
    adapted = [layer for layer in layers if has_simple_adapter(layer)]
    bases = [layer.base_layer if layer in adapted else layer for layer in layers]
    made, narrow = _products(x, [each for each in bases if _is_frozen(each, x.dtype)], adapted)
    outputs = []
    for layer, base in zip(layers, bases, strict=True):
        output = made[base] if base in made else base(x)
        if layer in narrow:
            up, scale = layer.lora_B[_ADAPTER].weight.to(x.dtype).T, layer.scaling[_ADAPTER]
            add = output.addmm_ if base in made else output.addmm  # bitsandbytes may give a view.
            output = add(narrow[layer], up, alpha=scale)
        outputs.append(output.to(x.dtype))  # DoRA on 4-bit weights answers in fp32.
    return outputs


def _is_frozen(layer: Any, dtype: torch.dtype) -> bool:
    if type(layer) is not torch.nn.Linear:
        return False
    return all(each.dtype == dtype and not each.requires_grad for each in layer.parameters())


def _products(
    x: Tensor, frozen: list[Any], adapted: list[Any]
) -> tuple[dict[Any, Tensor], dict[Any, Tensor]]:
    """The output of each frozen layer, and that of each adapter's first matrix."""
    weights, biases = [each.weight for each in frozen], [each.bias for each in frozen]
    downs = [layer.lora_A[_ADAPTER].weight for layer in adapted]
    dropouts = [layer.lora_dropout[_ADAPTER] for layer in adapted]
    if adapted and not any(each.training and getattr(each, "p", 0) for each in dropouts):
        *wide, together = _linears(x, [*biases, None], *weights, torch.cat(downs).to(x.dtype))
        narrow = list(together.split([len(down) for down in downs], 1))
    else:
        wide = list(_linears(x, biases, *weights)) if frozen else []
        narrow = [drop(x) @ down.to(x.dtype).T for drop, down in zip(dropouts, downs, strict=True)]
    return dict(zip(frozen, wide, strict=True)), dict(zip(adapted, narrow, strict=True))


class Linears(torch.autograd.Function):
    """Several products of one input, with frozen biases.

    Each adds to the input's gradient in place. Autograd would write each one's share, then add it.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, biases: list[Tensor | None], *weights: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x if any(ctx.needs_input_grad[2:]) else None, *weights)
        return tuple(functional.linear(x, *each) for each in zip(weights, biases, strict=True))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, *weights), (for_input, _, *learn) = ctx.saved_tensors, ctx.needs_input_grad
        to_x = None
        if for_input:
            to_x = grads[0] @ weights[0]
            for grad, weight in zip(grads[1:], weights[1:], strict=True):
                to_x.addmm_(grad, weight)
        to_weights = (grad.T @ x if each else None for grad, each in zip(grads, learn, strict=True))
        return to_x, None, *to_weights


_linears: Callable[..., tuple[Tensor, ...]] = Linears.apply
