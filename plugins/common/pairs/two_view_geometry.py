"""Geometric verification of a pair of views."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Cameras, Context, Features, Group, PairConfiguration, Scene, View
from recon.geometry.arrays import Record, median, spaced_indices
from recon.geometry.estimation import fit_fundamental, fit_homography, fundamental_from_pose, sampson_errors
from recon.geometry.jit import as_kernel_array, kernel

MIN_INLIERS = 15
"""The minimum number of inlier matches of a verified pair."""

_MAX_EPIPOLAR_ERROR_SIGMAS = 4.0  # of an inlier of the fundamental matrix
_NEAR_ERROR_SIGMAS = 3 * _MAX_EPIPOLAR_ERROR_SIGMAS
_MIN_ACCURATE_FRACTION = 0.85  # of the matches within that error of a given pose, which must be its inliers
_CHANCE_INLIERS = 10  # random matches give a fundamental matrix about this many inliers,
_CHANCE_INLIER_FRACTION = 0.08  # plus this fraction of their number

_MAX_HOMOGRAPHY_MATCHES = 100  # enough to classify a pair
_MAX_TRANSFER_ERROR_SIGMAS = 1.5 * _MAX_EPIPOLAR_ERROR_SIGMAS  # of an inlier of the homography
_MIN_PLANAR_FRACTION = 0.85  # of the matches that fit the homography, for a pair to be planar or a pure rotation
_MAX_ROTATION_CONDITION = 1.03  # of a pure rotation's homography; the condition number is about 1 + baseline / depth
_LOG_FOCAL_RATIOS = np.linspace(-0.8, 0.8, 17)  # to the prior, at which the homography is tested for a pure rotation

_Keypoints = tuple[Array, Array, Array]  # the columns `site`, `pixels` and `sigma` of `Features`


@dataclass(frozen=True, eq=False)
class TwoViewGeometry(Record):
    """The inlier matches of a pair of views, and their fundamental matrix.

    `len(geometry)` is the number of inliers, m. It is 0 for a pair that failed verification.
    """

    matches: Array
    """(m, 2) int: each match's keypoint in the first view and in the second, as rows of their `Features`.

    Keypoints at one position count as one, and `Features.site` gives the row that stands for them.
    """
    pixels: Array
    """(m, 2, 2): each match's x and y in the first view, then in the second, in pixels and with lens distortion."""
    sigma: Array
    """(m, 2): the standard deviation of each match's position in the first view and in the second, in pixels."""
    fundamental: Array
    """(3, 3): takes the first view's undistorted pixels to epipolar lines in the second. Zero without inliers."""
    noise: float = 1.0
    """The inliers' median Sampson error, in units of `sigma`."""

    def __len__(self) -> int:
        return len(self.matches)


def verified(context: Context, first: View, second: View, cameras: Cameras, effort: int) -> TwoViewGeometry:
    """Match two views with the run's matcher, and verify the matches with a fundamental matrix. The result is cached.

    `cameras` has a row for each of the two views, and serves to undistort their keypoints. `effort` is the matching
    effort, from 0 to `MAX_EFFORT`. Take these from `pair_arguments` to share the cache with the built-in stages:

        geometry = verified(context, *pair_arguments(scene, pair, effort))

    It is a task, so `context.map` can verify many pairs in parallel.
    """
    return context.remember(_match_and_verify, first, second, cameras, effort)


def pair_arguments(holder: Scene | Group, pair: Array, effort: int) -> tuple[View, View, Cameras, int]:
    """Build the arguments that `verified` takes after the context: the two views, their cameras and the effort.

    `holder` is a scene or a group, and `pair` is (2,) rows of its views. The cameras are reset to their priors, so that
    a pair is verified only once, however the estimated intrinsics change.
    """
    cameras = holder.cameras.select(holder.views.camera[pair])
    priors = Cameras(
        size=cameras.size,
        params=cameras.prior,
        model=cameras.model,
        prior=cameras.prior,
        focal_std=np.zeros(2),
        assumed=np.zeros(2, bool),
    )
    return holder.views[pair[0]], holder.views[pair[1]], priors, int(effort)


def group_matches(context: Context, group: Group) -> list[TwoViewGeometry]:
    """Match and verify each pair of a group at its effort, and return one geometry for each row of `group.pairs`.

    Pairs that were verified before, as for the view graph, come from the cache.
    """
    return [
        verified(context, *pair_arguments(group, pair, effort))
        for pair, effort in zip(group.pairs, group.effort, strict=True)
    ]


