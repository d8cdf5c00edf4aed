"""Choosing rays, and finding them in another view. The weights are the paper's."""

import math

import cv2
import numpy as np

from recon.core import Array, LocalModel
from recon.geometry.arrays import norm, rank_within
from recon.geometry.jit import kernel
from recon.geometry.patches import align_patches, cut_patches, patch_steps, sample_patch, upright_warps
from recon.geometry.poses import centres_of

_DEPTH_SHARE = 0.5  # of the joint confidence
_CONFIDENCE, _DEPTH_GRADIENT = 0.8, 0.2
_RAY, _GRADIENT, _PHOTO = 0.6, 0.2, 0.2
_REACH, _SIDE = 7, 5  # of the search and of the patch, in pixels
_WIDE = _SIDE + 2 + 2 * _REACH
_CANDIDATES = (2 * _REACH + 1) * _WIDE  # with some between the rows that are not used
_FAR_ANGLE = 0.1  # the point-to-ray distance over range that costs as much as a wholly different patch
_MIN_CORRELATION = 0.9


def sample_rays(model: LocalModel, image: Array, mask: Array | None, head: Array | None, count: int) -> Array:
    """Pixels of the model's first view: of its corners, the best by confidence and depth gradient in each cell."""
    small = cv2.pyrDown(image)
    usable = None if mask is None else mask[::2, ::2].astype(np.uint8)
    corners = cv2.goodFeaturesToTrack(small, 4 * count, 0.01, 4, mask=usable)
    share = np.empty((0, 2)) if corners is None else (2 * corners[:, 0].astype(float) + 0.5) / image.shape[::-1]

    def at(grid: Array) -> Array:
        return grid[tuple((share[:, ::-1] * grid.shape).astype(int).T)].astype(float)

    confidence = at(model.confidence[0])
    joint = confidence if head is None else _DEPTH_SHARE * confidence + (1 - _DEPTH_SHARE) * at(head[..., 3])
    gradient = np.minimum(at(np.hypot(*np.gradient(np.log(model.depth[0].clip(1e-9))))), 0.2)
    score = _CONFIDENCE * joint + _DEPTH_GRADIENT * gradient - 1e-4 * np.arange(len(share))
    cells = (share * math.sqrt(2 * count)).astype(int) @ [1, 2 * count]
    rows = np.flatnonzero((rank_within(cells, score) == 0) & (confidence > 0.2))
    return share[rows[np.argsort(-score[rows])[:count]]] * model.cameras.size[0]


def match_rays(
    pair: LocalModel, images: tuple[Array, Array], pixels: Array, xyz: Array, symmetry: float
) -> tuple[Array, Array]:
    """Where the second view of a model sees the first's pixels, and each match's weight, which is 0 for none."""
    zoom = np.array([image.shape[::-1] for image in images]) / pair.cameras.size
    forward = _searched(pair, images, zoom, 0, pixels, xyz)
    warps, correlation, error = align_patches(
        images[1], cut_patches(images[0], upright_warps(pixels * zoom[0])), forward
    )
    found = np.nan_to_num(warps[:, :, 2]) / zoom[1]
    centre = centres_of(pair.cam_from_local[1])
    rays = pair.cameras.rays(1, found) @ pair.cam_from_local[1, :, :3]
    back = _searched(pair, images, zoom, 1, found, centre + rays * norm(xyz - centre)[:, None])[:, :, 2]
    good = (correlation > _MIN_CORRELATION) & (norm(back - pixels * zoom[0]) < symmetry)
    good &= pair.cameras.contains(1, found) & (norm(warps[:, :, 2] - forward[:, :, 2]) < 2)
    return found, np.where(good, zoom[1, 0] / np.hypot(error, 0.25) / patch_steps(warps).clip(1), 0)


def _searched(
    pair: LocalModel, images: tuple[Array, Array], zoom: Array, side: int, pixels: Array, xyz: Array
) -> Array:
    """For pixels of one side and their points, the warps from its image to the best candidates in the other's."""
    other, pose = 1 - side, pair.cam_from_local[side]
    rays = pair.cameras.rays(side, pixels[:, None] + np.array([[0, 0], [1, 0], [0, 1]]) / zoom[side]) @ pose[:, :3]
    patch = xyz[:, None] + (rays - rays[:, :1]) * norm(xyz - centres_of(pose))[:, None, None]
    centre, right, down = np.nan_to_num(pair.project(other, patch) * zoom[other], nan=-1e3).swapaxes(0, 1)
    warps = np.stack([right - centre, down - centre, centre], axis=2)
    angle = 1 / (pair.cameras.focal[side] * zoom[side, 0])
    work = np.zeros((3, _WIDE * (_WIDE + 3)), np.float32), np.empty((4, _CANDIDATES), np.float32)
    _search(images[side], images[other], upright_warps(pixels * zoom[side]), warps, angle, *work)
    return warps


@kernel
def _search(source: Array, target: Array, starts: Array, warps: Array, angle: float, work: Array, sums: Array) -> None:
    """Move each warp by whole steps to the candidate of the least cost. Candidates are summed side by side."""
    narrow, patch, (area, across, down) = _SIDE + 2, sums[3], (work[0], work[1], work[2])
    for k in range(len(warps)):
        sample_patch(source, starts[k], narrow, patch)
        sample_patch(target, warps[k], _WIDE, area)
        for j in range(_WIDE * _WIDE):
            across[j], down[j] = area[j + _WIDE + 2] - area[j + _WIDE], area[j + 2 * _WIDE + 1] - area[j + 1]
        for c in range(_CANDIDATES):
            sums[0, c] = sums[1, c] = sums[2, c] = 1e-3
        energy = 1e-3
        for row in range(_SIDE):
            for column in range(_SIDE):
                i, j = (row + 1) * narrow + column + 1, row * _WIDE + column
                value, gx, gy = patch[i], patch[i + 1] - patch[i - 1], patch[i + narrow] - patch[i - narrow]
                energy += gx * gx + gy * gy
                values, hx, hy = area[j + _WIDE + 1 :], across[j:], down[j:]
                for c in range(_CANDIDATES):
                    sums[0, c] += abs(value - values[c])
                    sums[1, c] += gx * hx[c] + gy * hy[c]
                    sums[2, c] += hx[c] * hx[c] + hy[c] * hy[c]
        least, best_x, best_y = math.inf, 0, 0
        for y in range(-_REACH, _REACH + 1):
            for x in range(-_REACH, _REACH + 1):
                c = (y + _REACH) * _WIDE + x + _REACH
                cost = _RAY * math.sqrt(x * x + y * y) * angle / _FAR_ANGLE + _PHOTO * sums[0, c] / (64 * _SIDE**2)
                cost += _GRADIENT * (1 - sums[1, c] / math.sqrt(energy * sums[2, c]))
                if cost < least:
                    least, best_x, best_y = cost, x, y
        for axis in range(2):
            warps[k, axis, 2] += best_x * warps[k, axis, 0] + best_y * warps[k, axis, 1]
