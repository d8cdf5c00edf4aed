"""Made-up matches, from bundles whose truth is known."""

import itertools

import numpy as np

from recon.core import Tracks
from recon.geometry.poses import transform
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry


def observe(bundle, seed=0, noise=0.3):
    """The bundle with every point seen in every view, by its present poses and cameras."""
    xyz, count = bundle.tracks.xyz, len(bundle.camera)
    point, view = np.repeat(np.arange(len(xyz)), count), np.tile(np.arange(count), len(xyz))
    pixels = bundle.cameras.project(bundle.camera[view], transform(bundle.cam_from_world[view], xyz[point]))
    pixels += noise * np.random.default_rng(seed).normal(size=pixels.shape)
    return bundle.replace(tracks=Tracks.from_labels(point, view, pixels, np.ones(len(view))).replace(xyz=xyz))


def match(bundle, seed=0, outliers=0.0, lost=()):
    """All the pairs of a bundle in which every view sees every point. The `lost` views get random keypoints."""
    rng, count = np.random.default_rng(seed), len(bundle.camera)
    pixels = bundle.tracks.pixels.reshape(-1, count, 2).copy()
    false = (rng.random(pixels.shape[:2]) < outliers) | np.isin(np.arange(count), lost)
    pixels[false] = rng.random((false.sum(), 2)) * bundle.cameras.size[0]
    pairs, sites = np.array(list(itertools.combinations(range(count), 2))), np.arange(len(pixels)).repeat(2)
    sigma, matches = np.ones((len(pixels), 2)), sites.reshape(-1, 2)
    return Correspondences.from_geometries(
        pairs, [TwoViewGeometry(matches, pixels[:, pair], sigma, np.eye(3)) for pair in pairs]
    )


def calibrated(bundle):
    return bundle.replace(cameras=bundle.cameras.replace(calibrated=np.ones(len(bundle.cameras), bool)))


def keep_poses(bundle, views):
    """The bundle without its tracks, and with the poses of some views only."""
    kept = np.isin(np.arange(len(bundle.camera)), views)[:, None, None]
    return bundle.replace(cam_from_world=np.where(kept, bundle.cam_from_world, np.nan), tracks=Tracks.empty())
