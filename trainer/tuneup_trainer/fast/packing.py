"""Where each example lies in a micro-batch that is one long row."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Packing:
    lengths: list[int]
    """The length of each example. A list, so that reading it never waits for the GPU."""
    bounds: Tensor
    """Where each example starts and the last one ends, in int32."""
    position_ids: Tensor
