"""Robust estimates from correspondences, by OpenCV's seeded USAC."""

import cv2
import numpy as np

from recon.geometry.arrays import Array, norm, spread, unit
from recon.geometry.cameras import Cameras
from recon.geometry.poses import centres_of, exp_rotation, pose, transposed, vector_angle
from recon.geometry.triangulation import triangulate_pairs

_EDGE_ON = 0.05


def fit_fundamental(first: Array, second: Array, max_error: float, trials: int = 2000) -> tuple[Array, Array]:
    """The fundamental matrix of matched pixels and its inliers; zeros if there is none."""
    if len(first) >= 8:
        try:
            matrix, inliers = cv2.findFundamentalMat(first, second, _usac(max_error, trials))
        except cv2.error:  # USAC can fail an assertion on points that lie in one plane
            matrix, inliers = cv2.findFundamentalMat(first, second, cv2.FM_RANSAC, max_error, 0.999, trials)
        if matrix is not None and matrix.shape == (3, 3):
            return matrix, inliers.ravel().astype(bool)
    return np.zeros((3, 3)), np.zeros(len(first), bool)


def fit_relative_pose(first: Array, second: Array, max_error: float) -> tuple[Array, Array]:
    """`second_from_first` with a baseline of 1 from matched rays, and each match's parallax in degrees.

    The parallax is NaN for a match that is behind a camera or misses by over `max_error` radians.
    """
    options = relative_poses(first, second, max_error)
    if not options:
        return np.eye(3, 4), np.full(len(first), np.nan)
    best = max(options, key=lambda option: pose_support(option, first, second, max_error))
    met = _distances(best, first, second, max_error) > 0
    return best, np.where(met, vector_angle(first, second @ best[:, :3]), np.nan)


def relative_poses(first: Array, second: Array, max_error: float) -> list[Array]:
    """Every `second_from_first` that matched rays suggest, with a baseline of 1. Most put the points behind."""
    sample = spread(len(first), 300)
    left, right = _on_plane(first[sample]), _on_plane(second[sample])
    essential, inliers = cv2.findEssentialMat(left, right, np.eye(3), cv2.USAC_DEFAULT, 0.999, max_error, 500)
    if essential is None:
        return []
    *rotations, direction = cv2.decomposeEssentialMat(essential[:3])
    options = [pose(rotation, sign * direction[:, 0]) for rotation in rotations for sign in (1, -1)]
    # Two poses explain a plane, and sampling finds either. Only the points off the plane tell them apart.
    homography, flat = cv2.findHomography(left, right, _usac(2 * max_error, 30))
    if homography is not None and flat.sum() > inliers.sum() / 2:
        _, turns, shifts, _ = cv2.decomposeHomographyMat(homography, np.eye(3))
        options += [pose(turn, unit(shift[:, 0])) for turn, shift in zip(turns, shifts, strict=True)]
    return options


def pose_support(second_from_first: Array, first: Array, second: Array, max_error: float) -> float:
    """About how many matched rays meet within `max_error` radians. Those that meet far more closely count twice.

    A wall seen from the front fits a second pose too, from which it is a plane seen edge-on. So points that spread
    widely in depth count a little less, which settles such a tie.
    """
    loose, tight = (_distances(second_from_first, first, second, max_error / n) for n in (1, 4))
    met = loose[loose > 0]
    return float((len(met) + (tight > 0).sum()) * (1 - _EDGE_ON * min(np.log(met).std(), 1))) if len(met) else 0.0


def _distances(second_from_first: Array, first: Array, second: Array, max_error: float) -> Array:
    """From the first camera to where each two rays meet; NaN if they do not."""
    rays = np.stack([first, second @ second_from_first[:, :3]], axis=1)
    origins = np.broadcast_to([np.zeros(3), centres_of(second_from_first)], rays.shape)
    return norm(triangulate_pairs(origins, rays, max_error))


def fit_absolute_pose(rays: Array, points: Array, max_error: float) -> tuple[Array, Array]:
    """`cam_from_world` from rays and the points that they see, and the inliers within `max_error` radians."""
    centre = points.mean(0)  # OpenCV works in single precision
    found, _, turn, shift, _ = cv2.solvePnPRansac(
        points - centre, _on_plane(rays), np.eye(3), None, params=_usac(max_error, 1000)
    )
    if not found:
        return np.eye(3, 4), np.zeros(len(rays), bool)
    rotation = exp_rotation(turn.ravel().astype(float))
    translation = shift.ravel() - rotation @ centre
    inliers = vector_angle(points @ rotation.T + translation, rays) < np.degrees(max_error)
    return pose(rotation, translation), inliers


def homography_share(first: Array, second: Array, max_error: float) -> float:
    """The share of matched pixels that one homography explains, as it does all if the camera only turns."""
    matrix, inliers = cv2.findHomography(first, second, _usac(max_error, 500))
    return 0.0 if matrix is None else float(inliers.mean())


def focals_from_fundamentals(cameras: Cameras, pairs: Array, matrices: Array, weights: Array) -> Array:
    """The focal lengths under which fundamental matrices come closest to essential ones.

    `pairs` holds each matrix's two cameras. Each camera is swept in turn, held by its prior.
    """
    shifts = np.tile(np.eye(3), (len(cameras), 1, 1))
    shifts[:, :2, 2] = cameras.params[:, 2:4]
    centred = transposed(shifts[pairs[:, 1]]) @ matrices @ shifts[pairs[:, 0]]
    focals, zooms = cameras.focal.copy(), np.linspace(-1.2, 1.8, 121)
    unknown = np.flatnonzero((cameras.doubt > 0) & ~cameras.fisheye)
    for camera in np.tile(unknown, 1 if len(cameras) == 1 else 3):
        own = (pairs == camera).any(1)
        trials = cameras.prior[camera, 0] * np.exp(zooms)
        scales = np.ones((len(trials), own.sum(), 2, 3))
        scales[..., :2] = np.where(pairs[own] == camera, trials[:, None, None], focals[pairs[own]])[..., None]
        essential = scales[:, :, 1, :, None] * centred[own] * scales[:, :, 0, None, :]
        gram = essential @ transposed(essential)
        # The squared relative gap between the two squared singular values.
        gap = 2 * (gram**2).sum((2, 3)) / np.trace(gram, axis1=2, axis2=3) ** 2 - 1
        cost = (weights[own] * np.log1p(np.abs(gap) / 0.02**2)).sum(1) + (zooms / cameras.doubt[camera]) ** 2
        focals[camera] = trials[cost.argmin()]
    return focals


def _on_plane(rays: Array) -> Array:
    rays = unit(rays)
    return rays[:, :2] / np.maximum(rays[:, 2:], 0.05)


def _usac(threshold: float, trials: int) -> cv2.UsacParams:
    params = cv2.UsacParams()
    params.threshold, params.maxIterations, params.confidence = threshold, trials, 0.999
    params.loIterations, params.loSampleSize = 5, 30
    return params
