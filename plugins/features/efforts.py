"""Building the features of one effort on those of the effort below."""

import numpy as np

from recon.core import Array, Features
from recon.geometry.jit import kernel


def extend_features(lower: Features, new: Features, size: tuple[int, int], radius: float, repeats: bool) -> Features:
    """`lower`, then `new`, with `site` set for keypoints that lie within about `radius` of an earlier one.

    Without `repeats`, new keypoints on a site of `lower` are dropped: a second copy of a descriptor would
    fail every ratio test.
    """
    both = Features.concatenate([lower, new])
    cells = np.clip(both.pixels / radius, 0, np.divide(size, radius)).astype(np.int64) + 1
    site = np.concatenate([lower.site, np.full(len(new), -1)])
    grid = np.full((int(size[1] / radius) + 3, int(size[0] / radius) + 3), -1, np.int32)
    _find_sites(cells, both.scale.astype(np.float32), grid, site)
    keep = (np.arange(len(both)) < len(lower)) | (site >= len(lower)) | repeats
    columns = {name: getattr(both, name).astype(np.float32) for name in ("pixels", "scale", "sigma")}
    return both.replace(site=(np.cumsum(keep) - 1)[site].astype(np.int32), **columns).select(keep)


@kernel
def _find_sites(cells: Array, scale: Array, grid: Array, site: Array) -> None:
    for i in range(len(site)):
        x, y = cells[i, 0], cells[i, 1]
        if site[i] < 0:
            site[i] = i
            for near in range(9):
                other = grid[y - 1 + near // 3, x - 1 + near % 3]
                if other >= 0 and 0.6 < scale[other] / scale[i] < 1.7:
                    site[i] = other
        if site[i] == i:
            grid[y, x] = i
