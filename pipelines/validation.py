"""Checking that a stored file holds a Scene that exporters can work on. A right checksum does not show that."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from recon.core import Assessment, Cameras, Exporter, LocalModel, Note, Scene, Tracks, Views
from recon.core.privacy import find_paths
from recon.geometry.arrays import Record, Table
from recon.geometry.cameras import CameraModel
from recon.pipelines.contracts import faults

_TABLES = ("views", "cameras", "candidates", "edges", "poses", "tracks", "inputs")
_FITTING_KINDS = {"f": "fiu", "i": "iu", "U": "U", "b": "b"}  # of NumPy's dtypes
_MAX_SIDE_PIXELS = 1_000_000


def find_stored_fault(stored: Any) -> str | None:
    """The first way in which the content of a scene.recon is malformed, if there is one."""
    with np.errstate(all="ignore"):
        return next(_faults(stored), None)


def _faults(stored: Any) -> Iterator[str]:
    """Later checks rely on earlier ones."""
    if not (isinstance(stored, dict) and isinstance(stored.get("scene"), Scene)):
        yield "it holds no Scene"
    scene = stored["scene"]
    views = Views.listed([""], [""], [""], [[1, 1]], [0])
    template = Scene(views, Cameras.guessed((1, 1)))
    for part in _TABLES:
        yield from _column_faults(getattr(scene, part), getattr(template, part), part)
    if not _is_tuple_of(scene.locals, LocalModel):
        yield "its local models are of another type"
    for model in scene.locals:
        yield from _local_model_faults(model, template)
    if len(scene.poses) != len(scene.views) or not len(scene.views):
        yield "it does not have a pose for each view"
    yield from _track_faults(scene.tracks)
    exporter: Any = Exporter
    yield from faults(scene, exporter)
    yield from _value_faults(scene)
    yield from _remark_faults(scene)
    yield from _record_faults(scene.extras)
    if "photos" in stored and not _is_array(stored["photos"], "U", len(scene.views)):
        yield "it does not have a digest for each photo"
    names = [*scene.views.name.tolist(), *scene.views.path.tolist(), *scene.views.mask.tolist(), stored.get("out", "")]
    if not all(map(_is_file_name, [*names, *map(str, find_paths(scene.extras["run"]))])):
        yield "it names a file that cannot exist"


def _column_faults(table: Any, template: Record, part: str) -> Iterator[str]:
    if not isinstance(table, type(template)):
        yield f"{part} is {type(table).__name__}, not {type(template).__name__}"
    for name, expected in template.fields().items():
        column, kinds = getattr(table, name), _FITTING_KINDS.get(expected.dtype.kind, expected.dtype.kind)
        if not _is_array(column, kinds, None, *expected.shape[1:]):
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
    grids = model.depth, model.confidence
    if not all(_is_array(grid, "fiub", count, None, None) and grid.size for grid in grids):
        yield "a local model does not have a depth map for each view"
    if not (model.rays is None or _is_array(model.rays, "f", count, None, None, 4)):
        yield "a local model's rays have the wrong shape"
    if model.tracks is not None:
        yield from _column_faults(model.tracks, template.tracks, "a local model's tracks")
        yield from _track_faults(model.tracks)


def _track_faults(tracks: Tracks) -> Iterator[str]:
    offsets, observations = tracks.offsets, len(tracks.view)
    if not len(tracks.name) == len(tracks.kind) == len(tracks) or len(offsets) != len(tracks) + 1:
        yield "the tracks' columns differ in length"
    if offsets[0] != 0 or offsets[-1] != observations or (offsets[1:] < offsets[:-1]).any():
        yield "the tracks' offsets do not match their observations"


def _value_faults(scene: Scene) -> Iterator[str]:
    views, component = scene.views, scene.poses.component
    labels = np.unique(component[component != -1])
    if not len(labels) or not np.array_equal(labels, np.arange(len(labels))):
        yield "its models are not numbered from 0"
    if not np.isin([views.exif_orientation, views.upright], range(1, 9)).all():
        yield "a view has no valid EXIF orientation"
    if not np.array_equal(views.size, scene.cameras.size[views.camera]):
        yield "a view does not have its camera's size"
    if views.size.min() < 1 or views.size.max() > _MAX_SIDE_PIXELS:
        yield "an image has an impossible size"
    if not np.isin(scene.cameras.model, get_args(CameraModel)).all():
        yield "a camera has an unknown model"


def _remark_faults(scene: Scene) -> Iterator[str]:
    if not (_is_tuple_of(scene.notes, Note) and all(_is_tuple_of((n.text, n.image), str) for n in scene.notes)):
        yield "a note is not text"
    found = scene.assessment
    if found is not None and not (
        isinstance(found, Assessment)
        and _is_tuple_of((found.verdict, found.summary), str)
        and _is_tuple_of(found.advice, str)
        and _is_array(found.flags, "U", len(scene.views))
    ):
        yield "the assessment is malformed"


def _record_faults(extras: Any) -> Iterator[str]:
    match extras:
        case {"run": {"pipeline": str(), "input": str() | Path(), "tools": dict(tools), "steps": list(steps)} as run}:
            delegates, frames = run.get("delegates", []), extras.get("level", [])
            if not (_is_tuple_of(frames, dict) and _is_tuple_of(delegates, dict)):
                yield "the record of the run is malformed"
            if not all(map(_is_stage, [*tools.values(), *steps, *delegates])) or not _is_plain([run, frames]):
                yield "the record of the run is malformed"
        case _:
            yield "it has no record of the run"


def _is_stage(value: Any) -> bool:
    match value:
        case {"kind": str(), "name": str(), "options": dict()}:
            return True
    return False


def _is_plain(value: Any) -> bool:
    """Whether JSON can hold a value, with its paths as text."""
    try:
        json.dumps(value, default=os.fspath)
    except (TypeError, RecursionError):
        return False
    return True


def _is_array(value: Any, kinds: str, *shape: int | None) -> bool:
    """Whether a value is an array with one of these kinds of dtype. A side of None may have any length."""
    if not (isinstance(value, np.ndarray) and value.ndim == len(shape)):
        return False
    has_shape = all(wanted in (None, side) for wanted, side in zip(shape, value.shape, strict=True))
    return has_shape and value.dtype.kind in kinds and value.dtype.isnative


def _is_tuple_of(values: Any, cls: type) -> bool:
    return isinstance(values, tuple | list) and all(isinstance(value, cls) for value in values)


def _is_file_name(name: Any) -> bool:
    try:
        return isinstance(name, str) and b"\0" not in os.fsencode(name)
    except UnicodeError:
        return False
