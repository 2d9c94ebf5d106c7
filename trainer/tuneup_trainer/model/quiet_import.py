"""Import bitsandbytes without letting it reach the network or load torch's compiler."""

import importlib.util
import logging
import sys
import types
from functools import partial
from unittest.mock import patch

import torch


def import_bitsandbytes_offline() -> None:
    """Importing it, as peft does, would download a CPU inference kernel that is never used.

    It would also take seconds to get ready to compile fallbacks for its CUDA and CPU kernels.
    """
    if "bitsandbytes" in sys.modules or importlib.util.find_spec("bitsandbytes") is None:
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = types.ModuleType("kernels")
    try:
        with patch.object(torch, "compile", partial(torch.compile, disable=True)):
            importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
