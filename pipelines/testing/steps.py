"""Checking one run of a step against its contract."""

from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Exporter, Scene, Source, Step
from recon.geometry.poses import centres_of
from recon.pipelines.context import RunContext
from recon.pipelines.contracts import faults, undeclared_writes
from recon.pipelines.digests import digest
from recon.pipelines.packing import pack
from recon.pipelines.testing.scenes import MIN_POSE_SCORE, after, require, score_poses, true_poses

# A step under test is given the Scene that the first few of these make.
_REFERENCE_STEPS = (
    "source.auto", "retrieve.auto", "graph.auto", "calibrate.auto", "cluster.single", "merge.averaging", "tracks.sift",
    "assess.auto",
)  # fmt: skip
_REFERENCE_STEPS_BEFORE = {
    "source": 0, "retrieve": 1, "graph": 2, "calibrate": 3, "map": 3, "cluster": 4, "merge": 5, "link": 6, "tracks": 6,
    "refine": 7, "assess": 7, "export": 8,
}  # fmt: skip
_METRES_PER_DEGREE = 111_000  # of latitude, and of longitude at the equator
_MAX_MEDIAN_ERROR_PX = 3  # points that reproject worse than this do not belong to the poses


def check_step(step: Step, context: RunContext, accurate: bool) -> Any:
    """Run a step once, raise an AssertionError if it breaks its contract, and return what a second run must repeat."""
    scene = _prepare_input(step.kind, context)
    input_digest = digest(scene)
    result = step.run(scene, context)
    require(digest(scene) == input_digest, "it changed its input, and must return a changed copy")
    fault = next(faults(result, step), None)
    require(not fault, f"its result is malformed: {fault}")
    pack(result)  # raises if the result cannot be cached
    if accurate:
        _check_given_parts(step, result)
    undeclared = undeclared_writes(scene, result, step)
    require(not undeclared, f"it writes {' and '.join(undeclared)}, and does not declare so")
    if accurate:
        _check_conventions(result, context.input)

    if isinstance(step, Exporter):
        return _check_written_files(step, context.staging)
    if isinstance(step, Source):  # its paths may lie in the output folder, which differs between the runs
        return result.replace(views=result.views.replace(path=result.views.name))
    return result


def _prepare_input(kind: str, context: RunContext) -> Scene:
    """The Scene that a step of this kind starts from. A retriever's also has GPS positions."""
    scene = after(context, *_REFERENCE_STEPS[: _REFERENCE_STEPS_BEFORE[kind]])
    if kind != "retrieve":
        return scene
    east, north, up = centres_of(true_poses(scene.views, context.input)).T
    gps = np.column_stack([north / _METRES_PER_DEGREE, east / _METRES_PER_DEGREE, up])
    return scene.replace(views=scene.views.replace(gps=gps))


def _check_given_parts(step: Step, result: Scene) -> None:
    parts = set(step.gives) - {"assessment"}  # which is no table, and is checked by `faults`
    if step.kind == "link":  # it may rightly find no new edge
        parts.discard("edges")
    for part in parts:
        given = result.tracks if part == "constraints" else getattr(result, part)
        require(len(given), f"it declares that it gives {part}, and gave none")


def _check_conventions(scene: Scene, folder: Path) -> None:
    if len(scene.poses):
        score = score_poses(scene.poses.cam_from_world, true_poses(scene.views, folder))
        require(
            score > MIN_POSE_SCORE,
            f"its poses score {score:.0f} of 100: are they cam_from_world, with y down and z forward?",
        )
    is_real = ~scene.tracks.virtual[scene.tracks.point]
    if is_real.any():
        error = np.median(scene.bundle.errors[is_real])
        require(error < _MAX_MEDIAN_ERROR_PX, f"its points project {error:.0f} pixels from their observations")


def _check_written_files(exporter: Exporter, folder: Path) -> list[str]:
    files = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    require(files and set(exporter.files) <= set(files), "it did not write its files to the folder that it was given")
    return files
