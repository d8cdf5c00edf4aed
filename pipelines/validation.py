"""Checking that a scene.recon holds a Scene that exporters can work on, which a correct checksum does not show.

Each `_..._faults` function yields descriptions of what is wrong. Later checks rely on earlier ones, so only the first
description may be asked for.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from recon.core import Assessment, Cameras, Exporter, LocalModel, Note, Scene, TrackKind, Tracks, Views
from recon.core.privacy import find_paths
from recon.geometry.arrays import Record, Table
from recon.geometry.cameras import CameraModel
from recon.pipelines.contracts import faults
from recon.plugins.common.results.world_frames import WORLD_FRAMES_KEY

_TABLES = ("views", "cameras", "candidates", "edges", "poses", "tracks", "inputs")
_ACCEPTED_DTYPE_KINDS = {"f": "fiu", "i": "iu"}  # for a column of floats or integers; any other must match exactly
_EXIF_ORIENTATIONS = range(1, 9)
_MAX_IMAGE_SIDE_PX = 1_000_000  # larger than any photo, so that a larger size is damage


def find_stored_fault(stored: Any) -> str | None:
    """Describe the first fault in the unpacked content of a scene.recon, or return None if it has none."""
    with np.errstate(all="ignore"):
        return next(_stored_faults(stored), None)


def _stored_faults(stored: Any) -> Iterator[str]:
    if not (isinstance(stored, dict) and isinstance(stored.get("scene"), Scene)):
        yield "it holds no Scene"
    scene = stored["scene"]
    yield from _structure_faults(scene)
    exporter: Any = Exporter
    yield from faults(scene, exporter)
    yield from _value_faults(scene)
    yield from _note_faults(scene.notes)
    yield from _assessment_faults(scene.assessment, len(scene.views))
    yield from _run_record_faults(scene.extras)
    if "photos" in stored and not _is_array(stored["photos"], "U", len(scene.views)):
        yield "it does not have a digest for each photo"
    yield from _file_name_faults(scene, stored.get("out", ""))


def _structure_faults(scene: Scene) -> Iterator[str]:
    """Compare the types and shapes of a scene's parts with those of a minimal valid one."""
    one_view = Views.listed(name=[""], path=[""], key=[""], size=[[1, 1]], camera=[0])
    template = Scene(one_view, Cameras.guessed((1, 1)))
    for part in _TABLES:
        yield from _column_faults(getattr(scene, part), getattr(template, part), part)
    if not _is_sequence_of(scene.locals, LocalModel):
        yield "its local models are of another type"
    for model in scene.locals:
        yield from _local_model_faults(model, template)
    if len(scene.poses) != len(scene.views) or not len(scene.views):
        yield "it does not have a pose for each view"
    yield from _track_faults(scene.tracks)


def _column_faults(table: Any, template: Record, part: str) -> Iterator[str]:
    if not isinstance(table, type(template)):
        yield f"{part} is {type(table).__name__}, not {type(template).__name__}"
    for name, expected in template.fields().items():
        column = getattr(table, name)
        dtype_kinds = _ACCEPTED_DTYPE_KINDS.get(expected.dtype.kind, expected.dtype.kind)
        if not _is_array(column, dtype_kinds, None, *expected.shape[1:]):
            yield f"{part}.{name} is not an array of the right type and shape"
        if isinstance(table, Table) and len(column) != len(table):
            yield f"{part}.{name} has {len(column)} rows, not {len(table)}"


def _local_model_faults(model: LocalModel, template: Scene) -> Iterator[str]:
    if not (_is_array(model.view, "iu", None) and len(model) and isinstance(model.backbone, str)):
        yield "a local model has no views or no backbone"
    yield from _column_faults(model.cameras, template.cameras, "a local model's cameras")
    count = len(model)
    if not (_is_array(model.cam_from_local, "fiu", count, 3, 4) and len(model.cameras) == count):
        yield "a local model does not have a pose and a camera for each view"
    for grid in (model.depth, model.confidence):
        if not (_is_array(grid, "fiub", count, None, None) and grid.size):
            yield "a local model does not have a depth map for each view"
    if model.rays is not None and not _is_array(model.rays, "f", count, None, None, 4):
        yield "a local model's rays have the wrong shape"
    if model.tracks is not None:
        yield from _column_faults(model.tracks, template.tracks, "a local model's tracks")
        yield from _track_faults(model.tracks)


