"""The data of the report's 3D view: a sample of the points, the cameras' frusta, and thumbnails."""

import base64
from typing import Any

import cv2
import numpy as np

from recon.core import Context, View, Views
from recon.geometry.arrays import norm, spaced_indices
from recon.geometry.orientation import orient_image
from recon.geometry.poses import centres_of, invert, transform
from recon.plugins.common.images.reading import encode_jpeg, read_colour, read_mask, size_with_area
from recon.plugins.common.results.models import Model

_MAX_POINTS = 40_000  # of each model
_MAX_POINT_DISTANCE_MEDIANS = 4  # points farther from their camera would shrink the rest of the plot
_FRUSTUM_LENGTH_MEDIANS = 0.07  # also in units of the points' median distance
_MAX_THUMBNAILS = 400  # of all models together
_MAX_THUMBNAIL_AREA_PX = 60_000
_MAX_TOTAL_THUMBNAIL_AREA_PX = 12_000_000
_THUMBNAIL_JPEG_QUALITY = 70
_UNIT_SQUARE = ((0, 0), (1, 0), (1, 1), (0, 1))


def build_drawing(model: Model, context: Context, total_views: int) -> dict[str, Any]:
    """Return what page.js draws of one model, in a scene of `total_views` views.

    `points` is (3, m) float32 and `colours` (m, 3) uint8, both in base64. `centres` (n, 3) and `corners` (n, 4, 3) are
    the frusta, as lists. `photos` has base64 JPEGs by view index. The origin is the mean camera centre, because the
    model's own coordinates could reveal where on the Earth it is.
    """
    origin = centres_of(model.bundle.cam_from_world).mean(0)
    bundle = model.recentre(origin).bundle
    centres = centres_of(bundle.cam_from_world)
    tracks = bundle.tracks

    first_view = tracks.view[tracks.offsets[:-1]]
    distances = norm(tracks.xyz - centres[first_view])
    scale = float(np.median(distances) if len(tracks) else norm(np.ptp(centres, axis=0)))
    near = np.flatnonzero(distances < _MAX_POINT_DISTANCE_MEDIANS * scale)
    shown = near[spaced_indices(len(near), _MAX_POINTS)]

    image_corners = np.array(_UNIT_SQUARE) * model.views.size[:, None]
    corners_in_camera = bundle.cameras.rays(bundle.camera[:, None], image_corners) * _FRUSTUM_LENGTH_MEDIANS * scale
    corners = transform(invert(bundle.cam_from_world)[:, None], corners_in_camera)
    thumbnails = _make_thumbnails(model.views, context, total_views)
    return {
        "points": _to_base64(tracks.xyz[shown].T.astype("<f4").tobytes()),
        "colours": _to_base64(model.sample_colours(context)[shown].tobytes()),
        "centres": centres.round(5).tolist(),
        "corners": corners.round(5).tolist(),
        "photos": thumbnails,
    }


def _make_thumbnails(views: Views, context: Context, total_views: int) -> dict[int, str]:
    count = max(1, _MAX_THUMBNAILS * len(views) // total_views)
    rows = spaced_indices(len(views), count)
    area = min(_MAX_THUMBNAIL_AREA_PX, _MAX_TOTAL_THUMBNAIL_AREA_PX / min(total_views, _MAX_THUMBNAILS))
    # A view's cache key does not cover `upright`, so that is an argument of its own.
    tasks = ((views[row], int(views.upright[row]), area) for row in rows)
    thumbnails = context.map("thumbnails", _cached_thumbnail, tasks)
    return dict(zip(rows.tolist(), thumbnails, strict=True))


def _cached_thumbnail(context: Context, view: View, upright: int, area: float) -> str:
    return context.remember(_encode_thumbnail, view, upright, area)


def _encode_thumbnail(context: Context, view: View, upright: int, area: float) -> str:
    size = size_with_area(view.size, area)
    image = read_colour(view, size)
    is_usable = read_mask(view, size)
    if is_usable is not None:  # eroded, because a pixel on the mask's edge mixes both sides
        image = image * cv2.erode(is_usable.astype(np.uint8), None)[..., None]
    jpeg = encode_jpeg(orient_image(image, upright), _THUMBNAIL_JPEG_QUALITY)
    return _to_base64(jpeg)


def _to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
