"""The hooks that a plugin module implements. Name the module in the `recon` entry-point group."""

from collections.abc import Callable
from pathlib import Path

import pluggy

from recon.core.stages import Stage

hookspec = pluggy.HookspecMarker("recon")
hookimpl = pluggy.HookimplMarker("recon")


@hookspec
def recon_stages(register: Callable[[str, type[Stage]], None]) -> None:
    """Call `register(name, cls)` for each step or tool. Its kind comes from its base class."""


@hookspec
def recon_pipelines(register: Callable[[str, Path], None]) -> None:
    """Call `register(name, path)` for each pipeline's TOML file."""
