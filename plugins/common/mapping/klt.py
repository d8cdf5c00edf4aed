"""KLT tracking through consecutive frames. Only two frames are in memory at a time.

Pyramidal Lucas-Kanade predicts each step, on the frames at half size. Aligning the patch that a point was detected with
then removes the drift that the steps alone would gather as the point comes nearer.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from recon.core import Array, Context, Tracks, View
from recon.geometry.arrays import Table, norm
from recon.geometry.patches import SIDE, align_patches, cut_patches, patch_steps, upright_warps
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area

_WORKING_AREA_PX = 500_000  # larger frames are scaled down to this; lengths in pixels are at that size
_MIN_TRACK_FRAMES = 3  # shorter tracks are dropped
_MIN_SIGMA_PX = 0.25  # the standard deviation of a position under perfect alignment

# Detection, on the frame at half size.
_REFILL_FRACTION = 0.85  # of the points after the last detection: when no more survive, corners are detected again
_MIN_CORNER_RESPONSE = 2e-4  # the smaller eigenvalue of the gradients, on OpenCV's scale
_BORDER_HALF_PX = 4  # no corner is nearer to the edge
_SUPPRESSION_WINDOW_HALF_PX = 5  # a corner is the strongest response in a window of this side
_CELLS_PER_POINT = 1.3  # of the grid that spreads the corners; some cells have none
_MIN_CELL_SIDE_HALF_PX = 3

# Tracking.
_FLOW_WINDOW_HALF_PX = 8
_FLOW_PYRAMID_LEVELS = 3
_FLOW_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05  # stop after 8 steps, or one under 0.05 px
_LOST_POSITION_PX = -100.0  # outside any image
_MIN_CORRELATION = 0.85  # of a point's patch with the image, once aligned
_MAX_CORRECTION_PX = 3  # how far that alignment may move a point from its prediction
_MAX_SCALE_CHANGE = 2.2  # the factor by which a patch may have grown or shrunk since its detection

# Recovery, after blur or a jolt.
_MIN_TRACKED_FRACTION = 0.6  # of the points: if no more are found again, the rest are sought with a wider window
_RECOVERY_WINDOW_HALF_PX = 16
_MIN_POINTS_FOR_VELOCITY = 11  # tracked points, for their median velocity to predict the others
_MAX_FORWARD_BACKWARD_ERROR_PX = 0.7  # of a recovered point
_RECOVERED_SIGMA_PX = 3 * _MIN_SIGMA_PX


@dataclass(frozen=True, eq=False)
class _TrackedPoints(Table):
    """The points that are being followed, one a row, as of the latest frame."""

    label: Array
    """(n,) the number of each point's track."""
    warp: Array
    """(n, 2, 3) the affine map from its patch to the frame."""
    patch: Array
    """Its appearance when it was detected."""
    velocity: Array
    """(n, 2) in pixels a frame."""
    sigma: Array
    """(n,) the standard deviation of its position, in pixels."""

    @classmethod
    def start(cls, image: Array, pixels: Array, label: Array, velocity: Array, sigma: float = _MIN_SIGMA_PX) -> Self:
        """Start to follow the patches around some pixels, with one velocity for all or one for each."""
        warp = upright_warps(pixels)
        velocity = np.full(pixels.shape, velocity)
        return cls(label, warp, cut_patches(image, warp), velocity, np.full(len(pixels), sigma))

    @classmethod
    def empty(cls) -> Self:
        """No points."""
        return cls.start(np.zeros((2, 2), np.uint8), np.empty((0, 2)), np.empty(0, int), np.zeros(2))

    @property
    def pixels(self) -> Array:
        """(n, 2) each point's position."""
        return self.warp[:, :, 2]


def track_points(context: Context, views: list[View], count: int) -> Tracks:
    """Track corners through consecutive views, about `count` at a time.

    The tracks have no points yet. Their `view` is an index into `views`, and their `pixels` are at full size.
    """
    size = size_with_area(views[0].size, _WORKING_AREA_PX)
    points = _TrackedPoints.empty()
    previous_half = None
    next_label = 0
    count_after_detection = 0
    observations = []
    for frame, view in enumerate(views):
        image = read_grey(view, size)
        mask = read_mask(view, size)
        half = cv2.pyrDown(image)
        if previous_half is not None and len(points):
            points = _track_into_frame(points, previous_half, half, image)
        if mask is not None:
            x, y = points.pixels.astype(int).T
            points = points.select(mask[y, x])

        if len(points) <= _REFILL_FRACTION * count_after_detection:
            corners = _detect_corners(half, mask, points.pixels, count)
            points = _add_points(points, image, corners, next_label)
            next_label += len(corners)
            count_after_detection = len(points)

        scale = np.divide(view.size, size)
        weight = 1 / (points.sigma * scale[0])
        observations.append((points.label, np.full(len(points), frame), points.pixels * scale, weight))
        previous_half = half

    tracks = Tracks.from_parts(observations)
    return tracks.select(tracks.lengths >= min(_MIN_TRACK_FRAMES, len(views)))


def _add_points(points: _TrackedPoints, image: Array, corners: Array, first_label: int) -> _TrackedPoints:
    """Start a track at each corner, with the median velocity of the present points."""
    velocity = np.median(points.velocity, axis=0) if len(points) else np.zeros(2)
    labels = first_label + np.arange(len(corners))
    return _TrackedPoints.concatenate([points, _TrackedPoints.start(image, corners, labels, velocity)])


