"""The commands that show what is installed."""

import sys
from typing import Annotated

from typer import Argument, Option


def pipelines() -> None:
    """List the pipelines and their steps."""
    from recon.pipelines.catalogue import installed
    from recon.pipelines.planning import load_pipeline

    for name in installed().pipelines:
        pipeline = load_pipeline(name, installed())
        print(f"{name}: {pipeline.description}\n    {' '.join(map(str, pipeline.specs))}")
    name_broken_plugins()


def plugins(
    only: Annotated[str, Argument(metavar="[KIND[.NAME]]", help="List only these.")] = "",
    markdown: Annotated[bool, Option("--markdown", help="Print the reference page.")] = False,
) -> None:
    """List the stages, their options, and what each needs installed."""
    from recon.core.errors import unknown
    from recon.pipelines.catalogue import installed
    from recon.pipelines.describing import describe_stages, reference_page

    if markdown:
        print(reference_page(installed()), end="")
        return
    stages = {f"{stage.kind}.{stage.name}": stage for stage in describe_stages(installed())}
    chosen = {name: stage for name, stage in stages.items() if only in ("", stage.kind, name)}
    if not chosen:
        raise unknown("stage or kind", only, [*stages, *installed().stages])
    for name, stage in chosen.items():
        print(f"{name}: {stage.text}" + (f"\n    Not installed. {stage.missing}" if stage.missing else ""))
        for option in stage.options:
            print(f"    {option.name}={option.default}  {option.text}")
    name_broken_plugins()


def name_broken_plugins() -> None:
    """Say which plugins could not be loaded, and why."""
    from recon.pipelines.catalogue import installed

    for problem in installed().problems:
        print(problem, file=sys.stderr)
