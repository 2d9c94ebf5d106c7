"""Import bitsandbytes without letting it reach the network."""

import importlib.util
import logging
import sys
import types


def import_bitsandbytes_offline() -> None:
    """Importing it, as peft does, would download a CPU inference kernel that is never used."""
    if "bitsandbytes" in sys.modules or importlib.util.find_spec("bitsandbytes") is None:
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = types.ModuleType("kernels")
    try:
        importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