def _track_into_frame(points: _TrackedPoints, previous_half: Array, half: Array, image: Array) -> _TrackedPoints:
    """Return the points that are found again in the next frame, given as `image` and at `half` size."""
    gain = (cv2.mean(half)[0] + 1) / (cv2.mean(previous_half)[0] + 1)
    previous_half = cv2.convertScaleAbs(previous_half, alpha=gain)  # Lucas-Kanade expects one exposure
    predicted = _follow_flow(previous_half, half, points.pixels, points.velocity, _FLOW_WINDOW_HALF_PX)
    moved, found = _align_points(points, image, predicted)
    tracked = moved.select(found)
    if found.mean() > _MIN_TRACKED_FRACTION:
        return tracked

    velocity = np.median(tracked.velocity, axis=0) if len(tracked) >= _MIN_POINTS_FOR_VELOCITY else np.zeros(2)
    recovered = _recover_points(points.select(~found), velocity, previous_half, half, image)
    return _TrackedPoints.concatenate([tracked, recovered])


def _align_points(points: _TrackedPoints, image: Array, predicted: Array) -> tuple[_TrackedPoints, Array]:
    """Align each point's patch from its predicted position. Return the moved points, and the mask of those found."""
    warp = points.warp.copy()
    warp[:, :, 2] = predicted
    warp, correlation, alignment_sigma = align_patches(image, points.patch, warp)
    pixels = warp[:, :, 2]
    scale = patch_steps(warp)

    found = correlation > _MIN_CORRELATION
    found &= norm(pixels - predicted) < _MAX_CORRECTION_PX
    found &= np.abs(np.log(scale)) < np.log(_MAX_SCALE_CHANGE)
    found &= _patch_fits(image, pixels)
    sigma = np.hypot(alignment_sigma, _MIN_SIGMA_PX) * scale.clip(1)
    return points.replace(warp=warp, velocity=pixels - points.pixels, sigma=sigma), found


def _recover_points(
    lost: _TrackedPoints, velocity: Array, previous_half: Array, half: Array, image: Array
) -> _TrackedPoints:
    """Keep the lost points that a wider window follows forward and back again, with their patches as they now look."""
    forward = _follow_flow(previous_half, half, lost.pixels, velocity, _RECOVERY_WINDOW_HALF_PX)
    backward = _follow_flow(half, previous_half, forward, -velocity, _RECOVERY_WINDOW_HALF_PX)
    found = (norm(backward - lost.pixels) < _MAX_FORWARD_BACKWARD_ERROR_PX) & _patch_fits(image, forward)
    motion = forward - lost.pixels
    return _TrackedPoints.start(image, forward[found], lost.label[found], motion[found], _RECOVERED_SIGMA_PX)


def _follow_flow(first_half: Array, second_half: Array, pixels: Array, velocity: Array, window: int) -> Array:
    """Move pixels by pyramidal Lucas-Kanade between two frames at half size, starting from their velocity."""
    end, status, _ = cv2.calcOpticalFlowPyrLK(
        first_half,
        second_half,
        _to_half_size(pixels),
        _to_half_size(pixels + velocity),
        winSize=(window, window),
        maxLevel=_FLOW_PYRAMID_LEVELS,
        criteria=_FLOW_CRITERIA,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return np.where(status > 0, _from_half_size(end), _LOST_POSITION_PX)


def _to_half_size(pixels: Array) -> Array:
    """Convert pixels to OpenCV's coordinates, with the top-left centre at (0, 0), in the frame at half size."""
    return np.ascontiguousarray((pixels - 0.5) / 2, np.float32)


def _from_half_size(coordinates: Array) -> Array:
    return 2.0 * coordinates + 0.5


def _patch_fits(image: Array, pixels: Array) -> Array:
    """Mask the pixels whose patch lies inside the image."""
    height, width = image.shape
    margin = SIDE / 2
    return np.all((pixels > margin) & (pixels < [width - margin, height - margin]), axis=1)


def _detect_corners(half: Array, mask: Array | None, tracked: Array, count: int) -> Array:
    """Find Shi-Tomasi corners away from the `tracked` pixels, at most one a grid cell, to make up `count` points."""
    response = cv2.cornerMinEigenVal(half, 3)
    border = _BORDER_HALF_PX
    response[:border] = response[-border:] = 0
    response[:, :border] = response[:, -border:] = 0
    if mask is not None:
        response *= mask[::2, ::2]

    cell_area = response.size / (_CELLS_PER_POINT * count)
    cell_side = max(round(cell_area**0.5), _MIN_CELL_SIDE_HALF_PX)
    occupied = np.zeros(response.shape, np.uint8)
    x, y = (tracked / 2).astype(int).T
    occupied[y, x] = 1
    response *= 1 - _dilate(occupied, cell_side + 1)
    response *= response >= _dilate(response, _SUPPRESSION_WINDOW_HALF_PX)

    max_corners = max(count - len(tracked), 0)
    return _from_half_size(_pick_cell_maxima(response, cell_side, max_corners))


def _pick_cell_maxima(response: Array, side: int, max_corners: int) -> Array:
    """The x and y of the strongest response in each of the strongest cells of a grid."""
    rows, columns = np.floor_divide(response.shape, side)
    cropped = response[: rows * side, : columns * side]
    cells = cropped.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows * columns, -1)
    strength = cells.max(1)
    count = min(max_corners, int(np.count_nonzero(strength > _MIN_CORNER_RESPONSE)))
    best = np.argsort(-strength, kind="stable")[:count]
    row, column = np.divmod(best, columns)
    y, x = np.divmod(cells[best].argmax(1), side)
    return np.column_stack([column * side + x, row * side + y])


def _dilate(image: Array, side: int) -> Array:
    return cv2.dilate(image, np.ones((side, side), np.uint8))
