"""A micro-batch as tensors: padded rows, or one packed row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from tuneup_trainer.data.examples import Example
from tuneup_trainer.fast.packing import Packing

Placed = list[tuple[Example, int]]
"""Each example, with where it starts in the batch's flattened tokens."""
Targets = Callable[[Placed, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Batch:
    tokens: Tensor
    """Of shape (rows, positions)."""
    rows: Tensor | Packing
    """The attention mask of rows that are padded on the right, or else how the row is packed."""
    targets: Tensor
    """The token or class that each prediction should be."""
    positions: Tensor
    """Which of the flattened positions predict a target."""


def padded(examples: Sequence[Example], targets: Targets, device: torch.device, pad: int) -> Batch:
    lengths = torch.tensor([len(example.tokens) for example in examples])
    width = int(lengths.max())
    tokens = torch.tensor([[*e.tokens, *[pad] * (width - len(e.tokens))] for e in examples])
    # The mask goes by position and not by id, as the padding may also be the stop token.
    mask = (torch.arange(width) < lengths[:, None]).long()
    placed = [(example, row * width) for row, example in enumerate(examples)]
    return Batch(*(_sent(each, device) for each in (tokens, mask, *targets(placed, tokens))))


def packed(
    examples: Sequence[Example],
    targets: Targets,
    device: torch.device,
    position_ids: Callable[[Sequence[int]], Tensor],
) -> Batch:
    lengths = [len(example.tokens) for example in examples]
    bounds = list(accumulate(lengths, initial=0))
    tokens = torch.tensor([[token for example in examples for token in example.tokens]])
    packing = Packing(
        lengths,
        _sent(torch.tensor(bounds, dtype=torch.int32), device),
        _sent(torch.cat([position_ids(example.tokens) for example in examples])[None], device),
    )
    wanted, positions = targets(list(zip(examples, bounds[:-1], strict=True)), tokens)
    return Batch(_sent(tokens, device), packing, _sent(wanted, device), _sent(positions, device))


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on `device`. A copy from pinned memory does not wait for the GPU's queue."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
