"""The `recon` command. Each command imports what it needs, so that `--help` is instant."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from recon.cli import listing, models, running

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    running.pipeline,
    running.demo,
    running.compare,
    running.export,
    running.evaluate,
    listing.pipelines,
    listing.plugins,
):
    app.command()(command)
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
    """Exit with 0 on success, 1 if nothing could be reconstructed, and 2 for bad usage or input."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # A short run spends much of its time importing, and these spare it idle threads and needless collections.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(5_000)
    atexit.register(gc.freeze)
    try:
        app()
    except Exception as error:
        from recon.core import NothingReconstructed, ReconError

        if not isinstance(error, ReconError):
            raise
        print(error, file=sys.stderr)
        sys.exit(1 if isinstance(error, NothingReconstructed) else 2)
