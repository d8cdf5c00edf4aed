"""The registry of what is installed: the built-in plugins first, then the `recon` entry points."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from recon.core import Stage, hookimpl
from recon.core.registry import Registry


@cache
def installed() -> Registry:
    """Every stage and pipeline that this environment offers."""
    built_in = [EntryPoint("recon", module, "recon") for module in ("recon.plugins.builtin", __name__)]
    return Registry([*built_in, *entry_points(group="recon")])


@hookimpl
def recon_stages(register: Callable[[str, type[Stage]], None]) -> None:
    """The test kit's backbone."""
    from recon.pipelines.testing.simulated import Simulated

    register("simulated", Simulated)


@hookimpl
def recon_pipelines(register: Callable[[str, Path], None]) -> None:
    """The TOML files beside this module."""
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        register(path.stem, path)
