"""Verified matches of a pair of views."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Cameras, Context, Features, Group, Scene, View
from recon.geometry.arrays import Record
from recon.geometry.estimation import fit_fundamental

MIN_INLIERS = 15
_SIGMAS = 4.0  # the epipolar tolerance, in expected keypoint errors


@dataclass(frozen=True, eq=False)
class Verified(Record):
    """The matches that fit one epipolar geometry; none if too few do."""

    matches: Array
    """(m, 2) sites of the two views' features."""
    pixels: Array
    """(m, 2, 2)"""
    sigma: Array
    """(m, 2)"""
    fundamental: Array
    """Between undistorted pixels."""

    def __len__(self) -> int:
        return len(self.matches)


def pair_arguments(holder: Scene | Group, pair: Array, effort: int) -> tuple[View, View, Cameras, int]:
    """The arguments of `verified` for two rows of a scene's or a group's views."""
    cameras = holder.cameras.select(holder.views.camera[pair])
    # The priors, so that the answer stays in the cache while the estimates change.
    return holder.views[pair[0]], holder.views[pair[1]], cameras.replace(params=cameras.prior), int(effort)


def verified(context: Context, first: View, second: View, cameras: Cameras, effort: int) -> Verified:
    """A pair's verified matches, remembered."""
    return context.remember("matcher", _verified, first, second, cameras, effort)


def count_verified(context: Context, first: View, second: View, cameras: Cameras, effort: int) -> int:
    """How many there are."""
    return len(verified(context, first, second, cameras, effort))


def group_matches(context: Context, group: Group) -> list[Verified]:
    """The verified matches of each of a group's pairs."""
    return [verified(context, *pair_arguments(group, *each)) for each in zip(group.pairs, group.effort, strict=True)]


def verify(first: Features, second: Features, cameras: Cameras, matches: Array) -> Verified:
    """Keep one match for each site, then those that a fundamental matrix explains."""
    matches = np.column_stack([first.site[matches[:, 0]], second.site[matches[:, 1]]])
    for side in range(2):
        matches = matches[np.sort(np.unique(matches[:, side], return_index=True)[1])]
    pixels = np.stack([first.pixels[matches[:, 0]], second.pixels[matches[:, 1]]], axis=1)
    sigma = np.column_stack([first.sigma[matches[:, 0]], second.sigma[matches[:, 1]]])
    fundamental, inliers = np.zeros((3, 3)), np.zeros(len(matches), bool)
    if len(matches) >= MIN_INLIERS:
        # In units of each view's own error, as the two may differ greatly in size.
        units = np.median(sigma, axis=0).astype(float)
        left, right = (cameras.undistort(side, pixels[:, side]) / units[side] for side in range(2))
        fundamental, inliers = fit_fundamental(left, right, _SIGMAS)
        fundamental = fundamental / np.outer([units[1], units[1], 1], [units[0], units[0], 1])
    if inliers.sum() < max(MIN_INLIERS, 10 + 0.08 * len(matches)):  # as many fit by chance
        inliers[:] = False
    return Verified(matches[inliers], pixels[inliers], sigma[inliers], fundamental)


def _verified(context: Context, first: View, second: View, cameras: Cameras, effort: int) -> Verified:
    matches = context.matches(first, second, effort)
    return verify(context.features(first, effort), context.features(second, effort), cameras, matches)


def gather_keypoints(pairs: Array, found: list[Verified]) -> tuple[Array, Array, Array, Array]:
    """Number the keypoints that some pairs match. Gives the matches, then each keypoint's view, pixel and weight."""
    views = np.repeat(pairs, [len(each) for each in found], axis=0).ravel()
    sites = np.concatenate([np.empty((0, 2), int), *(each.matches for each in found)]).ravel()
    _, first, keypoint = np.unique((views << 32) + sites, return_index=True, return_inverse=True)
    pixels = np.concatenate([np.empty((0, 2, 2)), *(each.pixels for each in found)]).reshape(-1, 2)
    sigma = np.concatenate([np.empty((0, 2)), *(each.sigma for each in found)]).ravel()
    return keypoint.reshape(-1, 2), views[first], pixels[first], 1 / sigma[first]
