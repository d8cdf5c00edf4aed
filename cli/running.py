"""The commands that reconstruct, compare, export and evaluate."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

_DEFAULT_PIPELINE = "gluemap-fast"
_COMPARED_BY_DEFAULT = (_DEFAULT_PIPELINE, "gluemap", "glomap")

SceneArgument = Annotated[Path, Argument(help="A folder of images, one that holds images/ or a video, or a video.")]
OutOption = Annotated[Path | None, Option(metavar="DIR", help="Where results go. By default SCENE/recon.")]
UseOption = Annotated[list[str] | None, Option(metavar="KIND=NAME[,NAME]", help="Replace the stages of one kind.")]
SetOption = Annotated[list[str] | None, Option("--set", metavar="KIND.NAME.OPTION=VALUE", help="Set a stage's option.")]


def pipeline(
    name: Annotated[str, Argument(help="A pipeline, such as gluemap-fast, or a TOML file.")],
    scene: SceneArgument,
    out: OutOption = None,
    use: UseOption = None,
    settings: SetOption = None,
    start: Annotated[Path | None, Option("--from", metavar="MODEL", help="Start from a COLMAP model.")] = None,
    depth: Annotated[Path | None, Option(metavar="DIR", help="Depth maps, named as the images are.")] = None,
    export: Annotated[list[str] | None, Option(metavar="NAME", help="Also run this exporter, such as splat.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Ignore the cache of earlier runs.")] = False,
    threads: Annotated[int | None, Option(metavar="N", help="Use N threads. By default one for each core.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Spread the work over a Dask cluster.")] = None,
    verbose: Annotated[bool, Option("--verbose", help="Print the log that goes to OUT/recon.log.")] = False,
) -> None:
    """Reconstruct a scene."""
    exporters = [exporter for names in export or [] for exporter in names.split(",")]
    _run_and_summarize(
        name,
        scene,
        out,
        verbose,
        use=_parse_assignments(use),
        options=_parse_assignments(settings),
        start=start,
        depth=depth,
        export=exporters,
        fresh=fresh,
        threads=threads,
        scheduler=scheduler,
    )


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where the images, the truth and the results go.")] = Path(
        "recon-demo"
    ),
) -> None:
    """Render a small scene, reconstruct it, and score it against the truth."""
    from recon import pipelines

    _run_and_summarize(_DEFAULT_PIPELINE, folder, folder, use={"source": "rendered"})
    score = pipelines.evaluate(folder, folder / "truth")
    print(f"Against the true cameras: AUC@1 {score['auc@1']}, AUC@5 {score['auc@5']}.")


def compare(
    scene: SceneArgument,
    names: Annotated[
        list[str] | None,
        Argument(metavar="[PIPELINE]...", help="By default gluemap-fast, and without --use also gluemap and glomap."),
    ] = None,
    use: Annotated[
        list[str] | None, Option(metavar="KIND=NAME[,NAME]", help="One more variant of each. Join changes with +.")
    ] = None,
    truth: Annotated[Path | None, Option(metavar="MODEL", help="The true poses. By default SCENE/truth.")] = None,
    out: OutOption = None,
    fresh: Annotated[bool, Option("--fresh", help="Share no cache, so that each time is a whole run's.")] = False,
) -> None:
    """Run several pipelines or variants on one cache, and print their time and accuracy."""
    from recon import pipelines
    from recon.cli.display import print_table, progress_bars

    if not names:
        names = [_DEFAULT_PIPELINE] if use else list(_COMPARED_BY_DEFAULT)
    variants = [_parse_assignments(variant.split("+")) for variant in use or []]
    with progress_bars() as progress:
        rows = list(pipelines.compare(scene, names, variants, out=out, truth=truth, fresh=fresh, progress=progress))
    headings = list(dict.fromkeys(key for row in rows for key in row if key != "images"))
    cells = [["-" if row.get(key) is None else row[key] for key in headings] for row in rows]
    print_table(headings, cells)
    if not fresh:
        print("A run's seconds exclude the work that an earlier run has cached. --fresh times each alone.")


def export(
    name: Annotated[str, Argument(help="An exporter, such as splat.")],
    out: Annotated[Path, Argument(help="The output folder of a finished run.")],
    settings: SetOption = None,
) -> None:
    """Write another format from a finished run."""
    from recon import pipelines
    from recon.cli.display import progress_bars

    with progress_bars() as progress:
        pipelines.export(name, out, options=_parse_assignments(settings), progress=progress)
    print(f"Exported {name} to {out}")


def evaluate(
    model: Annotated[Path, Argument(help="A COLMAP model, or an output folder.")],
    truth: Annotated[Path, Argument(help="A COLMAP model with the true poses.")],
) -> None:
    """Print a model's AUC of pose error and its trajectory error, as JSON."""
    from recon import pipelines

    print(json.dumps(pipelines.evaluate(model, truth)))


def _parse_assignments(texts: list[str] | None) -> dict[str, str]:
    """Parse words of the form NAME=VALUE."""
    values = {}
    for text in texts or []:
        if "=" not in text:
            raise BadParameter(f"{text!r} needs the form NAME=VALUE.")
        name, value = text.split("=", 1)
        values[name.strip()] = value.strip()
    return values


def _run_and_summarize(name: str, scene: Path, out: Path | None, verbose: bool = False, **arguments: Any) -> None:
    from recon import pipelines
    from recon.cli.display import print_summary, progress_bars
    from recon.pipelines.runner import output_folder

    with progress_bars(verbose) as progress:
        result = pipelines.run(name, scene, out, progress=progress, **arguments)
    print_summary(result, output_folder(scene, out))
