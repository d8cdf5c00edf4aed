"""Running several pipelines, or variants of one, on the same scene."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recon.core import NothingReconstructed, Scene
from recon.pipelines.evaluation import evaluate
from recon.pipelines.progress import Progress
from recon.pipelines.runner import Location, output_folder, prepare, run
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.results.models import mean_error, real_bundle


def compare(
    scene: Location,
    pipelines: Sequence[Location] = ("gluemap-fast",),
    variants: Sequence[Mapping[str, str]] = (),
    *,
    out: Location | None = None,
    truth: Location | None = None,
    fresh: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Iterator[dict[str, Any]]:
    """Run each pipeline on a scene, as it is and then with each variant, and yield a row of figures after each run.

    `scene` and `progress` are as for `run`. `pipelines` are names or TOML files, and each of the `variants` is a `use`
    for `run`, such as `{"matcher": "lightglue"}`. `truth` is a COLMAP model with the true poses, by default the scene's
    truth/ if it has one.

    Each run writes to a folder of its own below compare/ in `out`, which has the same default as for `run`. The runs
    share the cache in `out`, so a later one skips the work that it has in common with an earlier one. With `fresh`,
    each starts from nothing, and its time is that of a whole run.

    A row has the keys `run` (a label), `seconds`, `registered` (the views in the largest model), `points`, and `error`
    (the mean reprojection error in pixels, or None without points). With a truth it also has the keys of `evaluate`.
    A run that reconstructs nothing has only the first three. A wrong name or an unreadable truth raises `InputError`
    before the first run starts.
    """
    out = output_folder(scene, out)
    truth = truth or next(Path(scene).glob("truth"), None)
    runs = [(pipeline, use) for pipeline in pipelines for use in ({}, *variants)]
    for pipeline, use in runs:  # refuse any mistake before the first run
        prepare(pipeline, use=use)
    if truth:
        read_model(Path(truth))

    cache = None if fresh else out
    for pipeline, use in runs:
        label = _label_run(pipeline, use)
        folder = out / "compare" / re.sub(r"[^\w=,-]", "_", label)
        started = time.perf_counter()
        try:
            result = run(
                pipeline,
                scene,
                folder,
                use=use,
                export=["colmap"],
                fresh=fresh,
                cache=cache,
                threads=threads,
                progress=progress,
            )
        except NothingReconstructed:
            result = None
        row = {"run": label, "seconds": round(time.perf_counter() - started, 1), "registered": 0}
        if result is not None:
            row |= _measure_model(result)
            if truth:
                row |= evaluate(folder, truth)
        yield row


def _label_run(pipeline: Location, use: Mapping[str, str]) -> str:
    changes = [f"{kind}={names}" for kind, names in use.items()]
    return " ".join([Path(pipeline).stem, *changes])


def _measure_model(scene: Scene) -> dict[str, Any]:
    bundle = real_bundle(scene)
    return {
        "registered": len(scene.poses.models[0]),
        "points": len(bundle.tracks),
        "error": mean_error(bundle, decimals=2),
    }