def verify_matches(
    first: Features, second: Features, cameras: Cameras, matches: Array, second_from_first: Array | None = None
) -> TwoViewGeometry:
    """Keep the matches that are one-to-one and fit one fundamental matrix, or none if chance could explain as many.

    `matches` is (n, 2) rows of the two views' features, and `cameras` has a row for each view. If the (3, 4) relative
    pose `second_from_first` fits them accurately, it gives the matrix, and RANSAC is not run.
    """
    count = len(matches)
    sites, pixels, sigma = np.empty((count, 2), np.int32), np.empty((count, 2, 2)), np.empty((count, 2))
    taken = np.zeros((2, max(len(first), len(second))), bool)
    keypoints = (first.site, first.pixels, first.sigma), (second.site, second.pixels, second.sigma)
    count = _gather_one_match_per_site(as_kernel_array(matches, np.int64), *keypoints, taken, sites, pixels, sigma)
    fundamental, errors = _estimate_fundamental(cameras, pixels[:count], sigma[:count], second_from_first)

    inliers = np.flatnonzero(np.isfinite(errors))
    if len(inliers) < max(MIN_INLIERS, _CHANCE_INLIERS + _CHANCE_INLIER_FRACTION * count):
        inliers = inliers[:0]
        fundamental = np.zeros_like(fundamental)
    noise = median(errors[inliers]) if len(inliers) else 1.0
    return TwoViewGeometry(
        matches=sites.take(inliers, axis=0),
        pixels=pixels.take(inliers, axis=0).astype(np.float32),
        sigma=sigma.take(inliers, axis=0).astype(np.float32),
        fundamental=fundamental,
        noise=noise,
    )


def classify_pair(geometry: TwoViewGeometry, cameras: Cameras) -> PairConfiguration:
    """Tell whether a pair is general, planar or a pure rotation. `cameras` has a row for each of its views."""
    if not len(geometry):
        return PairConfiguration.UNDEFINED
    sample = spaced_indices(len(geometry), _MAX_HOMOGRAPHY_MATCHES)
    rays = cameras.rays(np.arange(2), geometry.pixels[sample])
    normalized = rays[..., :2] / rays[..., 2:]
    sigma = float(geometry.sigma[sample, 1].mean() / cameras.focal[1])
    homography, inlier_fraction = fit_homography(normalized[:, 0], normalized[:, 1], _MAX_TRANSFER_ERROR_SIGMAS * sigma)
    if inlier_fraction < _MIN_PLANAR_FRACTION:
        return PairConfiguration.GENERAL
    return PairConfiguration.ROTATION if _is_pure_rotation(homography) else PairConfiguration.PLANAR


def _match_and_verify(context: Context, first: View, second: View, cameras: Cameras, effort: int) -> TwoViewGeometry:
    # Only a network's matches are worth a cache entry of their own, beside the verified ones.
    matches = context.matches(first, second, effort, cached=context.tool("matcher").learned)
    return verify_matches(context.features(first, effort), context.features(second, effort), cameras, matches)


@kernel
def _gather_one_match_per_site(
    matches: Array, first: _Keypoints, second: _Keypoints, taken: Array, sites: Array, pixels: Array, sigma: Array
) -> int:
    """Write the sites, pixels and sigmas of the first match of each site, and count them."""
    count = 0
    for m in range(len(matches)):
        left, right = first[0][matches[m, 0]], second[0][matches[m, 1]]
        if taken[0, left] or taken[1, right]:
            continue
        taken[0, left] = taken[1, right] = True
        sites[count, 0], sites[count, 1] = left, right
        for axis in range(2):
            pixels[count, 0, axis], pixels[count, 1, axis] = first[1][left, axis], second[1][right, axis]
        sigma[count, 0], sigma[count, 1] = first[2][left], second[2][right]
        count += 1
    return count


def _estimate_fundamental(
    cameras: Cameras, pixels: Array, sigma: Array, second_from_first: Array | None
) -> tuple[Array, Array]:
    """Return the fundamental matrix, and each match's Sampson error in sigmas, which is infinite for an outlier."""
    if len(pixels) < MIN_INLIERS:
        return np.zeros((3, 3)), np.full(len(pixels), np.inf)

    # Each view is measured in its own median sigma, as the two images may differ greatly in size.
    units = np.array([median(sigma[:, 0]), median(sigma[:, 1])])
    first = cameras.undistort(0, pixels[:, 0]) / units[0]
    second = cameras.undistort(1, pixels[:, 1]) / units[1]
    to_units = np.outer([units[1], units[1], 1], [units[0], units[0], 1])

    inliers = None
    if second_from_first is not None:
        fundamental = fundamental_from_pose(cameras, second_from_first) * to_units
        inliers = _find_inliers_if_accurate(sampson_errors(fundamental, first, second))
    if inliers is None:
        fundamental, inliers = fit_fundamental(first, second, _MAX_EPIPOLAR_ERROR_SIGMAS, MIN_INLIERS)
    errors = sampson_errors(fundamental, first, second, sigma / units)
    return fundamental / to_units, np.where(inliers, errors, np.inf)


def _find_inliers_if_accurate(errors: Array) -> Array | None:
    """Mask the inliers of a given pose, unless they are few, or so many only just fail that the pose must be off."""
    inliers = errors < _MAX_EPIPOLAR_ERROR_SIGMAS
    near = errors < _NEAR_ERROR_SIGMAS
    accurate = np.count_nonzero(inliers) >= max(len(errors) / 2, _MIN_ACCURATE_FRACTION * np.count_nonzero(near))
    return inliers if accurate else None


def _is_pure_rotation(homography: Array) -> bool:
    """Whether a homography between normalized image points is a rotation matrix at some focal length."""
    scales = np.exp(_LOG_FOCAL_RATIOS[:, None] * [1, 1, 0])
    rescaled = homography * scales[:, None, :] / scales[:, :, None]
    return bool(np.linalg.cond(rescaled).min() < _MAX_ROTATION_CONDITION)
