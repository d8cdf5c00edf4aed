"""Converting the records of an older format of scene.recon to the current one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from recon.core import Array, Candidates, PairStatus, Scene, TrackKind, Views

Fields = dict[str, Any]
"""A record's values by their fields' names."""

_SOURCES_OF_FORMAT_1 = ("auto", "folder", "video", "model", "rendered")


def migrate(record: str, fields: Fields, version: int) -> Fields:
    """Convert the fields that the record class named `record` had in format `version` to those that it has now."""
    if version == 1 and record in _FROM_FORMAT_1:
        return _FROM_FORMAT_1[record](fields)
    return fields


def photo_digests_of_format_1(scene: Scene) -> Array:
    """Return (views,) str: the digest of each view's files, or empty strings if that cannot be known.

    Format 1 does not store them, but the built-in sources used them as the views' keys.
    """
    sources = [step["name"] for step in scene.extras["run"]["steps"] if step["kind"] == "source"]
    if all(source in _SOURCES_OF_FORMAT_1 for source in sources):
        return scene.views.key
    return np.full(len(scene.views), "")


def _migrate_views(fields: Fields) -> Fields:
    return Views.listed(**_rename(fields, turn="exif_orientation", pose_doubt="pose_std")).fields()


def _migrate_cameras(fields: Fields) -> Fields:
    return _rename(fields, doubt="focal_std")


def _migrate_candidates(fields: Fields) -> Fields:
    """Format 1 gave an untried pair -1 inliers, marked a suspected one as `aside`, and kept no two-view geometry."""
    inliers = fields["inliers"]
    status = np.select(
        [inliers < 0, inliers == 0, fields["aside"]],
        [PairStatus.UNTRIED, PairStatus.REJECTED, PairStatus.SUSPECTED],
        default=PairStatus.VERIFIED,
    )
    defaults = Candidates.untried(fields["pairs"], fields["score"]).fields()
    known = {"effort": fields["effort"], "confidence": fields["trust"], "inliers": inliers.clip(0), "status": status}
    return defaults | known


def _migrate_local_model(fields: Fields) -> Fields:
    """In format 1, only the backbone `geometric` triangulated its models."""
    return fields | {"triangulated": fields["backbone"] == "geometric"}


def _migrate_tracks(fields: Fields) -> Fields:
    """In format 1, the name of a track's set gave its kind."""
    name = fields["name"]
    kind = np.select([name == "virtual", name == "rays"], [TrackKind.VIRTUAL, TrackKind.RAY], default=TrackKind.REAL)
    return fields | {"kind": kind.astype(np.int8)}


def _rename(fields: Fields, **new_names: str) -> Fields:
    return {new_names.get(name, name): value for name, value in fields.items()}


_FROM_FORMAT_1: dict[str, Callable[[Fields], Fields]] = {
    "Views": _migrate_views,
    "Cameras": _migrate_cameras,
    "Candidates": _migrate_candidates,
    "LocalModel": _migrate_local_model,
    "Tracks": _migrate_tracks,
}
