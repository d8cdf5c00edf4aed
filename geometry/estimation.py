"""Robust estimation from correspondences: poses by PoseLib, and matrices by OpenCV's USAC. All of it is seeded."""

import math

import cv2
import numpy as np
import poselib

from recon.geometry.arrays import Array, indices_by, spaced_indices, unit
from recon.geometry.cameras import Cameras
from recon.geometry.jit import as_kernel_array, kernel
from recon.geometry.poses import pose, skew, transposed

_NORMALIZED_CAMERA = {"model": "SIMPLE_PINHOLE", "width": 0, "height": 0, "params": [1, 0, 0]}  # for PoseLib
_MIN_RAY_Z = 0.05  # keeps the normalized coordinates of a ray near 90 degrees finite

_RANSAC_CONFIDENCE = 0.999
_LOCAL_OPTIMIZATION_ITERATIONS = 5  # of USAC
_LOCAL_OPTIMIZATION_SAMPLE_SIZE = 30
_MIN_FUNDAMENTAL_MATCHES = 8
_MAX_FUNDAMENTAL_TRIALS = 2000
_FUNDAMENTAL_SAMPLE_SIZE = 200  # of many more matches, RANSAC is first run on this many
_MIN_SAMPLED_INLIER_FRACTION = 0.7  # of all the matches, for that fit to be kept
_MAX_HOMOGRAPHY_TRIALS = 50  # enough to find a plane that has over half of the matches
_MIN_POSE_TRIALS = 12
_MAX_RELATIVE_POSE_TRIALS = 500
_MAX_ABSOLUTE_POSE_TRIALS = 1000
_MAX_REFINEMENT_ITERATIONS = 15
_MAX_ERROR_SIGMAS = 3  # the inlier threshold over the scale of the refinement's loss
_MIN_PLANAR_FRACTION = 0.5  # of the matches, for their plane to be dominant
_TRANSFER_ERROR_RATIO = 2  # the threshold on a transfer error over that on an epipolar error

_LOG_FOCAL_RATIOS = np.linspace(-1.2, 1.8, 61)  # the focal lengths that are tried, relative to the prior
_MAX_FOCAL_SWEEPS = 3  # over all the cameras, since each one's focal length depends on the others'
_MAX_PAIRS_PER_CAMERA = 500
_SINGULAR_VALUE_GAP_SCALE = 0.02  # of the Cauchy loss on a matrix's distance from an essential one


def fit_fundamental(first: Array, second: Array, max_error: float, min_inliers: int = 8) -> tuple[Array, Array]:
    """Fit a fundamental matrix to matched (n, 2) pixels, with inliers within `max_error` pixels.

    Returns the (3, 3) matrix and the (n,) inlier mask. Both are zero if there is no fit. The search lasts only long
    enough to find a fit with `min_inliers`.
    """
    if len(first) > 1.5 * _FUNDAMENTAL_SAMPLE_SIZE:
        sample = spaced_indices(len(first), _FUNDAMENTAL_SAMPLE_SIZE)
        matrix, _ = fit_fundamental(first[sample], second[sample], max_error)
        inliers = sampson_errors(matrix, first, second) < max_error
        if inliers.mean() > _MIN_SAMPLED_INLIER_FRACTION:
            return matrix, inliers
    if len(first) >= _MIN_FUNDAMENTAL_MATCHES:
        trials = _count_trials(min_inliers, len(first))
        try:
            matrix, inliers = cv2.findFundamentalMat(first, second, _usac_options(max_error, trials))
        except cv2.error:  # USAC can fail an assertion on points that lie in one plane
            matrix, inliers = cv2.findFundamentalMat(
                first, second, cv2.FM_RANSAC, max_error, _RANSAC_CONFIDENCE, trials
            )
        if matrix is not None and matrix.shape == (3, 3):
            return matrix, inliers.ravel().astype(bool)
    return np.zeros((3, 3)), np.zeros(len(first), bool)


def _count_trials(inliers: int, count: int) -> int:
    """The samples of seven matches that it takes to draw one of only inliers."""
    chance = math.comb(min(inliers, count - 1), 7) / math.comb(count, 7)
    return min(math.ceil(math.log(1 - _RANSAC_CONFIDENCE) / math.log1p(-chance)), _MAX_FUNDAMENTAL_TRIALS)


