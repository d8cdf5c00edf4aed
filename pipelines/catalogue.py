"""Finding what is installed: the built-in plugins first, then the `recon` entry points."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from recon.core import Stage, hookimpl
from recon.core.registry import Registry
from recon.pipelines.defaults import DEFAULTS_FILE


@cache
def installed() -> Registry:
    """Load every stage and pipeline that this environment offers, once for the process."""
    built_in = [EntryPoint("recon", module, "recon") for module in ("recon.plugins.builtin", __name__)]
    return Registry([*built_in, *entry_points(group="recon")])


@hookimpl
def recon_stages(register: Callable[[str, type[Stage]], None]) -> None:
    """Register the test kit's backbone."""
    from recon.pipelines.testing.simulated import Simulated  # the test kit imports this module

    register("simulated", Simulated)


@hookimpl
def recon_pipelines(register: Callable[[str, Path], None]) -> None:
    """Register the pipelines whose TOML files lie beside this module."""
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        if path.name != DEFAULTS_FILE.name:
            register(path.stem, path)
