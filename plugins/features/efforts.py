"""Building the features of one effort on those of the effort below."""

import numpy as np

from recon.core import Array, Features
from recon.geometry.jit import kernel

_MAX_SCALE_RATIO = 1.7  # between two keypoints of one site


def extend_features(lower: Features, new: Features, size: tuple[int, int], radius: float, repeats: bool) -> Features:
    """Append `new` to `lower`, and give each keypoint the site of an earlier one within about `radius` pixels.

    `size` is the image's width and height. Without `repeats`, new keypoints on a site of `lower` are dropped: a
    second copy of a descriptor would fail every ratio test.
    """
    both = Features.concatenate([lower, new])
    both = both.replace(**{name: getattr(both, name).astype(np.float32) for name in ("pixels", "scale", "sigma")})
    last_cell = np.divide(size, radius).astype(np.int64)
    cells = np.clip(both.pixels / radius, 0, last_cell).astype(np.int64) + 1
    grid = np.zeros(last_cell[::-1] + 3, np.min_scalar_type(max(len(both), 256)))
    site = np.concatenate([lower.site, np.full(len(new), -1)])
    _find_sites(cells, both.scale, grid, site)
    if repeats:
        return both.replace(site=site.astype(np.int32))
    keep = (np.arange(len(both)) < len(lower)) | (site >= len(lower))
    renumbered = np.cumsum(keep, dtype=np.int32) - 1
    return both.replace(site=renumbered[site]).select(keep)


@kernel
def _find_sites(cells: Array, scale: Array, grid: Array, site: Array) -> None:
    """Fill in each negative `site`. A cell of `grid` holds one more than the number of the last site in it."""
    for i in range(len(site)):
        x, y = cells[i, 0], cells[i, 1]
        if site[i] < 0:
            site[i] = i
            for near in range(9):
                other = np.int64(grid[y - 1 + near // 3, x - 1 + near % 3]) - 1
                if other >= 0 and 1 / _MAX_SCALE_RATIO < scale[other] / scale[i] < _MAX_SCALE_RATIO:
                    site[i] = other
        if site[i] == i:
            grid[y, x] = i + 1