def fundamental_from_pose(cameras: Cameras, second_from_first: Array) -> Array:
    """Return the (3, 3) fundamental matrix between the undistorted pixels of two cameras at a (3, 4) relative pose."""
    to_normalized = [
        np.array([[1 / fx, 0, -cx / fx], [0, 1 / fy, -cy / fy], [0, 0, 1]])
        for fx, fy, cx, cy in cameras.params[:, :4].tolist()
    ]
    essential = skew(second_from_first[:, 3]) @ second_from_first[:, :3]
    return to_normalized[1].T @ essential @ to_normalized[0]


def sampson_errors(fundamental: Array, first: Array, second: Array, sigma: Array | None = None) -> Array:
    """Return the (n,) Sampson errors of matched (n, 2) pixels under a (3, 3) fundamental matrix.

    They are in pixels, or in sigmas if the (n, 2) standard deviations of each match's two keypoints are given.
    """
    errors = np.empty(len(first))
    sigma = np.ones((len(first), 2)) if sigma is None else sigma
    matrix, first, second, sigma = map(as_kernel_array, (fundamental, first, second, sigma))
    _sampson_errors(matrix, first, second, sigma, errors)
    return errors


@kernel
def _sampson_errors(matrix: Array, first: Array, second: Array, sigma: Array, errors: Array) -> None:
    for i in range(len(errors)):
        x, y, u, v = first[i, 0], first[i, 1], second[i, 0], second[i, 1]
        # The normals of the epipolar lines in the second image, and in the first.
        a = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]
        b = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]
        c = matrix[0, 0] * u + matrix[1, 0] * v + matrix[2, 0]
        d = matrix[0, 1] * u + matrix[1, 1] * v + matrix[2, 1]
        residual = a * u + b * v + matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2]
        errors[i] = abs(residual) / math.sqrt((c * c + d * d) * sigma[i, 0] ** 2 + (a * a + b * b) * sigma[i, 1] ** 2)


def fit_homography(first: Array, second: Array, max_error: float) -> tuple[Array, float]:
    """Fit a homography to matched (n, 2) points, with inliers within a transfer error of `max_error` in their unit.

    Returns the (3, 3) matrix and the fraction of inliers. The search is only reliable if that is over half.
    """
    matrix, inliers = cv2.findHomography(first, second, _usac_options(max_error, _MAX_HOMOGRAPHY_TRIALS))
    if matrix is None:
        return np.eye(3), 0.0
    return matrix, float(inliers.mean())


def fit_relative_poses(first: Array, second: Array, max_error: float) -> list[Array]:
    """List the candidate (3, 4) `second_from_first` of matched (n, 3) rays, with inliers within `max_error` radians.

    Each has a baseline of 1. The first is the five-point estimate. Two poses explain a plane equally well, so if a
    plane is dominant, the decompositions of its homography follow.
    """
    first, second = _normalize(first), _normalize(second)
    ransac = {
        "max_epipolar_error": max_error,
        "min_iterations": _MIN_POSE_TRIALS,
        "max_iterations": _MAX_RELATIVE_POSE_TRIALS,
    }
    five_point, _ = poselib.estimate_relative_pose(
        first, second, _NORMALIZED_CAMERA, _NORMALIZED_CAMERA, ransac, _refinement_options(max_error)
    )
    motions = [(five_point.R, five_point.t)]
    homography, planar_fraction = fit_homography(first, second, _TRANSFER_ERROR_RATIO * max_error)
    if planar_fraction > _MIN_PLANAR_FRACTION:
        _, rotations, translations, _ = cv2.decomposeHomographyMat(homography, np.eye(3))
        motions += zip(rotations, translations, strict=True)
    return [pose(rotation, unit(translation.ravel())) for rotation, translation in motions]


def fit_absolute_pose(rays: Array, points: Array, max_error: float) -> Array:
    """Fit the (3, 4) `cam_from_world` to (n, 3) rays and (n, 3) world points. `max_error` is in radians."""
    # Not PoseLib's hybrid estimator, which would use 2D-2D matches too: in 2.0.5 it samples past the end of `points`.
    ransac = {
        "max_reproj_error": max_error,
        "min_iterations": _MIN_POSE_TRIALS,
        "max_iterations": _MAX_ABSOLUTE_POSE_TRIALS,
    }
    estimate, _ = poselib.estimate_absolute_pose(
        _normalize(rays), points, _NORMALIZED_CAMERA, ransac, _refinement_options(max_error)
    )
    return np.array(estimate.Rt)


