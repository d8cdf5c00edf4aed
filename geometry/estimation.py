"""Robust estimates from correspondences: poses by PoseLib, and matrices by OpenCV's USAC. All are seeded."""

import cv2
import numpy as np
import poselib

from recon.geometry.arrays import Array, indices_by, norm, unit
from recon.geometry.cameras import Cameras
from recon.geometry.poses import pose, transposed

_NORMALIZED = {"model": "SIMPLE_PINHOLE", "width": 0, "height": 0, "params": [1, 0, 0]}
"""PoseLib's camera for points of the plane z = 1."""


def fit_fundamental(first: Array, second: Array, max_error: float, trials: int = 2000) -> tuple[Array, Array]:
    """The fundamental matrix of matched (n, 2) pixels, and its inliers. Both are zero if there is none."""
    if len(first) >= 8:
        try:
            matrix, inliers = cv2.findFundamentalMat(first, second, _usac(max_error, trials))
        except cv2.error:  # USAC can fail an assertion on points that lie in one plane
            matrix, inliers = cv2.findFundamentalMat(first, second, cv2.FM_RANSAC, max_error, 0.999, trials)
        if matrix is not None and matrix.shape == (3, 3):
            return matrix, inliers.ravel().astype(bool)
    return np.zeros((3, 3)), np.zeros(len(first), bool)


def sampson_errors(fundamental: Array, first: Array, second: Array, sigma: Array) -> Array:
    """How far matched (n, 2) pixels are from fitting a fundamental matrix, in units of their (n, 2) expected errors."""
    in_second, in_first = first @ fundamental.T[:2] + fundamental[:, 2], second @ fundamental[:2] + fundamental[2]
    residuals = (in_second[:, :2] * second).sum(1) + in_second[:, 2]
    return np.abs(residuals) / np.hypot(norm(in_first[:, :2]) * sigma[:, 0], norm(in_second[:, :2]) * sigma[:, 1])


def fit_homography(first: Array, second: Array, max_error: float) -> tuple[Array, float]:
    """The homography of matched (n, 2) points, and the fraction that it explains. It is found if that is over half."""
    matrix, inliers = cv2.findHomography(first, second, _usac(max_error, 50))
    return (np.eye(3), 0.0) if matrix is None else (matrix, float(inliers.mean()))


def fit_relative_poses(first: Array, second: Array, max_error: float) -> list[Array]:
    """Each `second_from_first`, with a baseline of 1, that matched (n, 3) rays may have within `max_error` radians.

    The first is the five-point estimate. Two poses explain a plane, so those of a dominant plane follow it.
    """
    left, right = _on_plane(first), _on_plane(second)
    ransac = {"max_epipolar_error": max_error, "min_iterations": 30, "max_iterations": 500}
    found, _ = poselib.estimate_relative_pose(left, right, _NORMALIZED, _NORMALIZED, ransac, _refinement(max_error))
    motions = [(found.R, found.t)]
    homography, fraction = fit_homography(left, right, 2 * max_error)
    if fraction > 0.5:
        _, rotations, translations, _ = cv2.decomposeHomographyMat(homography, np.eye(3))
        motions += zip(rotations, translations, strict=True)
    return [pose(rotation, unit(translation.ravel())) for rotation, translation in motions]


def fit_absolute_pose(rays: Array, points: Array, max_error: float) -> Array:
    """`cam_from_world` from (n, 3) rays and the points that they see, with inliers within `max_error` radians."""
    # Not PoseLib's hybrid estimator, which would use 2D-2D matches too: in 2.0.5 it samples past the end of `points`.
    ransac = {"max_reproj_error": max_error, "min_iterations": 30, "max_iterations": 1000}
    found, _ = poselib.estimate_absolute_pose(_on_plane(rays), points, _NORMALIZED, ransac, _refinement(max_error))
    return np.array(found.Rt)


def fit_baseline(second_from_first: Array, rays: Array, points: Array) -> Array:
    """A relative pose with the baseline at which the second view's (n, 3) rays meet points in the first's frame."""
    rotation, direction = second_from_first[:, :3], second_from_first[:, 3]
    across = np.cross(rays, direction)
    lengths = -(np.cross(rays, points @ rotation.T) * across).sum(1) / ((across**2).sum(1) + 1e-30)
    return pose(rotation, direction * np.median(lengths))


def focals_from_fundamentals(cameras: Cameras, pairs: Array, matrices: Array, weights: Array) -> Array:
    """The focal lengths under which fundamental matrices come closest to essential ones.

    `pairs` holds each matrix's two cameras. Each camera is swept in turn, held by its prior.
    """
    shifts = np.tile(np.eye(3), (len(cameras), 1, 1))
    shifts[:, :2, 2] = cameras.params[:, 2:4]
    centred = transposed(shifts[pairs[:, 1]]) @ matrices @ shifts[pairs[:, 0]]
    focals, log_ratios, ends = cameras.focal.copy(), np.linspace(-1.2, 1.8, 61), indices_by(pairs.ravel())
    unknown = [c for c in ends if cameras.focal_std[c] > 0 and not cameras.fisheye[c] and not cameras.calibrated[c]]
    for camera in unknown * min(len(unknown), 3):
        own = np.unique(ends[camera] // 2)[:500]
        trials = cameras.prior[camera, 0] * np.exp(log_ratios)
        scales = np.ones((len(trials), len(own), 2, 3))
        scales[..., :2] = np.where(pairs[own] == camera, trials[:, None, None], focals[pairs[own]])[..., None]
        essential = scales[:, :, 1, :, None] * centred[own] * scales[:, :, 0, None, :]
        gram = essential @ transposed(essential)
        # The squared relative gap between the two squared singular values.
        gap = 2 * (gram**2).sum((2, 3)) / np.trace(gram, axis1=2, axis2=3) ** 2 - 1
        cost = (weights[own] * np.log1p(np.abs(gap) / 0.02**2)).sum(1) + (log_ratios / cameras.focal_std[camera]) ** 2
        focals[camera] = trials[cost.argmin()]
    return focals


def _on_plane(rays: Array) -> Array:
    return rays[:, :2] / np.maximum(rays[:, 2:], 0.05)


def _refinement(max_error: float) -> dict[str, float]:
    return {"loss_scale": max_error / 3, "max_iterations": 15}


def _usac(threshold: float, trials: int) -> cv2.UsacParams:
    params = cv2.UsacParams()
    params.threshold, params.maxIterations, params.confidence = threshold, trials, 0.999
    params.loIterations, params.loSampleSize = 5, 30
    return params
