"""Reconstructing a group whose depth is measured. Each matched pair then has a relative pose in the depth's unit."""

import numpy as np

from recon.core import Array, Cameras, Context, DepthMap, Group, LocalModel
from recon.geometry.arrays import norm, spaced_indices
from recon.geometry.averaging import Motions, ScaleRatios, average_motions
from recon.geometry.estimation import fit_absolute_pose
from recon.geometry.graphs import label_components
from recon.geometry.poses import invert, transform, vector_angle
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, fill_depth_grid, resample_grids
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, group_matches

_MAX_ERROR_RAD = 0.01  # of an inlier of a relative pose
_MIN_INLIERS = 12  # matches with depth, for a pair to be used
_MIN_INLIER_FRACTION = 1 / 3  # of the matches with depth
_FULL_WEIGHT_INLIERS = 100  # in motion averaging, a pair with fewer counts for less

_FOCAL_RATIOS = np.exp(np.linspace(-1, 1, 101))  # to the present focal length, among which the best is sought
_MAX_FOCAL_MATCHES = 60  # of each pair, for that search
_LOG_DISTANCE_SCALE = 0.03  # of the Cauchy loss on the log ratio of a distance in one view to the same in the other


def reconstruct_with_depth(group: Group, context: Context, depth_maps: list[DepthMap]) -> LocalModel | None:
    """Estimate each pair's relative pose from measured depth, and average those of the largest connected component.

    `depth_maps` has one for each of the group's views. Returns None if no pair has a pose.
    """
    geometries = group_matches(context, group)
    depths = [
        _look_up_depths(group, depth_maps, pair, geometry)
        for pair, geometry in zip(group.pairs, geometries, strict=True)
    ]
    cameras = _estimate_focals(group, geometries, depths).select(group.views.camera)

    inliers = np.zeros(len(group.pairs), int)
    second_from_first = np.zeros((len(group.pairs), 3, 4))
    for row, pair in enumerate(group.pairs):
        pair_cameras = cameras.select(pair)
        second_from_first[row], inliers[row] = _estimate_relative_pose(pair_cameras, geometries[row], depths[row])

    usable = inliers >= _MIN_INLIERS
    views = np.flatnonzero(label_components(len(group.views), group.pairs[usable]) == 0)
    if len(views) < 2:
        return None
    usable &= np.isin(group.pairs[:, 0], views)
    pairs = np.searchsorted(views, group.pairs[usable])

    depth, confidence = _resample_depth_maps([depth_maps[view] for view in views])
    poses = _average_poses(pairs, second_from_first[usable], inliers[usable], depth)
    name = "geometric, with depth"
    return LocalModel(views, poses, cameras.select(views), depth, confidence, name, triangulated=True)


def _look_up_depths(group: Group, depth_maps: list[DepthMap], pair: Array, geometry: TwoViewGeometry) -> Array:
    """The (m, 2) depth of each of a pair's matches in its two views; NaN where it is unknown."""
    depths = [depth_maps[view].at(geometry.pixels[:, side] / group.views.size[view]) for side, view in enumerate(pair)]
    return np.column_stack(depths)


def _estimate_focals(group: Group, geometries: list[TwoViewGeometry], depths: list[Array]) -> Cameras:
    """Give each free camera the focal length at which matched points are as far apart in one view as in the other."""
    cameras = group.cameras
    ratios_to_prior = _FOCAL_RATIOS * (cameras.focal / cameras.prior[:, 0])[:, None]
    costs = (np.log(ratios_to_prior) / (cameras.focal_std[:, None] + 1e-9)) ** 2

    camera_pairs = group.views.camera[group.pairs]
    for (camera, other_camera), geometry, depth in zip(camera_pairs, geometries, depths, strict=True):
        rows = np.flatnonzero(np.isfinite(depth).all(1))
        if camera == other_camera and len(rows) >= _MIN_INLIERS:
            rows = rows[spaced_indices(len(rows), _MAX_FOCAL_MATCHES)]
            points = _back_project(cameras.rays(camera, geometry.pixels[rows]), depth[rows])
            costs[camera] += _rigidity_costs(points)

    free = ~cameras.fixed & ~cameras.calibrated
    best_ratio = _FOCAL_RATIOS[costs.argmin(1)]
    return cameras.with_focal(cameras.focal * np.where(free, best_ratio, 1))


def _rigidity_costs(points: Array) -> Array:
    """For each focal ratio, how much the distances among (m, 2, 3) matched points differ between their two views."""
    segments = points - np.roll(points, len(points) // 3, axis=0)
    lateral = norm(segments[..., :2]) / _FOCAL_RATIOS[:, None, None]
    distances = np.hypot(lateral, segments[..., 2]) + 1e-9
    log_ratios = np.log(distances[..., 0] / distances[..., 1])
    return np.log1p((log_ratios / _LOG_DISTANCE_SCALE) ** 2).sum(1)


def _estimate_relative_pose(cameras: Cameras, geometry: TwoViewGeometry, depth: Array) -> tuple[Array, int]:
    """Return `second_from_first` and its inlier count, by PnP on the depth of whichever view gives more inliers."""
    second_from_first = np.eye(3, 4)
    best_count = 0
    for source, target in ((0, 1), (1, 0)):
        rows = np.flatnonzero(np.isfinite(depth[:, source]))
        if len(rows) < _MIN_INLIERS:
            continue
        points = _back_project(cameras.rays(source, geometry.pixels[rows, source]), depth[rows, source])
        rays = cameras.rays(target, geometry.pixels[rows, target])
        target_from_source = fit_absolute_pose(rays, points, _MAX_ERROR_RAD)

        errors_deg = vector_angle(transform(target_from_source, points), rays)
        count = int(np.count_nonzero(errors_deg < np.degrees(_MAX_ERROR_RAD)))
        if count > max(best_count, _MIN_INLIER_FRACTION * len(rows)):
            best_count = count
            second_from_first = target_from_source if source == 0 else invert(target_from_source)
    return second_from_first, best_count


def _back_project(rays: Array, depth: Array) -> Array:
    """The points on some rays at their depths along z."""
    return rays / rays[..., 2:] * depth[..., None]


def _resample_depth_maps(depth_maps: list[DepthMap]) -> tuple[Array, Array]:
    """A local model's grids of depth and of confidence."""
    depths = []
    confidences = []
    for depth_map in depth_maps:
        depth, confidence = fill_depth_grid(resample_grids(depth_map.depth, (GRID_SIDE, GRID_SIDE)))
        depths.append(depth)
        confidences.append(confidence)
    return np.stack(depths), np.stack(confidences).astype(np.float16)


def _average_poses(pairs: Array, second_from_first: Array, inliers: Array, depth: Array) -> Array:
    """Average relative poses that all have one scale into a pose for each of the views, whose depth grids are given."""
    weights = (inliers / _FULL_WEIGHT_INLIERS).clip(max=1) ** 2
    one_scale = np.zeros(len(pairs), int)
    motions = Motions(pairs, second_from_first, weights, one_scale)
    no_ratios = ScaleRatios(np.empty((0, 2), int), np.empty(0), np.empty(0))
    return average_motions(len(depth), motions, no_ratios, np.median(depth)[None])