def fit_baseline(second_from_first: Array, rays: Array, points: Array) -> Array:
    """Scale the baseline of a (3, 4) relative pose, so that the second view's (n, 3) rays meet their (n, 3) points.

    The points are in the first view's frame. Returns the (3, 4) pose with the median of the baselines that they give.
    """
    rotation, direction = second_from_first[:, :3], second_from_first[:, 3]
    normals = np.cross(rays, direction)
    offsets = np.cross(rays, points @ rotation.T)
    lengths = -(offsets * normals).sum(1) / ((normals**2).sum(1) + 1e-30)
    return pose(rotation, direction * np.median(lengths))


def focals_from_fundamentals(cameras: Cameras, pairs: Array, matrices: Array, weights: Array) -> Array:
    """Return the (cameras,) focal lengths in pixels that bring fundamental matrices closest to essential ones.

    `matrices` is (m, 3, 3) and `weights` is (m,). `pairs` is (m, 2): each matrix's two rows of `cameras`. The cameras
    are searched one at a time, each constrained by its prior. Fixed, calibrated and fisheye cameras are skipped.
    """
    pixel_from_centred = np.tile(np.eye(3), (len(cameras), 1, 1))
    pixel_from_centred[:, :2, 2] = cameras.params[:, 2:4]
    centred = transposed(pixel_from_centred[pairs[:, 1]]) @ matrices @ pixel_from_centred[pairs[:, 0]]

    ends_by_camera = indices_by(pairs.ravel())
    free = (cameras.focal_std > 0) & ~cameras.fisheye & ~cameras.calibrated
    unknown = [camera for camera in ends_by_camera if free[camera]]
    focals = cameras.focal.copy()
    for _ in range(min(len(unknown), _MAX_FOCAL_SWEEPS)):
        for camera in unknown:
            rows = np.unique(ends_by_camera[camera] // 2)[:_MAX_PAIRS_PER_CAMERA]
            trials = cameras.prior[camera, 0] * np.exp(_LOG_FOCAL_RATIOS)
            pair_focals = np.where(pairs[rows] == camera, trials[:, None, None], focals[pairs[rows]])
            gaps = _singular_value_gaps(centred[rows], pair_focals)
            losses = np.log1p(np.abs(gaps) / _SINGULAR_VALUE_GAP_SCALE**2)
            prior_cost = (_LOG_FOCAL_RATIOS / cameras.focal_std[camera]) ** 2
            cost = (weights[rows] * losses).sum(1) + prior_cost
            focals[camera] = trials[cost.argmin()]
    return focals


def _singular_value_gaps(fundamentals: Array, focals: Array) -> Array:
    """For (trials, m, 2) focal lengths, each essential matrix's squared relative gap of squared singular values."""
    diagonals = np.ones((*focals.shape, 3))
    diagonals[..., :2] = focals[..., None]
    essential = diagonals[:, :, 1, :, None] * fundamentals * diagonals[:, :, 0, None, :]
    gram = essential @ transposed(essential)
    return 2 * (gram**2).sum((2, 3)) / np.trace(gram, axis1=2, axis2=3) ** 2 - 1


def _normalize(rays: Array) -> Array:
    """Convert rays to normalized image coordinates."""
    return rays[:, :2] / np.maximum(rays[:, 2:], _MIN_RAY_Z)


def _refinement_options(max_error: float) -> dict[str, float]:
    return {"loss_scale": max_error / _MAX_ERROR_SIGMAS, "max_iterations": _MAX_REFINEMENT_ITERATIONS}


def _usac_options(max_error: float, trials: int) -> cv2.UsacParams:
    options = cv2.UsacParams()
    options.threshold = max_error
    options.maxIterations = trials
    options.confidence = _RANSAC_CONFIDENCE
    options.loIterations = _LOCAL_OPTIMIZATION_ITERATIONS
    options.loSampleSize = _LOCAL_OPTIMIZATION_SAMPLE_SIZE
    return options
