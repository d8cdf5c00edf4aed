"""Finding SIFT keypoints: the extrema of the difference of Gaussians."""

import numpy as np

from recon.core import Array, Features
from recon.geometry.arrays import rank_within
from recon.geometry.jit import kernel
from recon.geometry.simd import FLOAT_LANES, allocate, broadcast, greater, load, maximum, minimum, store
from recon.plugins.features.sift.description import describe_keypoints
from recon.plugins.features.sift.scale_space import LEVELS_PER_OCTAVE, Octave, build_scale_space

STANDARD_BASE_SIGMA = 1.6
"""The finest scale of Lowe's SIFT, in pixels."""
_BORDER_PX = 4
_MAX_EDGE_RATIO = 10.0  # of the two principal curvatures
_GRID_SIDE = 6  # the cells along each side of the image, over which keypoints are spread
_FREE_PER_CELL = 20  # about the keypoints that a cell has before further ones lose priority
_SINGLE_FRACTION = 0.85  # of the features that are a keypoint's first orientation
# A keypoint's expected error is these fractions of the finest scale, and of its own.
_MIN_ERROR_SIGMAS = 0.125
_ERROR_SIGMAS = 0.08


def detect(image: Array, mask: Array | None, count: int, threshold: float, base_sigma: float) -> Features:
    """About `count` features of an 8-bit grey image, strong and well spread, the largest first.

    `mask` says which pixels may have one. `threshold` is the smallest difference of Gaussians, as a fraction of the
    image's range of brightness. `base_sigma` is the finest scale in pixels, up to `STANDARD_BASE_SIGMA`.
    """
    octaves = build_scale_space(image, base_sigma)
    extrema = [_find_extrema(octave, threshold) for octave in octaves]
    octave_index = np.repeat(np.arange(len(extrema)), [len(rows) for rows in extrema])
    x, y, level, response = np.concatenate(extrema).T
    sigma_in_octave = base_sigma * 2 ** (level / LEVELS_PER_OCTAVE)
    pixels = np.column_stack([x, y]) * 2.0 ** octave_index[:, None] + 0.5
    sigma = sigma_in_octave * 2.0**octave_index

    chosen = _select_keypoints(pixels, response * sigma**0.5, image.shape, mask, int(count * _SINGLE_FRACTION))
    keypoints = np.column_stack([x, y, level.round(), sigma_in_octave])
    rows, descriptors = [], []
    for index, octave in enumerate(octaves):
        in_octave = chosen[octave_index[chosen] == index]
        source, described = describe_keypoints(octave, keypoints[in_octave])
        rows.append(in_octave[source])
        descriptors.append(described)
    described_rows = np.concatenate(rows)
    return make_features(pixels[described_rows], sigma[described_rows], np.concatenate(descriptors), base_sigma)


def make_features(pixels: Array, sigma: Array, descriptors: Array, base_sigma: float) -> Features:
    """Features, the largest first, from (n, 2) positions and (n,) scales in pixels and their descriptors.

    `base_sigma` is the finest scale that was searched.
    """
    order = np.argsort(-sigma, kind="stable")
    expected_error = _MIN_ERROR_SIGMAS * base_sigma + _ERROR_SIGMAS * sigma[order]
    return Features(pixels[order], descriptors[order], 2 * sigma[order], expected_error, np.arange(len(order)))


def _select_keypoints(pixels: Array, strength: Array, shape: tuple[int, ...], mask: Array | None, count: int) -> Array:
    """The rows of the strongest keypoints, where a cell that already has many counts for less."""
    cell = (pixels / shape[::-1] * _GRID_SIDE).astype(int) @ [1, _GRID_SIDE]
    priority = strength / (_FREE_PER_CELL + rank_within(cell, strength)) ** 0.5
    usable = np.arange(len(pixels))
    if mask is not None:
        columns, rows = pixels.astype(int).T
        usable = usable[mask[rows, columns]]
    return np.sort(usable[np.argsort(-priority[usable])[:count]])


