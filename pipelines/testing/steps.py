"""The contract of a step."""

from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Exporter, Scene, Source, Step
from recon.geometry.metrics import auc, pair_errors
from recon.geometry.poses import centres_of
from recon.pipelines.context import RunContext
from recon.pipelines.contracts import faults
from recon.pipelines.packing import digest, pack
from recon.pipelines.testing.scenes import after, require, true_poses

_WAY = ("source.auto", "retrieve.auto", "cluster.single", "merge.averaging", "tracks.sift")
_STEPS_BEFORE = {"source": 0, "retrieve": 1, "cluster": 2, "map": 2, "merge": 3, "link": 4, "tracks": 4}
_METRES_A_DEGREE = 111_000


def run_step(step: Step, context: RunContext, accurate: bool) -> Any:
    """Check one run of a step, and give what a second run must repeat."""
    scene = after(context, *_WAY[: _STEPS_BEFORE.get(step.kind, len(_WAY))])
    if step.kind == "retrieve":
        places = centres_of(true_poses(scene.views, context.input))[:, [1, 0, 2]]
        scene = scene.replace(views=scene.views.replace(gps=places / [_METRES_A_DEGREE, _METRES_A_DEGREE, 1]))
    before = digest(scene)
    result = step.run(scene, context)
    require(digest(scene) == before, "it changed its input, and must return a changed copy")
    fault = next(faults(result, step), None)
    require(not fault, f"its result is malformed: {fault}")
    pack(result)
    for part in set(step.gives) - ({"edges"} if step.kind == "link" else set()):
        given = getattr(result, {"constraints": "tracks"}.get(part, part))
        require(len(given) or not accurate, f"it declares that it gives {part}, and gave none")
    for name in {"candidates", "locals", "poses", "tracks"} - {*step.gives, *step.needs}:
        new = len(getattr(result, name)) and not len(getattr(scene, name))
        require(
            not new or (name == "tracks" and "constraints" in step.gives), f"it gives {name}, and does not declare so"
        )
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
