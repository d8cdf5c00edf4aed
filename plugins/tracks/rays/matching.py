"""Choosing a keyframe's rays, and matching them in another view. The weights are those of GRF-Recon."""

import math

import cv2
import numpy as np

from recon.core import Array, LocalModel
from recon.geometry.arrays import norm, rank_within
from recon.geometry.jit import kernel
from recon.geometry.patches import align_patches, cut_patches, patch_steps, upright_warps
from recon.geometry.poses import centres_of
from recon.geometry.sampling import SamplingScratch, allocate_sampling, sample_patch

# Choosing rays.
_CORNERS_PER_RAY = 4  # that are detected, to choose from
_DEPTH_CONFIDENCE_FRACTION = 0.5  # of the joint confidence; the rest is the predicted ray's
_CONFIDENCE_WEIGHT = 0.8  # in a corner's score
_DEPTH_GRADIENT_WEIGHT = 0.2
_CORNER_RANK_WEIGHT = 1e-4  # breaks ties in favour of the stronger corner
_MAX_DEPTH_GRADIENT = 0.2  # of the log depth per cell: a steeper one scores no more
_MIN_DEPTH_CONFIDENCE = 0.2  # at a ray

# The cost of a candidate match.
_RAY_DISTANCE_WEIGHT = 0.6
_GRADIENT_WEIGHT = 0.2
_PHOTOMETRIC_WEIGHT = 0.2
_UNIT_COST_ANGLE_RAD = 0.1  # the point-to-ray distance, over the range, that counts as 1
_UNIT_COST_GREY_LEVELS = 64  # the mean absolute difference that counts as 1: a wholly different patch

# The search.
_SEARCH_RADIUS_PX = 7
_PATCH_SIDE_PX = 5
_PADDED_SIDE_PX = _PATCH_SIDE_PX + 2  # with a border for the gradients
_AREA_SIDE_PX = _PADDED_SIDE_PX + 2 * _SEARCH_RADIUS_PX
_CANDIDATES = (2 * _SEARCH_RADIUS_PX + 1) * _AREA_SIDE_PX  # with unused ones between the rows, so that loops vectorise

# Accepting a match.
_MIN_CORRELATION = 0.9  # of the aligned patches
_MAX_REFINEMENT_PX = 2  # by which the sub-pixel alignment may move the best candidate
_MIN_STD_PX = 0.25  # of a match, added in quadrature to the alignment's own estimate


def sample_rays(model: LocalModel, image: Array, mask: Array | None, predicted_rays: Array | None, count: int) -> Array:
    """Choose corners of the model's first view: in each cell of a grid, the best by confidence and depth gradient.

    `image` is that view in uint8 grey at any size, `mask` has the same size, and `predicted_rays` is its grid of
    `LocalModel.rays`. Returns (n, 2) pixels of the stored image, best first, with n at most `count`.
    """
    corners = _detect_corners(image, mask, _CORNERS_PER_RAY * count)
    depth_confidence = _look_up(model.confidence[0], corners)
    confidence = depth_confidence
    if predicted_rays is not None:
        ray_confidence = _look_up(predicted_rays[..., 3], corners)
        confidence = _DEPTH_CONFIDENCE_FRACTION * depth_confidence + (1 - _DEPTH_CONFIDENCE_FRACTION) * ray_confidence

    log_depth = np.log(model.depth[0].clip(1e-9))
    gradient_map = np.hypot(*np.gradient(log_depth))
    gradient = np.minimum(_look_up(gradient_map, corners), _MAX_DEPTH_GRADIENT)
    score = _CONFIDENCE_WEIGHT * confidence + _DEPTH_GRADIENT_WEIGHT * gradient
    score -= _CORNER_RANK_WEIGHT * np.arange(len(corners))

    cell_count = 2 * count
    cell = (corners * math.sqrt(cell_count)).astype(int) @ [1, cell_count]
    candidates = np.flatnonzero((rank_within(cell, score) == 0) & (depth_confidence > _MIN_DEPTH_CONFIDENCE))
    best = candidates[np.argsort(-score[candidates])[:count]]
    return corners[best] * model.cameras.size[0]


def match_rays(
    pair: LocalModel, images: tuple[Array, Array], pixels: Array, xyz: Array, max_round_trip_px: float
) -> tuple[Array, Array]:
    """Match (n, 2) stored pixels of a model's first view in its second, near where their (n, 3) points project.

    `images` are the two views in uint8 grey at any size, and `max_round_trip_px` is in the first one's pixels. Returns
    (n, 2) stored pixels of the second view and (n,) weights: one over the standard deviation in pixels, or 0 for none.
    """
    scale = np.array([image.shape[::-1] for image in images]) / pair.cameras.size
    coarse = _search_other_view(pair, images, scale, 0, pixels, xyz)
    patches = cut_patches(images[0], upright_warps(pixels * scale[0]))
    warps, correlation, std = align_patches(images[1], patches, coarse)
    matched = np.nan_to_num(warps[:, :, 2]) / scale[1]

    centre = centres_of(pair.cam_from_local[1])
    rays = pair.cameras.rays(1, matched) @ pair.cam_from_local[1, :, :3]
    matched_xyz = centre + rays * norm(xyz - centre)[:, None]
    returned = _search_other_view(pair, images, scale, 1, matched, matched_xyz)[:, :, 2]

    valid = correlation > _MIN_CORRELATION
    valid &= norm(returned - pixels * scale[0]) < max_round_trip_px
    valid &= norm(warps[:, :, 2] - coarse[:, :, 2]) < _MAX_REFINEMENT_PX
    valid &= pair.cameras.contains(1, matched)
    weight = scale[1, 0] / np.hypot(std, _MIN_STD_PX) / patch_steps(warps).clip(1)
    return matched, np.where(valid, weight, 0)


