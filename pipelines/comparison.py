"""Running several pipelines, or variants of one, side by side."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recon.core import NothingReconstructed
from recon.pipelines.evaluation import evaluate
from recon.pipelines.progress import Progress
from recon.pipelines.runner import Location, output_folder, prepare, run
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.results.models import real_bundle


def compare(
    scene: Location,
    pipelines: Sequence[Location] = ("gluemap-fast",),
    variants: Sequence[Mapping[str, str]] = (),
    *,
    out: Location | None = None,
    truth: Location | None = None,
    fresh: bool = False,
    progress: Progress | None = None,
) -> Iterator[dict[str, Any]]:
    """Figures for each pipeline, as it is and with each variant as its `use`. The results go below OUT/compare.

    The runs share OUT's cache, so a later one is spared what it has in common with an earlier one. With `fresh` each
    starts from nothing. `truth` is a COLMAP model; by default the scene's truth/, if it has one.
    """
    runs, out = [(name, use) for name in pipelines for use in ({}, *variants)], output_folder(scene, out)
    truth = truth or next(Path(scene).glob("truth"), None)
    for name, use in runs:  # refuse any mistake before the first run
        prepare(name, use=use)
    if truth:
        read_model(Path(truth))
    for name, use in runs:
        label = " ".join([Path(name).stem, *(f"{kind}={names}" for kind, names in use.items())])
        folder, started = out / "compare" / re.sub(r"[^\w=,-]", "_", label), time.perf_counter()
        try:
            result = run(
                name,
                scene,
                folder,
                use=use,
                export=["colmap"],
                fresh=fresh,
                cache=None if fresh else out,
                progress=progress,
            )
        except NothingReconstructed:
            yield {"run": label, "seconds": round(time.perf_counter() - started, 1), "registered": 0}
            continue
        row = {
            "run": label,
            "seconds": round(time.perf_counter() - started, 1),
            "registered": len(result.poses.models[0]),
        }
        bundle = real_bundle(result)
        row |= {
            "points": len(bundle.tracks),
            "error": round(float(bundle.errors.mean()), 2) if len(bundle.tracks) else None,
        }
        yield row | (evaluate(folder, truth) if truth else {})
