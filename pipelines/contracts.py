"""What must hold of the Scene that a step returns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from recon.core import Array, Cameras, Candidates, Edges, Poses, Scene, Step, Tracks, Views
from recon.pipelines.packing import digest

_TYPES = {"views": Views, "cameras": Cameras, "candidates": Candidates, "edges": Edges, "poses": Poses}


def faults(scene: Any, step: Step) -> Iterator[str]:
    """Each way in which a step's result is malformed. Later checks rely on earlier ones: stop at the first."""
    if not isinstance(scene, Scene):
        yield f"it is {type(scene).__name__}, not a Scene"
    for part, expected in (_TYPES | {"tracks": Tracks}).items():
        table = getattr(scene, part)
        if not isinstance(table, expected):
            yield f"{part} is {type(table).__name__}, not {expected.__name__}"
        for name, column in table.fields().items():
            if not isinstance(column, np.ndarray) or not column.ndim:
                yield f"{part}.{name} is not an array"
            if part in _TYPES and len(column) != len(table):
                yield f"{part}.{name} has {len(column)} rows, not {len(table)}"
    count, poses, tracks = len(scene.views), scene.poses, scene.tracks
    if not _indexes(scene.views.camera, len(scene.cameras)):
        yield "a view's camera does not exist"
    if not (np.isfinite(scene.cameras.params).all() and (scene.cameras.params[:, :2] > 0).all()):
        yield "a camera's parameters are not finite, or its focal length is not positive"
    if not all(_indexes(indices, count) for indices in (scene.candidates.pairs, scene.edges.pairs, tracks.view)):
        yield "a pair or an observation names a view that does not exist"
    if not all(_indexes(model.view, count) and are_rigid(model.cam_from_local) for model in scene.locals):
        yield "a local model names a view that does not exist, or has a pose that is not rigid"
    if (len(poses) or "poses" in (*step.gives, *step.needs)) and poses.cam_from_world.shape != (count, 3, 4):
        yield f"poses.cam_from_world has the shape {poses.cam_from_world.shape}, not {(count, 3, 4)}"
    if not are_rigid(poses.cam_from_world[poses.posed]):
        yield "a pose is not a rotation and a finite translation"
    observations = len(tracks.view)
    if len(tracks.offsets) != len(tracks) + 1 or tracks.offsets[-1] != observations or (tracks.lengths < 0).any():
        yield "tracks.offsets does not match the points and observations"
    if tracks.pixels.shape != (observations, 2) or len(tracks.weight) != observations or tracks.xyz.shape[1:] != (3,):
        yield "the columns of tracks have the wrong shapes"
    if not (np.isfinite(tracks.xyz).all() and np.isfinite(tracks.pixels).all()):
        yield "a track's point or pixel is not finite"
    if observations and not (len(poses) and poses.posed[tracks.view].all()):
        yield "a track is observed in a view that has no pose"
    if "assessment" in step.gives and (not scene.assessment or np.shape(scene.assessment.flags) != (count,)):
        yield "the assessment does not have a flag for each view"


def undeclared_writes(before: Scene, after: Scene, step: Step) -> list[str]:
    """The parts of the Scene that a step has changed, and lists under neither `gives` nor `changes`."""
    declared = {*step.gives, *step.changes, "notes", "extras"}
    if "views" in declared:
        declared.add("cameras")
    if "cameras" in declared:  # which views share one is part of the cameras
        before = before.replace(views=before.views.replace(camera=after.views.camera))
    if "constraints" in declared:
        points = [(t.xyz[~t.virtual], t.pixels[~t.virtual[t.point]]) for t in (before.tracks, after.tracks)]
        if digest(points[0]) == digest(points[1]):
            declared.add("tracks")
    old, new = before.fields(), after.fields()
    return [
        part
        for part in new
        if part not in declared and new[part] is not old[part] and digest(new[part]) != digest(old[part])
    ]


def are_rigid(poses: Array) -> bool:
    """Whether each 3x4 matrix is a proper rotation and a finite translation."""
    rotations = poses[:, :, :3]
    return bool(
        np.isfinite(poses).all()
        and np.allclose(rotations @ rotations.swapaxes(1, 2), np.eye(3), atol=1e-4)
        and (np.linalg.det(rotations) > 0).all()
    )


def _indexes(indices: Array, count: int) -> bool:
    return not indices.size or (indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < count)
