"""Bringing the records of an older stored format up to the present one."""

from typing import Any

import numpy as np

from recon.core import Array, Candidates, PairStatus, Scene, TrackKind, Views

_SOURCES_OF_FORMAT_1 = ("auto", "folder", "video", "model", "rendered")


def migrate(record: str, fields: dict[str, Any], version: int) -> dict[str, Any]:
    """The present fields of a record, from those that it had in format `version`."""
    if version == 1 and record == "Candidates":
        # It marked an untried pair with -1 inliers and a suspected one with `aside`, and kept no two-view geometry.
        inliers, suspected = fields["inliers"], fields["aside"]
        cases = [inliers < 0, inliers == 0, suspected]
        status = np.select(cases, [PairStatus.UNTRIED, PairStatus.REJECTED, PairStatus.SUSPECTED], PairStatus.VERIFIED)
        kept = {"effort": fields["effort"], "confidence": fields["trust"], "inliers": inliers.clip(0), "status": status}
        return Candidates.untried(fields["pairs"], fields["score"]).fields() | kept
    if version == 1 and record == "LocalModel":
        return fields | {"triangulated": fields["backbone"] == "geometric"}
    if version == 1 and record == "Views":
        return Views.listed(**_rename(fields, turn="exif_orientation", pose_doubt="pose_std")).fields()
    if version == 1 and record == "Cameras":
        return _rename(fields, doubt="focal_std")
    if version == 1 and record == "Tracks":  # the name of a track's set told its kind
        kind = np.select([fields["name"] == "virtual", fields["name"] == "rays"], [TrackKind.VIRTUAL, TrackKind.RAY])
        return fields | {"kind": kind.astype(np.int8)}
    return fields


def _rename(fields: dict[str, Any], **new_names: str) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in fields.items()}


def photo_digests_of_format_1(scene: Scene) -> Array:
    """(views,) the digests of the views' files. Format 1 has none, but recon's own sources used them as keys."""
    sources = [step["name"] for step in scene.extras["run"]["steps"] if step["kind"] == "source"]
    return scene.views.key if set(sources) <= set(_SOURCES_OF_FORMAT_1) else np.full(len(scene.views), "")