def _track_faults(tracks: Tracks) -> Iterator[str]:
    offsets = tracks.offsets
    if not len(tracks.name) == len(tracks.kind) == len(tracks) or len(offsets) != len(tracks) + 1:
        yield "the tracks' columns differ in length"
    if offsets[0] != 0 or offsets[-1] != len(tracks.view) or (offsets[1:] < offsets[:-1]).any():
        yield "the tracks' offsets do not match their observations"
    if not np.isin(tracks.kind, list(TrackKind)).all():
        yield "a track has an unknown kind"


def _value_faults(scene: Scene) -> Iterator[str]:
    views = scene.views
    component = scene.poses.component
    labels = np.unique(component[component != -1])
    if not len(labels) or not np.array_equal(labels, np.arange(len(labels))):
        yield "its models are not numbered from 0"
    if not np.isin([views.exif_orientation, views.upright], _EXIF_ORIENTATIONS).all():
        yield "a view has no valid EXIF orientation"
    if not np.array_equal(views.size, scene.cameras.size[views.camera]):
        yield "a view does not have its camera's size"
    if views.size.min() < 1 or views.size.max() > _MAX_IMAGE_SIDE_PX:
        yield "an image has an impossible size"
    if not np.isin(scene.cameras.model, get_args(CameraModel)).all():
        yield "a camera has an unknown model"


def _note_faults(notes: Any) -> Iterator[str]:
    if not _is_sequence_of(notes, Note):
        yield "its notes are of another type"
    if not all(isinstance(note.text, str) and isinstance(note.image, str) for note in notes):
        yield "a note is not text"


def _assessment_faults(assessment: Any, view_count: int) -> Iterator[str]:
    match assessment:
        case None:
            return
        case Assessment(verdict=str(), summary=str(), advice=advice, flags=flags):
            if _is_sequence_of(advice, str) and _is_array(flags, "U", view_count):
                return
    yield "the assessment is malformed"


def _run_record_faults(extras: Any) -> Iterator[str]:
    match extras:
        case {"run": {"pipeline": str(), "input": str() | Path(), "tools": dict(tools), "steps": list(steps)} as run}:
            delegates = run.get("delegates", [])
            world_frames = extras.get(WORLD_FRAMES_KEY, [])
            is_well_formed = (
                _is_sequence_of(world_frames, dict)
                and _is_sequence_of(delegates, dict)
                and all(map(_is_stage_record, [*tools.values(), *steps, *delegates]))
                and _fits_json([run, world_frames])
            )
            if not is_well_formed:
                yield "the record of the run is malformed"
        case _:
            yield "it has no record of the run"


def _file_name_faults(scene: Scene, former_out: Any) -> Iterator[str]:
    names = [former_out]
    for column in (scene.views.name, scene.views.path, scene.views.mask):
        names += column.tolist()
    names += [str(path) for path in find_paths(scene.extras["run"])]
    if not all(map(_is_file_name, names)):
        yield "it names a file that cannot exist"


def _is_stage_record(value: Any) -> bool:
    match value:
        case {"kind": str(), "name": str(), "options": dict()}:
            return True
    return False


def _fits_json(value: Any) -> bool:
    """Whether JSON can hold a value, with its paths as text."""
    try:
        json.dumps(value, default=os.fspath)
    except (TypeError, RecursionError):
        return False
    return True


def _is_array(value: Any, dtype_kinds: str, *shape: int | None) -> bool:
    """Whether a value is an array with one of these kinds of dtype and this shape, in which None is any length."""
    if not (isinstance(value, np.ndarray) and value.ndim == len(shape)):
        return False
    has_shape = all(wanted in (None, side) for wanted, side in zip(shape, value.shape, strict=True))
    return has_shape and value.dtype.kind in dtype_kinds and value.dtype.isnative


def _is_sequence_of(values: Any, cls: type) -> bool:
    return isinstance(values, tuple | list) and all(isinstance(value, cls) for value in values)


def _is_file_name(name: Any) -> bool:
    try:
        return isinstance(name, str) and b"\0" not in os.fsencode(name)
    except UnicodeError:
        return False
