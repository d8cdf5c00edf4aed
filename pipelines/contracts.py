"""Checking the Scene that a step returns: that it is well formed, and changed only where the step declares."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from recon.core import Array, Cameras, Candidates, Edges, Poses, Scene, Step, Tracks, Views
from recon.pipelines.digests import digest

_TABLE_TYPES = {
    "views": Views,
    "cameras": Cameras,
    "candidates": Candidates,
    "edges": Edges,
    "poses": Poses,
    "tracks": Tracks,
}
_ORTHONORMALITY_TOLERANCE = 1e-4  # of the entries of R R^T, loose enough for rotations in single precision


def faults(scene: Any, step: Step) -> Iterator[str]:
    """Yield a description of each way in which the result of `step` is malformed.

    Later checks rely on earlier ones, so ask only for the first.
    """
    if not isinstance(scene, Scene):
        yield f"it is {type(scene).__name__}, not a Scene"
    yield from _table_faults(scene)
    yield from _camera_faults(scene)
    yield from _view_index_faults(scene)
    yield from _pose_faults(scene, required="poses" in (*step.gives, *step.needs))
    yield from _track_faults(scene.tracks, scene.poses)
    if "assessment" in step.gives:
        yield from _assessment_faults(scene)


def undeclared_writes(before: Scene, after: Scene, step: Step) -> list[str]:
    """Return the parts of the Scene that a step has changed, but lists in neither `gives` nor `changes`."""
    declared = {*step.gives, *step.changes, "notes", "extras"}
    if "views" in declared:
        declared.add("cameras")
    if "cameras" in declared:  # which views share a camera counts as part of the cameras
        before = before.replace(views=before.views.replace(camera=after.views.camera))
    if "constraints" in declared and _digest_real_tracks(before.tracks) == _digest_real_tracks(after.tracks):
        declared.add("tracks")
    old = before.fields()
    new = after.fields()
    replaced = [part for part in new if part not in declared and new[part] is not old[part]]
    return [part for part in replaced if digest(new[part]) != digest(old[part])]


def are_rigid(poses: Array) -> bool:
    """Whether all of (n, 3, 4) poses consist of a proper rotation and a finite translation."""
    if not np.isfinite(poses).all():
        return False
    rotations = poses[:, :, :3]
    are_orthonormal = np.allclose(rotations @ rotations.swapaxes(1, 2), np.eye(3), atol=_ORTHONORMALITY_TOLERANCE)
    return bool(are_orthonormal and (np.linalg.det(rotations) > 0).all())


def _table_faults(scene: Scene) -> Iterator[str]:
    for part, expected in _TABLE_TYPES.items():
        table = getattr(scene, part)
        if not isinstance(table, expected):
            yield f"{part} is {type(table).__name__}, not {expected.__name__}"
        for name, column in table.fields().items():
            if not isinstance(column, np.ndarray) or not column.ndim:
                yield f"{part}.{name} is not an array"
            if part != "tracks" and len(column) != len(table):  # tracks also have a row for each observation
                yield f"{part}.{name} has {len(column)} rows, not {len(table)}"


def _camera_faults(scene: Scene) -> Iterator[str]:
    if not _are_valid_indices(scene.views.camera, len(scene.cameras)):
        yield "a view's camera does not exist"
    params = scene.cameras.params
    if not (np.isfinite(params).all() and (params[:, :2] > 0).all()):
        yield "a camera's parameters are not finite, or its focal length is not positive"


def _view_index_faults(scene: Scene) -> Iterator[str]:
    view_count = len(scene.views)
    for indices in (scene.candidates.pairs, scene.edges.pairs, scene.tracks.view):
        if not _are_valid_indices(indices, view_count):
            yield "a pair or an observation names a view that does not exist"
    for model in scene.locals:
        if not (_are_valid_indices(model.view, view_count) and are_rigid(model.cam_from_local)):
            yield "a local model names a view that does not exist, or has a pose that is not rigid"


def _pose_faults(scene: Scene, required: bool) -> Iterator[str]:
    poses = scene.poses
    shape = (len(scene.views), 3, 4)
    if (len(poses) or required) and poses.cam_from_world.shape != shape:
        yield f"poses.cam_from_world has the shape {poses.cam_from_world.shape}, not {shape}"
    if not are_rigid(poses.cam_from_world[poses.posed]):
        yield "a pose is not a rotation and a finite translation"


def _track_faults(tracks: Tracks, poses: Poses) -> Iterator[str]:
    observations = len(tracks.view)
    if len(tracks.offsets) != len(tracks) + 1 or tracks.offsets[-1] != observations or (tracks.lengths < 0).any():
        yield "tracks.offsets does not match the points and observations"
    if tracks.pixels.shape != (observations, 2) or len(tracks.weight) != observations or tracks.xyz.shape[1:] != (3,):
        yield "the columns of tracks have the wrong shapes"
    if not (np.isfinite(tracks.xyz).all() and np.isfinite(tracks.pixels).all()):
        yield "a track's point or pixel is not finite"
    if observations and not (len(poses) and poses.posed[tracks.view].all()):
        yield "a track is observed in a view that has no pose"


def _assessment_faults(scene: Scene) -> Iterator[str]:
    if not scene.assessment or np.shape(scene.assessment.flags) != (len(scene.views),):
        yield "the assessment does not have a flag for each view"


def _digest_real_tracks(tracks: Tracks) -> str:
    is_real = ~tracks.virtual
    return digest([tracks.xyz[is_real], tracks.pixels[is_real[tracks.point]]])


def _are_valid_indices(indices: Array, count: int) -> bool:
    return not indices.size or (indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < count)