def _find_extrema(octave: Octave, threshold: float) -> Array:
    """(n, 4) the x, y, level and response of an octave's extrema."""
    levels = octave.levels
    extrema = np.empty((levels[0].size // 16, 4))
    differences = allocate((len(levels) - 1, 4, levels.shape[2] + FLOAT_LANES), np.float32)
    differences[:] = 0
    count = _scan_octave(levels, octave.width, np.float32(threshold), differences, extrema)
    return extrema[:count]


@kernel
def _scan_octave(levels: Array, width: int, threshold: np.float32, differences: Array, extrema: Array) -> int:
    """List the extrema and count them. `differences` holds only the last four rows of each difference of Gaussians."""
    count = 0
    height, stride = levels.shape[1:]
    for y in range(_BORDER_PX - 2, height - _BORDER_PX):
        above, middle, below = (y - 1) & 3, y & 3, (y + 1) & 3
        for level in range(len(differences)):
            for x in range(0, stride, FLOAT_LANES):
                store(
                    differences,
                    (level, below, x),
                    load(levels, (level + 1, y + 1, x)) - load(levels, (level, y + 1, x)),
                )
        if y < _BORDER_PX:
            continue
        for level in range(1, LEVELS_PER_OCTAVE + 1):
            for x in range(0, width - _BORDER_PX, FLOAT_LANES):
                # First against the threshold and the six nearest neighbours, which few pixels pass.
                highest, lowest = broadcast(threshold), broadcast(-threshold)
                for neighbour in (
                    load(differences, (level, above, x)),
                    load(differences, (level, below, x)),
                    load(differences, (level, middle, x - 1)),
                    load(differences, (level, middle, x + 1)),
                    load(differences, (level - 1, middle, x)),
                    load(differences, (level + 1, middle, x)),
                ):
                    highest, lowest = maximum(highest, neighbour), minimum(lowest, neighbour)
                value = load(differences, (level, middle, x))
                lanes = greater(value, highest) | greater(lowest, value)
                column = x
                while lanes:
                    if lanes & 1 and _BORDER_PX <= column < width - _BORDER_PX and count < len(extrema):
                        count += _localize_extremum(differences, level, y, column, extrema, count)
                    lanes >>= 1
                    column += 1
    return count


@kernel
def _localize_extremum(differences: Array, level: int, y: int, x: int, extrema: Array, row: int) -> bool:
    """If a pixel is an extremum among all 26 neighbours, and not on an edge, write its interpolated position."""

    def at(dl: int, dy: int, dx: int) -> float:
        return differences[level + dl, (y + dy) & 3, x + dx]

    value = at(0, 0, 0)
    beaten = False
    for dl in range(-1, 2):
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                beaten |= (at(dl, dy, dx) - value) * value > 0
    if beaten:
        return False

    gx = (at(0, 0, 1) - at(0, 0, -1)) / 2
    gy = (at(0, 1, 0) - at(0, -1, 0)) / 2
    gs = (at(1, 0, 0) - at(-1, 0, 0)) / 2
    xx = at(0, 0, 1) + at(0, 0, -1) - 2 * value
    yy = at(0, 1, 0) + at(0, -1, 0) - 2 * value
    ss = at(1, 0, 0) + at(-1, 0, 0) - 2 * value
    xy = (at(0, 1, 1) - at(0, 1, -1) - at(0, -1, 1) + at(0, -1, -1)) / 4
    determinant = xx * yy - xy * xy
    if not (xx + yy) ** 2 * _MAX_EDGE_RATIO < (_MAX_EDGE_RATIO + 1) ** 2 * determinant:
        return False
    shift_x = (xy * gy - yy * gx) / determinant
    shift_y = (xy * gx - xx * gy) / determinant
    if not (abs(shift_x) < 1 and abs(shift_y) < 1 and abs(gs) < abs(ss)):
        return False
    extrema[row, 0] = x + shift_x
    extrema[row, 1] = y + shift_y
    extrema[row, 2] = level - gs / ss
    extrema[row, 3] = abs(value)
    return True
