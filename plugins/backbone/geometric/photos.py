"""Choosing how to start on a group of unordered photos."""

import itertools
from collections.abc import Iterator

import numpy as np

from recon.core import Array, Cameras, Context, Group
from recon.geometry.arrays import spread
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import fit_relative_pose, focals_from_fundamentals
from recon.geometry.graphs import components
from recon.geometry.solver import Loss
from recon.plugins.backbone.geometric.mapper import Keypoints, Mapper
from recon.plugins.common.adjusting import noise
from recon.plugins.common.calibration import sharing_is_doubtful
from recon.plugins.common.pairs import MIN_INLIERS, Verified, gather_keypoints, group_matches

_SEEDS_COMPARED = 10
_SEEDS_TRIED = 3
_FEW, _MANY = 6, 12  # views: few may keep a wrong focal length, and many outgrow it
_LONG = 1.15  # times the guessed focal length
_WIDE = 0.8  # of the guessed focal length: 29 mm on film, between a phone's lens and a normal one
_MIN_PARALLAX = 1.0  # degrees


def reconstruct_photos(group: Group, context: Context) -> Bundle | None:
    """The best model of a group. Views that only seemed to share a camera get one each."""
    found = group_matches(context, group)
    linked = np.array([len(each) > 0 for each in found], bool)
    if not linked.any():
        return None
    pairs, found = group.pairs[linked], [each for each in found if len(each)]
    keypoints = Keypoints(*gather_keypoints(pairs, found))
    reachable = int((components(len(group.views), pairs) == 0).sum())

    cameras, camera = group.cameras, group.views.camera
    grown = _grown(keypoints, pairs, found, cameras, camera, reachable)
    best = max(grown, key=_merit, default=None)
    stuck = not best or _posed(best) < min(3, reachable)
    # A wrong focal length can pass for the one that all share, so every sizeable start may raise the doubt.
    doubts = (sharing_is_doubtful(b, Loss("cauchy", 2.0), 0.06).any() for b in grown if b is best or _posed(b) > _FEW)
    if cameras.assumed.any() and (stuck or any(doubts)):
        label = np.where(cameras.assumed[camera], len(cameras) + np.arange(len(camera)), camera)
        _, first, own = np.unique(label, return_index=True, return_inverse=True)
        separate = best_model(keypoints, pairs, found, cameras.select(camera[first]), own, reachable)
        if separate and (not best or _much_better(separate, best)):
            return separate
    return best


def _much_better(bundle: Bundle, other: Bundle) -> bool:
    gain = _explained(bundle) / (_explained(other) + 50)
    return gain > 1.3 or (gain > 1.05 and noise(bundle) < 0.85 * noise(other))


def best_model(
    keypoints: Keypoints, pairs: Array, found: list[Verified], cameras: Cameras, camera: Array, reachable: int
) -> Bundle | None:
    """The largest model that grows from one of the best pairs. It stops trying once `reachable` views are posed."""
    return max(_grown(keypoints, pairs, found, cameras, camera, reachable), key=_merit, default=None)


def _grown(
    keypoints: Keypoints, pairs: Array, found: list[Verified], cameras: Cameras, camera: Array, reachable: int
) -> list[Bundle]:
    matrices = np.array([each.fundamental for each in found])
    weights, fitted = np.array([min(len(each) / 100, 1) for each in found]), matrices.any((1, 2))
    focals = focals_from_fundamentals(cameras, camera[pairs[fitted]], matrices[fitted], weights[fitted])
    grown: list[Bundle] = []
    for start in _starts(cameras, focals):
        for pair, second_from_first in itertools.islice(_seeds(pairs, found, start, camera), _SEEDS_TRIED):
            if bundle := Mapper(keypoints, start, camera).grow(pair, second_from_first):
                grown.append(bundle)
                if _posed(bundle) >= reachable:
                    break
        if any(map(_is_settled, grown)):
            break
    return grown


def _starts(cameras: Cameras, focals: Array) -> Iterator[Cameras]:
    """With the estimated focal lengths, then with a common one: a wall's matches can suggest twice the true length."""
    yield cameras.with_focal(focals)
    common = np.where((cameras.doubt > 0.2) & ~cameras.fisheye, _WIDE * cameras.prior[:, 0], focals)
    if np.abs(np.log(common / focals)).max() > 0.1:
        yield cameras.with_focal(common)


def _is_settled(bundle: Bundle) -> bool:
    """Whether another start would be wasted. A wall errs toward a long lens, so that takes more views to believe."""
    zoom = np.median((bundle.cameras.focal / bundle.cameras.prior[:, 0])[bundle.camera[bundle.support > 0]])
    return _posed(bundle) > (_MANY if zoom > _LONG else _FEW)


def _merit(bundle: Bundle) -> tuple[int, float]:
    """Its views, then its fit. Two views fit any focal length, so then the likelier one wins."""
    cameras = bundle.cameras
    surprise = np.log(cameras.focal / cameras.prior[:, 0]) / np.maximum(cameras.doubt, 0.2)
    return _posed(bundle), _explained(bundle) - 5 * float(np.mean(surprise**2))


def _seeds(pairs: Array, found: list[Verified], cameras: Cameras, camera: Array) -> Iterator[tuple[Array, Array]]:
    """Pairs to start from with their relative poses, those with many matches of good parallax first."""
    order = np.argsort([-len(each) for each in found], kind="stable")
    # The best-matched pairs of a dense capture have the least parallax, so look further down as well.
    order = order[(spread(len(order), _SEEDS_COMPARED) ** 2 / len(order)).astype(int) if len(order) > 30 else slice(12)]
    seeds = []
    for index in np.unique(order):
        rows, sample = camera[pairs[index]], spread(len(found[index]), 200)
        rays = cameras.rays(rows, found[index].pixels[sample])
        tolerance = 4 * float(np.mean(np.median(found[index].sigma, axis=0) / cameras.focal[rows]))
        pose, angles = fit_relative_pose(rays[:, 0], rays[:, 1], tolerance)
        angles = angles[angles > _MIN_PARALLAX]
        if len(angles) >= max(MIN_INLIERS, len(sample) / 4):
            seeds.append((np.minimum(angles, 12).sum() * len(found[index]) / len(sample), pairs[index], pose))
    for _, pair, pose in sorted(seeds, key=lambda seed: -seed[0]):
        yield pair, pose


def _posed(bundle: Bundle) -> int:
    return int((bundle.support > 0).sum())


def _explained(bundle: Bundle) -> float:
    """How many observations the model accounts for, beyond those that it takes to place the points."""
    fits = 1 / (1 + (bundle.errors * bundle.tracks.weight / 2) ** 2)
    return float((bundle.tracks.total(fits) - 1.5).clip(0).sum())
