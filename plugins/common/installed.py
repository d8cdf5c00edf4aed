"""Telling what is installed without importing it."""

import importlib.util


def needs_learned(*modules: str) -> str | None:
    """The advice for `Stage.missing`, if torch or any of these modules of the extra `learned` is absent."""
    present = all(importlib.util.find_spec(module) for module in ("torch", *modules))
    return None if present else "Run: pip install '.[learned]' in a clone of recon"
