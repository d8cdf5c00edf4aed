"""Finding out which optional libraries are installed, without importing them where that can be avoided."""

import importlib.util
import shutil
from functools import cache


def needs_learned(*modules: str) -> str | None:
    """The advice for `Stage.missing` if torch, or one of these modules of the extra `learned`, is absent. Else None."""
    present = all(importlib.util.find_spec(module) for module in ("torch", *modules))
    return None if present else "Run: pip install '.[learned]' in a clone of recon"


@cache
def has_cuda(library: str) -> bool:
    """Whether `library`, "torch" or "pycolmap", is installed and can use an NVIDIA GPU."""
    # The import is slow, so a machine without NVIDIA's driver skips it.
    if not shutil.which("nvidia-smi") or not importlib.util.find_spec(library):
        return False
    module = importlib.import_module(library)
    if library == "torch":
        return bool(module.cuda.is_available())
    return bool(module.has_cuda and module.get_num_cuda_devices())
