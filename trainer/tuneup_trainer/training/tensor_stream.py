"""Tensors as a safetensors file that is read straight from their memory.

The library writes only whole files, and a preempted pod has no seconds to spare for a copy.
"""

import bisect
import hashlib
import io
import itertools
import json
import struct
import threading

import torch

_DTYPES = {torch.float32: "F32", torch.uint8: "U8"}


class Abandoned(Exception):
    """The stream's reader was told to stop."""


class TensorStream(io.BufferedIOBase):
    """Seekable and read-only. Setting `abandon` fails the next read, and so stops an upload."""

    def __init__(
        self, tensors: dict[str, torch.Tensor], metadata: dict[str, str], abandon: threading.Event
    ) -> None:
        header: dict[str, object] = {"__metadata__": metadata}
        contents, end = [], 0
        # Widest first, which keeps every tensor aligned.
        for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
            contents.append(tensor.reshape(-1).view(torch.uint8).numpy().data)
            start, end = end, end + tensor.nbytes
            dtype, shape = _DTYPES[tensor.dtype], list(tensor.shape)
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        encoded = json.dumps(header).encode()
        encoded += b" " * (-len(encoded) % 8)
        self._parts = [memoryview(struct.pack("<Q", len(encoded)) + encoded), *contents]
        self._starts = [0, *itertools.accumulate(map(len, self._parts))]
        self._position, self._abandon = 0, abandon

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for part in self._parts:
            digest.update(part)
        return digest.hexdigest()

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        if self._abandon.is_set():
            raise Abandoned
        end = self._starts[-1]
        if size is not None and size >= 0:
            end = min(end, self._position + size)
        pieces = []
        while self._position < end:
            index = bisect.bisect_right(self._starts, self._position) - 1
            start = self._starts[index]
            pieces.append(self._parts[index][self._position - start : end - start])
            self._position += len(pieces[-1])
        return b"".join(pieces)
