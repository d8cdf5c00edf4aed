"""Matching each keypoint only against those near where it is expected in the other view."""

import numpy as np

from recon.core import Array, Features, LocalModel
from recon.geometry.jit import kernel
from recon.geometry.poses import compose, invert
from recon.plugins.common.descriptors.matching import passes_ratio_test

_KEYPOINTS_PER_CELL = 2.0
_DENSITY_CELLS = 8  # along each side of the image, in which the crowding of keypoints is measured
_MAX_REACH_CELLS = 6  # on each side of the expected position
_MIN_DEPTH_CONFIDENCE = 0.05


def transfer_pixels(model: LocalModel, side: int, pixels: Array) -> Array:
    """Send (n, 2) pixels of one of a model's two views to the other by their depth. NaN where that is unknown."""
    cameras = model.cameras
    points = cameras.rays(side, pixels)
    other_from_own = compose(model.cam_from_local[1 - side], invert(model.cam_from_local[side]))
    depth = np.where(model.confidence[side] > _MIN_DEPTH_CONFIDENCE, model.depth[side], np.float32(np.nan))
    _extend_rays(pixels, depth, depth.shape[::-1] / cameras.size[side], other_from_own, points)
    return cameras.project(1 - side, points)


def match_near(
    source: Features, target: Features, expected: Array, size: Array, nearest: int, ratio: float, max_distance: float
) -> Array:
    """Match with a mutual check and a ratio test, both among the keypoints that were compared.

    `expected` is (n, 2): the pixel at which `target`, an image of this `size`, should show each keypoint of `source`,
    or NaN. Each is compared with at least the `nearest` keypoints around it. Returns (m, 2) rows of the two.
    """
    cell_side = float(np.sqrt(_KEYPOINTS_PER_CELL * _measure_textured_area(target.pixels, size) / len(target)))
    columns, rows = (size / cell_side).astype(int) + 1
    starts = np.zeros(rows * columns + 2, np.int32)
    order = np.empty(len(target), np.int32)
    _sort_into_cells(target.pixels, cell_side, columns, starts, order)

    by_source = np.zeros((len(source), 3), np.int32)
    by_site = np.zeros((len(target), 3), np.int32)
    keypoints = source.descriptors, source.site, target.descriptors, target.site
    _compare_near(*keypoints, expected / cell_side, starts[:-1], order, columns, nearest, by_source, by_site)
    matches = np.empty((len(source), 2), np.int32)
    return matches[: _select_mutual(by_source, by_site, target.site, ratio, max_distance, matches)]


def _measure_textured_area(pixels: Array, size: Array) -> float:
    """The area in pixels over which keypoints would have to be spread evenly, to be as crowded as they are."""
    columns, rows = (pixels[::4] * (_DENSITY_CELLS / size)).astype(int).clip(0, _DENSITY_CELLS - 1).T
    counts = np.bincount(rows * _DENSITY_CELLS + columns)
    return size.prod() / _DENSITY_CELLS**2 * counts.sum() ** 2 / (counts @ counts)


@kernel
def _extend_rays(pixels: Array, depth: Array, cells_per_pixel: Array, other_from_own: Array, rays: Array) -> None:
    """Replace each pixel's ray by its point in the other view's frame."""
    for i in range(len(rays)):
        row = min(max(int(pixels[i, 1] * cells_per_pixel[1]), 0), depth.shape[0] - 1)
        column = min(max(int(pixels[i, 0] * cells_per_pixel[0]), 0), depth.shape[1] - 1)
        z = depth[row, column]
        x, y = rays[i, 0] / rays[i, 2] * z, rays[i, 1] / rays[i, 2] * z
        for axis in range(3):
            along = other_from_own[axis]
            rays[i, axis] = along[0] * x + along[1] * y + along[2] * z + along[3]


@kernel
def _sort_into_cells(pixels: Array, cell_side: float, columns: int, starts: Array, order: Array) -> None:
    """A counting sort, after which cell c has the keypoints `order[starts[c]:starts[c + 1]]`."""
    rows = (len(starts) - 2) // columns

    def cell_of(i: int) -> int:
        x, y = int(pixels[i, 0] / cell_side), int(pixels[i, 1] / cell_side)
        return min(max(y, 0), rows - 1) * columns + min(max(x, 0), columns - 1)

    for i in range(len(pixels)):
        starts[cell_of(i) + 2] += 1
    for cell in range(2, len(starts)):
        starts[cell] += starts[cell - 1]
    for i in range(len(pixels)):
        cell = cell_of(i)
        order[starts[cell + 1]] = i
        starts[cell + 1] += 1


@kernel
def _compare_near(
    queries: Array,
    query_sites: Array,
    targets: Array,
    target_sites: Array,
    expected: Array,
    starts: Array,
    order: Array,
    columns: int,
    nearest: int,
    by_query: Array,
    by_site: Array,
) -> None:
    """Compare each query with the targets in the smallest square of cells that holds `nearest` of them."""
    rows = (len(starts) - 1) // columns
    for query in range(len(queries)):
        if not (0 <= expected[query, 0] < columns and 0 <= expected[query, 1] < rows):
            continue
        x, y = int(expected[query, 0]), int(expected[query, 1])
        left = right = top = bottom = 0
        for reach in range(1, _MAX_REACH_CELLS + 1):
            left, right = max(x - reach, 0), min(x + reach + 1, columns)
            top, bottom = max(y - reach, 0), min(y + reach + 1, rows)
            count = 0
            for row in range(top, bottom):
                count += starts[row * columns + right] - starts[row * columns + left]
            if count >= nearest:
                break
        for row in range(top, bottom):
            for slot in range(starts[row * columns + left], starts[row * columns + right]):
                target = order[slot]
                product = _dot(queries[query], targets[target])
                _keep_two_best(by_query, query, product, target, target_sites)
                _keep_two_best(by_site, target_sites[target], product, query, query_sites)


@kernel
def _dot(first: Array, second: Array) -> np.int32:
    total = np.int32(0)
    for i in range(len(first)):
        total = np.int32(total + np.int32(first[i]) * np.int32(second[i]))
    return total


@kernel
def _keep_two_best(table: Array, row: int, product: np.int32, other: int, sites: Array) -> None:
    """Update a row of the best product, the best at another site, and the keypoint that gave the best."""
    best, winner = table[row, 0], table[row, 2]
    table[row, 1] = max(table[row, 1], min(best, product) if sites[other] != sites[winner] else 0)
    table[row, 2] = other if product > best else winner
    table[row, 0] = max(best, product)


@kernel
def _select_mutual(
    by_query: Array, by_site: Array, target_sites: Array, ratio: float, max_distance: float, matches: Array
) -> int:
    """List the matches and count them."""
    count = 0
    for query in range(len(by_query)):
        best, target = by_query[query, 0], by_query[query, 2]
        site = target_sites[target]
        runner_up = max(by_query[query, 1], by_site[site, 1])
        if best > 0 and by_site[site, 2] == query and passes_ratio_test(best, runner_up, ratio, max_distance):
            matches[count, 0], matches[count, 1] = query, target
            count += 1
    return count
