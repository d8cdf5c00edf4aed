"""The contract of a step."""

from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Exporter, Scene, Source, Step
from recon.geometry.metrics import auc, pair_errors
from recon.geometry.poses import centres_of
from recon.pipelines.context import RunContext
from recon.pipelines.contracts import faults, undeclared_writes
from recon.pipelines.packing import digest, pack
from recon.pipelines.testing.scenes import after, require, true_poses

_WAY = (
    "source.auto", "retrieve.auto", "graph.auto", "calibrate.auto", "cluster.single", "merge.averaging", "tracks.sift",
    "assess.auto",
)  # fmt: skip
_STEPS_BEFORE = {
    "source": 0, "retrieve": 1, "graph": 2, "calibrate": 3, "map": 3, "cluster": 4, "merge": 5, "link": 6, "tracks": 6,
    "refine": 7, "assess": 7, "export": 8,
}  # fmt: skip
_METRES_A_DEGREE = 111_000


def run_step(step: Step, context: RunContext, accurate: bool) -> Any:
    """Check one run of a step, and give what a second run must repeat."""
    scene = after(context, *_WAY[: _STEPS_BEFORE[step.kind]])
    if step.kind == "retrieve":
        places = centres_of(true_poses(scene.views, context.input))[:, [1, 0, 2]]
        scene = scene.replace(views=scene.views.replace(gps=places / [_METRES_A_DEGREE, _METRES_A_DEGREE, 1]))
    before = digest(scene)
    result = step.run(scene, context)
    require(digest(scene) == before, "it changed its input, and must return a changed copy")
    fault = next(faults(result, step), None)
    require(not fault, f"its result is malformed: {fault}")
    pack(result)
    for part in set(step.gives) - {"assessment"} - ({"edges"} if step.kind == "link" else set()):
        given = getattr(result, {"constraints": "tracks"}.get(part, part))
        require(len(given) or not accurate, f"it declares that it gives {part}, and gave none")
    undeclared = undeclared_writes(scene, result, step)
    require(not undeclared, f"it writes {' and '.join(undeclared)}, and does not declare so")
    if accurate:
        _check_conventions(result, context.input)
    if isinstance(step, Exporter):
        files = sorted(path.relative_to(context.staging).as_posix() for path in context.staging.rglob("*"))
        require(files and set(step.files) <= set(files), "it did not write its files to the folder that it was given")
        return files
    return result.replace(views=result.views.replace(path=result.views.name)) if isinstance(step, Source) else result


def _check_conventions(scene: Scene, folder: Path) -> None:
    if len(scene.poses):
        score = auc(pair_errors(scene.poses.cam_from_world, true_poses(scene.views, folder)), 20)
        require(score > 75, f"its poses score {score:.0f} of 100: are they cam_from_world, with y down and z forward?")
    if (real := ~scene.tracks.virtual[scene.tracks.point]).any():
        error = np.median(scene.bundle.errors[real])
        require(error < 3, f"its points project {error:.0f} pixels from their observations")
