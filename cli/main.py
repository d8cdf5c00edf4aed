"""The `recon` command. Each command imports what it needs, so that `--help` is instant."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from recon.cli import listing, models, running

_EXIT_NOTHING_RECONSTRUCTED = 1
_EXIT_BAD_INPUT = 2
_ALLOCATIONS_PER_COLLECTION = 5_000  # Python's default starts the garbage collector many times during imports

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(running.pipeline)
app.command()(running.demo)
app.command()(running.compare)
app.command()(running.export)
app.command()(running.evaluate)
app.command()(listing.pipelines)
app.command()(listing.plugins)
app.add_typer(models.app, name="models")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"recon {version('recon-sfm')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Photos or video in, camera poses and 3D points out. Start with `recon demo`."""


def main() -> None:
    """Run the command. Exit with 0 on success, 1 if nothing could be reconstructed, and 2 for bad usage or input."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _shorten_start_and_exit()
    try:
        app()
    except Exception as error:
        from recon.core import NothingReconstructed, ReconError

        if not isinstance(error, ReconError):
            raise
        print(error, file=sys.stderr)
        sys.exit(_EXIT_NOTHING_RECONSTRUCTED if isinstance(error, NothingReconstructed) else _EXIT_BAD_INPUT)


def _shorten_start_and_exit() -> None:
    """Avoid idle BLAS threads and needless garbage collections, which a short run would notice."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