def _detect_corners(image: Array, mask: Array | None, count: int) -> Array:
    """Shi-Tomasi corners of the image at half size, strongest first, as fractions of its width and height."""
    half_mask = None if mask is None else mask[::2, ::2].astype(np.uint8)
    corners = cv2.goodFeaturesToTrack(cv2.pyrDown(image), count, qualityLevel=0.01, minDistance=4, mask=half_mask)
    if corners is None:
        return np.empty((0, 2))
    return (2 * corners[:, 0].astype(float) + 0.5) / image.shape[::-1]


def _look_up(grid: Array, fractions: Array) -> Array:
    """A grid's values at fractions of its width and height."""
    rows, columns = (fractions[:, ::-1] * grid.shape).astype(int).T
    return grid[rows, columns].astype(float)


def _search_other_view(
    pair: LocalModel, images: tuple[Array, Array], scale: Array, source: int, pixels: Array, xyz: Array
) -> Array:
    """For pixels of the view `source` and their points, the affine warps to the best candidates in the other image."""
    target = 1 - source
    source_pose = pair.cam_from_local[source]
    # The warps start as the projections of small patches that face the source camera.
    steps = np.array([[0, 0], [1, 0], [0, 1]]) / scale[source]
    rays = pair.cameras.rays(source, pixels[:, None] + steps) @ source_pose[:, :3]
    distance = norm(xyz - centres_of(source_pose))
    patch_points = xyz[:, None] + (rays - rays[:, :1]) * distance[:, None, None]
    projected = np.nan_to_num(pair.project(target, patch_points) * scale[target], nan=-1e3)
    centre, right, down = projected.swapaxes(0, 1)
    warps = np.stack([right - centre, down - centre, centre], axis=2)

    source_warps = upright_warps(pixels * scale[source])
    pixel_angle = 1 / (pair.cameras.focal[source] * scale[source, 0])
    work = np.zeros((3, _AREA_SIDE_PX * (_AREA_SIDE_PX + 3)), np.float32)
    sums = np.empty((4, _CANDIDATES), np.float32)
    _move_to_best_candidates(
        images[source], images[target], source_warps, warps, pixel_angle, allocate_sampling(work.shape[1]), work, sums
    )
    return warps


@kernel
def _move_to_best_candidates(
    source: Array,
    target: Array,
    source_warps: Array,
    warps: Array,
    pixel_angle: float,
    sampling: SamplingScratch,
    work: Array,
    sums: Array,
) -> None:
    """Shift each warp, in place and by whole steps, to the candidate of the lowest cost.

    The last three arguments are scratch space. For all candidates side by side, three rows of `sums` accumulate the
    absolute difference, the product of both images' gradients, and the target's squared gradient.
    """
    patch = sums[3]
    area, area_dx, area_dy = work[0], work[1], work[2]
    for k in range(len(warps)):
        sample_patch(source, source_warps[k], _PADDED_SIDE_PX, _PADDED_SIDE_PX, sampling, patch)
        sample_patch(target, warps[k], _AREA_SIDE_PX, _AREA_SIDE_PX, sampling, area)
        for j in range(_AREA_SIDE_PX * _AREA_SIDE_PX):
            area_dx[j] = area[j + _AREA_SIDE_PX + 2] - area[j + _AREA_SIDE_PX]
            area_dy[j] = area[j + 2 * _AREA_SIDE_PX + 1] - area[j + 1]

        for c in range(_CANDIDATES):
            sums[0, c] = sums[1, c] = sums[2, c] = 1e-3
        patch_energy = 1e-3
        for row in range(_PATCH_SIDE_PX):
            for column in range(_PATCH_SIDE_PX):
                i = (row + 1) * _PADDED_SIDE_PX + column + 1
                j = row * _AREA_SIDE_PX + column
                value = patch[i]
                dx = patch[i + 1] - patch[i - 1]
                dy = patch[i + _PADDED_SIDE_PX] - patch[i - _PADDED_SIDE_PX]
                patch_energy += dx * dx + dy * dy
                target_values = area[j + _AREA_SIDE_PX + 1 :]
                target_dx, target_dy = area_dx[j:], area_dy[j:]
                for c in range(_CANDIDATES):
                    sums[0, c] += abs(value - target_values[c])
                    sums[1, c] += dx * target_dx[c] + dy * target_dy[c]
                    sums[2, c] += target_dx[c] * target_dx[c] + target_dy[c] * target_dy[c]

        best_cost = math.inf
        best_x = best_y = 0
        for y in range(-_SEARCH_RADIUS_PX, _SEARCH_RADIUS_PX + 1):
            for x in range(-_SEARCH_RADIUS_PX, _SEARCH_RADIUS_PX + 1):
                c = (y + _SEARCH_RADIUS_PX) * _AREA_SIDE_PX + x + _SEARCH_RADIUS_PX
                cost = _RAY_DISTANCE_WEIGHT * math.sqrt(x * x + y * y) * pixel_angle / _UNIT_COST_ANGLE_RAD
                cost += _PHOTOMETRIC_WEIGHT * sums[0, c] / (_UNIT_COST_GREY_LEVELS * _PATCH_SIDE_PX**2)
                cost += _GRADIENT_WEIGHT * (1 - sums[1, c] / math.sqrt(patch_energy * sums[2, c]))
                if cost < best_cost:
                    best_cost = cost
                    best_x, best_y = x, y
        for axis in range(2):
            warps[k, axis, 2] += best_x * warps[k, axis, 0] + best_y * warps[k, axis, 1]
