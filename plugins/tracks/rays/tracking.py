"""Building one keyframe's ray tracks: sample its rays, match them in each neighbour, and triangulate their depth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from recon.core import Array, Context, LocalModel, Tracks, View
from recon.geometry.arrays import Record
from recon.geometry.bundle import Bundle
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area
from recon.plugins.tracks.rays.matching import match_rays, sample_rays

_IMAGE_AREA_PX = 500_000  # of the reduced images in which rays are matched
_MAX_CACHED_IMAGES = 16
_RAY_STD_PX = 0.25  # of a ray's own observation, in the reduced image
_MAX_ERROR_PX = 1.0  # in the reduced image, for a triangulated point to replace the model's depth
_MIN_TRIANGULATION_ANGLE_DEG = 1.0  # likewise


@dataclass(frozen=True, eq=False)
class Neighbourhood(Record):
    """A keyframe and the views in which its rays are matched: first adjacent keyframes, then views across loops."""

    views: list[View]
    """The keyframe, then the others."""
    model: LocalModel
    """Their poses and depth in the world frame, a row for each. Its `view` holds rows of the scene's views."""
    adjacent_count: int
    """The number of adjacent keyframes. Their poses are accurate, and those across loops are only rough."""
    predicted_rays: list[Array | None]
    """Each view's (rows, columns, 4) grid of `LocalModel.rays`, if a network predicted one."""


def track_keyframes(
    context: Context, neighbourhoods: list[Neighbourhood], count: int, max_round_trip_px: float
) -> list[Tracks]:
    """Build up to `count` ray tracks for each keyframe. Their `view` holds rows of the scene's views."""
    read_image = lru_cache(_MAX_CACHED_IMAGES)(read_grey)
    return [_track_keyframe(each, read_image, count, max_round_trip_px) for each in neighbourhoods]


def _track_keyframe(
    neighbourhood: Neighbourhood, read_image: Callable[..., Array], count: int, max_round_trip_px: float
) -> Tracks:
    views = neighbourhood.views
    model = neighbourhood.model
    sizes = [size_with_area(view.size, _IMAGE_AREA_PX) for view in views]
    images = [read_image(view, size) for view, size in zip(views, sizes, strict=True)]
    stored_width = views[0].size[0]
    reduced_width = sizes[0][0]

    mask = read_mask(views[0], sizes[0])
    pixels = sample_rays(model, images[0], mask, neighbourhood.predicted_rays[0], count)
    xyz, _ = model.lift(0, pixels)

    observations = []
    for row, predicted_rays in enumerate(neighbourhood.predicted_rays):
        if row == 0:
            matched = pixels
            weight = np.full(len(pixels), reduced_width / _RAY_STD_PX / stored_width)
        else:
            pair = model.select([0, row])
            matched, weight = match_rays(pair, (images[0], images[row]), pixels, xyz, max_round_trip_px)
        rays = np.flatnonzero(weight > 0)
        corrected = _correct_by_predicted_rays(model, row, predicted_rays, matched[rays])
        observations.append((rays, np.full(len(rays), row), corrected, weight[rays]))

    tracks = Tracks.from_parts(observations).replace(xyz=xyz)
    tracks = _refine_depths(neighbourhood, tracks, _MAX_ERROR_PX * stored_width / reduced_width)
    return tracks.replace(view=model.view[tracks.view])


def _refine_depths(neighbourhood: Neighbourhood, tracks: Tracks, max_error_px: float) -> Tracks:
    """Replace the model's points by triangulated ones where those are accurate, and drop the unmatched rays.

    If more than a third of the rays that are matched in adjacent keyframes triangulate, only these are kept.
    """
    adjacent = tracks.observed(tracks.view <= neighbourhood.adjacent_count, min_views=0)
    xyz, accurate = _triangulate_rays(neighbourhood.model, adjacent, max_error_px)
    tracks = tracks.replace(xyz=np.where(accurate[:, None], xyz, tracks.xyz))
    keep = tracks.lengths >= 2
    if accurate.sum() > (adjacent.lengths >= 2).sum() / 3:
        keep &= accurate
    return tracks.select(keep)


def _triangulate_rays(model: LocalModel, tracks: Tracks, max_error_px: float) -> tuple[Array, Array]:
    """Each track's point, and whether its inliers include the keyframe's own ray and meet at a wide enough angle."""
    bundle = Bundle(model.cam_from_local, np.arange(len(model)), model.cameras, tracks)
    xyz, is_inlier = bundle.intersect_rays(max_error_px)
    inliers = tracks.replace(xyz=xyz).observed(is_inlier, min_views=0)
    angles = bundle.replace(tracks=inliers).triangulation_angles
    has_own_ray = is_inlier[tracks.offsets[:-1]]
    return xyz, has_own_ray & (angles >= _MIN_TRIANGULATION_ANGLE_DEG)


def _correct_by_predicted_rays(model: LocalModel, row: int, predicted_rays: Array | None, pixels: Array) -> Array:
    """Move pixels to where the camera projects the rays that a network predicted for them."""
    if predicted_rays is None:
        return pixels
    grid_size = predicted_rays.shape[1::-1]
    cells = pixels / model.cameras.size[row] * grid_size - 0.5
    directions = [
        scipy.ndimage.map_coordinates(predicted_rays[..., axis].astype(float), cells.T[::-1], order=1, mode="nearest")
        for axis in range(3)
    ]
    corrected = model.cameras.project(row, np.column_stack(directions))
    inside_grid = ((cells >= 0) & (cells <= np.subtract(grid_size, 1))).all(1)
    valid = inside_grid & np.isfinite(corrected[:, 0])
    return np.where(valid[:, None], corrected, pixels)
