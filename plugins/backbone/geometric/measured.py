"""Reconstructing a group whose depth is measured. Any matched pair then has a pose, in the depth's own unit."""

import numpy as np

from recon.core import Array, Cameras, Context, DepthMap, Group, LocalModel
from recon.geometry.arrays import norm, spaced_indices
from recon.geometry.averaging import Motions, ScaleRatios, average_motions
from recon.geometry.estimation import fit_absolute_pose
from recon.geometry.graphs import label_components
from recon.geometry.poses import invert, transform, vector_angle
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, fill_depth_grid, resample_grids
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, group_matches

_MAX_ERROR = 0.01  # radians
_MIN_INLIERS = 12
_ZOOMS = np.exp(np.linspace(-1, 1, 101))


def reconstruct_measured(group: Group, context: Context, maps: list[DepthMap]) -> LocalModel | None:
    """The largest connected set of views, posed by averaging the poses of its pairs."""
    found, camera = group_matches(context, group), group.views.camera
    depths = [
        np.column_stack(
            [maps[view].at(each.pixels[:, side] / group.views.size[view]) for side, view in enumerate(pair)]
        )
        for pair, each in zip(group.pairs, found, strict=True)
    ]
    cameras = _calibrated(group.cameras, camera[group.pairs], found, depths).select(camera)
    fits = [_relative_pose(cameras.select(pair), found[row], depths[row]) for row, pair in enumerate(group.pairs)]
    inliers = np.array([count for count, _ in fits], int)
    views = np.flatnonzero(label_components(len(camera), group.pairs[inliers >= _MIN_INLIERS]) == 0)
    if len(views) < 2:
        return None
    rows = np.flatnonzero((inliers >= _MIN_INLIERS) & np.isin(group.pairs[:, 0], views))
    motions = Motions(
        np.searchsorted(views, group.pairs[rows]),
        np.array([fits[row][1] for row in rows]),
        (inliers[rows] / 100).clip(max=1) ** 2,
        0 * rows,
    )
    grids = (fill_depth_grid(resample_grids(maps[view].depth, (GRID_SIDE, GRID_SIDE))) for view in views)
    depth, confidence = map(np.stack, zip(*grids, strict=True))
    no_ratios = ScaleRatios(np.empty((0, 2), int), np.empty(0), np.empty(0))
    poses = average_motions(len(views), motions, no_ratios, np.median(depth)[None])
    confidence, name = confidence.astype(np.float16), "geometric, with depth"
    return LocalModel(views, poses, cameras.select(views), depth, confidence, name, triangulated=True)


def _calibrated(cameras: Cameras, pairs: Array, found: list[TwoViewGeometry], depths: list[Array]) -> Cameras:
    """With the focal lengths at which matched points are as far apart in one view as in the other."""
    costs = (np.log(_ZOOMS * (cameras.focal / cameras.prior[:, 0])[:, None]) / (cameras.focal_std[:, None] + 1e-9)) ** 2
    for (first, second), each, depth in zip(pairs, found, depths, strict=True):
        rows = np.flatnonzero(np.isfinite(depth).all(1))
        if first == second and len(rows) >= _MIN_INLIERS:
            rows = rows[spaced_indices(len(rows), 60)]
            rays = cameras.rays(first, each.pixels[rows])
            points = rays / rays[..., 2:] * depth[rows, :, None]
            steps = points - np.roll(points, len(rows) // 3, axis=0)
            lengths = np.hypot(norm(steps[..., :2]) / _ZOOMS[:, None, None], steps[..., 2]) + 1e-9
            costs[first] += np.log1p((np.log(lengths[..., 0] / lengths[..., 1]) / 0.03) ** 2).sum(1)
    return cameras.with_focal(
        cameras.focal * np.where(~cameras.fixed & ~cameras.calibrated, _ZOOMS[costs.argmin(1)], 1)
    )


def _relative_pose(cameras: Cameras, found: TwoViewGeometry, depth: Array) -> tuple[int, Array]:
    """The inliers and `second_from_first`, from the depth of whichever view explains more."""
    best = 0, np.eye(3, 4)
    for side in range(2):
        rows = np.flatnonzero(np.isfinite(depth[:, side]))
        if len(rows) < _MIN_INLIERS:
            continue
        rays, pixels = cameras.rays(side, found.pixels[rows, side]), found.pixels[rows, 1 - side]
        xyz = rays / rays[:, 2:] * depth[rows, side, None]
        seen = cameras.rays(1 - side, pixels)
        pose = fit_absolute_pose(seen, xyz, _MAX_ERROR)
        inliers = vector_angle(transform(pose, xyz), seen) < np.degrees(_MAX_ERROR)
        if (count := int(inliers.sum())) > max(best[0], len(rows) / 3):
            best = count, invert(pose) if side else pose
    return best
