"""The hooks that a plugin module implements. Its package names the module in the `recon` entry-point group."""

from collections.abc import Callable
from pathlib import Path

import pluggy

from recon.core.stages import Stage

hookspec = pluggy.HookspecMarker("recon")
"""Marks the hooks below."""
hookimpl = pluggy.HookimplMarker("recon")
"""Marks a plugin module's function `recon_stages(register)` or `recon_pipelines(register)` as a hook.

The first calls `register(name, cls)` for each stage, and the second `register(name, path)` for each pipeline.
"""


@hookspec
def recon_stages(register: Callable[[str, type[Stage]], None]) -> None:
    """Call `register(name, cls)` for each step or tool. Its base class sets its kind, and users write KIND.NAME."""


@hookspec
def recon_pipelines(register: Callable[[str, Path], None]) -> None:
    """Call `register(name, path)` for each pipeline's TOML file."""
