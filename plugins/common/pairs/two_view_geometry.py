"""Geometric verification of a pair of views."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Cameras, Context, Features, Group, PairConfiguration, Scene, View
from recon.geometry.arrays import Record, spaced_indices
from recon.geometry.estimation import fit_fundamental, fit_homography, sampson_errors

MIN_INLIERS = 15
_MAX_ERROR_SIGMAS = 4.0  # from the epipolar line; a homography's transfer error may be half as large again
_MIN_PLANAR_FRACTION = 0.85
_MAX_ROTATION_STRETCH = 1.03  # a homography's largest singular value over its smallest: about 1 + baseline / depth


@dataclass(frozen=True, eq=False)
class TwoViewGeometry(Record):
    """The matches that fit one epipolar geometry; none if too few do."""

    matches: Array
    """(m, 2) sites of the two views' features."""
    pixels: Array
    """(m, 2, 2) where each view sees each match."""
    sigma: Array
    """(m, 2) the expected errors of those pixels."""
    fundamental: Array
    """(3, 3) between undistorted pixels."""
    noise: float = 1.0
    """The matches' median distance from their epipolar lines, in sigmas."""

    def __len__(self) -> int:
        return len(self.matches)


def pair_arguments(holder: Scene | Group, pair: Array, effort: int) -> tuple[View, View, Cameras, int]:
    """The arguments of `verified` for two rows of a scene's or a group's views.

    The cameras are reduced to their priors, so that a pair is verified once however the estimates change.
    """
    cameras = holder.cameras.select(holder.views.camera[pair])
    priors = Cameras(cameras.size, cameras.prior, cameras.model, cameras.prior, np.zeros(2), np.zeros(2, bool))
    return holder.views[pair[0]], holder.views[pair[1]], priors, int(effort)


def verified(context: Context, first: View, second: View, cameras: Cameras, effort: int) -> TwoViewGeometry:
    """A pair's verified matches, remembered."""
    return context.remember("matcher", _match_and_verify, first, second, cameras, effort)


def group_matches(context: Context, group: Group) -> list[TwoViewGeometry]:
    """The verified matches of each of a group's pairs."""
    return [verified(context, *pair_arguments(group, *each)) for each in zip(group.pairs, group.effort, strict=True)]


def verify_matches(first: Features, second: Features, cameras: Cameras, matches: Array) -> TwoViewGeometry:
    """Keep one match for each site, then those that a fundamental matrix explains."""
    matches = np.column_stack([first.site[matches[:, 0]], second.site[matches[:, 1]]])
    for side in range(2):
        matches = matches[np.sort(np.unique(matches[:, side], return_index=True)[1])]
    pixels = np.stack([first.pixels[matches[:, 0]], second.pixels[matches[:, 1]]], axis=1)
    sigma = np.column_stack([first.sigma[matches[:, 0]], second.sigma[matches[:, 1]]])
    fundamental, inliers, noise = np.zeros((3, 3)), np.zeros(len(matches), bool), 1.0
    if len(matches) >= MIN_INLIERS:
        # In units of each view's own error, as the two may differ greatly in size.
        units = np.median(sigma, axis=0).astype(float)
        left, right = (cameras.undistort(side, pixels[:, side]) / units[side] for side in range(2))
        fundamental, inliers = fit_fundamental(left, right, _MAX_ERROR_SIGMAS)
        if inliers.any():
            errors = sampson_errors(fundamental, left[inliers], right[inliers], sigma[inliers] / units)
            noise = float(np.median(errors))
        fundamental = fundamental / np.outer([units[1], units[1], 1], [units[0], units[0], 1])
    if inliers.sum() < max(MIN_INLIERS, 10 + 0.08 * len(matches)):  # as many fit by chance
        inliers[:], fundamental[:] = False, 0
    return TwoViewGeometry(matches[inliers], pixels[inliers], sigma[inliers], fundamental, noise)


def classify_pair(geometry: TwoViewGeometry, cameras: Cameras) -> PairConfiguration:
    """Tell whether a pair's matches are general, lie in a plane, or show a pure rotation at some focal length."""
    if not len(geometry):
        return PairConfiguration.UNDEFINED
    sample = spaced_indices(len(geometry), 100)
    rays = cameras.rays(np.arange(2), geometry.pixels[sample])
    first, second = (rays[..., :2] / rays[..., 2:]).swapaxes(0, 1)
    sigma = float(geometry.sigma[sample, 1].mean() / cameras.focal[1])
    homography, fraction = fit_homography(first, second, 1.5 * _MAX_ERROR_SIGMAS * sigma)
    if fraction < _MIN_PLANAR_FRACTION:
        return PairConfiguration.GENERAL
    scales = np.exp(np.linspace(-0.8, 0.8, 17)[:, None] * [1, 1, 0])
    stretch = np.linalg.cond(homography * scales[:, None, :] / scales[:, :, None]).min()
    return PairConfiguration.ROTATION if stretch < _MAX_ROTATION_STRETCH else PairConfiguration.PLANAR


def _match_and_verify(context: Context, first: View, second: View, cameras: Cameras, effort: int) -> TwoViewGeometry:
    matches = context.matches(first, second, effort)
    return verify_matches(context.features(first, effort), context.features(second, effort), cameras, matches)
