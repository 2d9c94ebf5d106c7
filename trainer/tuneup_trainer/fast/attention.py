"""Attention within each example of a packed row. Tensors have the shape (tokens, heads, size)."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from tuneup_trainer.fast.blockwise import Scoring, blockwise
from tuneup_trainer.sizing.activations import takes_flash


@dataclass(frozen=True)
class Packing:
    """Where each example lies in a micro-batch that is one long row."""

    lengths: list[int]
    """The length of each example. A list, so that reading it never waits for the GPU."""
    bounds: Tensor
    """Where each example starts and the last one ends, in int32."""
    position_ids: Tensor


def attend(query: Tensor, key: Tensor, value: Tensor, packing: Packing, how: Scoring) -> Tensor:
    if takes_flash(query.shape[-1], bool(how.cap)) and has_flash(query.device, query.dtype):
        return flash(query, key, value, packing, how)
    return by_example(query, key, value, packing, how)


@cache
def has_flash(device: torch.device, dtype: torch.dtype) -> bool:
    is_recent_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return is_recent_gpu and dtype != torch.float32


def flash(query: Tensor, key: Tensor, value: Tensor, packing: Packing, how: Scoring) -> Tensor:
    """Call flash attention directly. `varlen_attn` lacks dropout, and changes by release."""
    longest = max(packing.lengths)
    slides = how.window is not None and how.window < longest
    window = {"window_size_left": (how.window or 0) - 1, "window_size_right": 0} if slides else {}
    output: Tensor = torch.ops.aten._flash_attention_forward(
        *(query, key, value, packing.bounds, packing.bounds, longest, longest),
        dropout_p=how.dropout,
        is_causal=how.causal,
        return_debug_mask=False,
        scale=how.scale,
        **window,
    )[0]
    return output


def by_example(query: Tensor, key: Tensor, value: Tensor, packing: Packing, how: Scoring) -> Tensor:
    slow_in_sdpa = query.device.type == "cpu" and query.dtype != torch.float32
    examples = zip(*(each.split(packing.lengths) for each in (query, key, value)), strict=True)
    outputs = []
    for example in examples:
        # A window would need a mask, with a number for each pair of tokens.
        slides = how.window is not None and how.window < len(example[0])
        if how.causal and not how.dropout and (how.cap or slides or slow_in_sdpa):
            outputs.append(blockwise(*example, how))
        else:
            outputs.append(_sdpa(how, *example))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _sdpa(how: Scoring, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if (group := query.shape[1] // key.shape[1]) > 1:
        # Where there is no flash kernel, `enable_gqa` falls back to holding every score.
        key, value = (each.repeat_interleave(group, 1) for each in (key, value))
    query, key, value = (each.transpose(0, 1)[None] for each in (query, key, value))
    output = functional.scaled_dot_product_attention(
        query, key, value, dropout_p=how.dropout, is_causal=how.causal, scale=how.scale
    )
    return output[0].transpose(0, 1)
