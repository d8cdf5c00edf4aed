"""`recon pipelines` and `recon plugins`, which list what is installed."""

import sys
from typing import Annotated

from typer import Argument, Option


def pipelines() -> None:
    """List the pipelines and their steps."""
    from recon.pipelines.catalogue import installed
    from recon.pipelines.planning import load_pipeline

    for name in installed().pipelines:
        pipeline = load_pipeline(name, installed())
        print(f"{name}: {pipeline.description}")
        print("   ", *pipeline.specs)
    print_plugin_problems()


def plugins(
    only: Annotated[str, Argument(metavar="[KIND[.NAME]]", help="List only this kind, or this stage.")] = "",
    markdown: Annotated[bool, Option("--markdown", help="Print every stage as a Markdown reference page.")] = False,
) -> None:
    """List the stages, their options, and what each needs installed."""
    from recon.core.errors import unknown
    from recon.pipelines.catalogue import installed
    from recon.pipelines.describing import describe_stages, format_reference_page

    if markdown:
        print(format_reference_page(installed()), end="")
        return
    stages = {f"{stage.kind}.{stage.name}": stage for stage in describe_stages(installed())}
    chosen = {name: stage for name, stage in stages.items() if only in ("", stage.kind, name)}
    if not chosen:
        raise unknown("stage or kind", only, [*stages, *installed().stages])
    for name, stage in chosen.items():
        print(f"{name}: {stage.text}")
        if stage.missing:
            print(f"    Not installed. {stage.missing}")
        for option in stage.options:
            print(f"    {option.name}={option.default}  {option.text}")
    print_plugin_problems()


def print_plugin_problems() -> None:
    """Print to stderr which plugins could not be loaded, and why."""
    from recon.pipelines.catalogue import installed

    for problem in installed().problems:
        print(problem, file=sys.stderr)
