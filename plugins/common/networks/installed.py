"""Telling what is installed, without importing it where that can be avoided."""

import importlib.util
import shutil
from functools import cache


def needs_learned(*modules: str) -> str | None:
    """The advice for `Stage.missing`, if torch or any of these modules of the extra `learned` is absent."""
    present = all(importlib.util.find_spec(module) for module in ("torch", *modules))
    return None if present else "Run: pip install '.[learned]' in a clone of recon"


@cache
def has_cuda(library: str) -> bool:
    """Whether the machine has NVIDIA's driver, and torch or pycolmap is there in a build that uses it."""
    if not (shutil.which("nvidia-smi") and importlib.util.find_spec(library)):  # so that no laptop pays for the import
        return False
    module = importlib.import_module(library)
    return bool(module.cuda.is_available() if library == "torch" else module.has_cuda and module.get_num_cuda_devices())
