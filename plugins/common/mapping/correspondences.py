"""The correspondence graph, and what it says of a set of poses.

A model in the making is only its poses and cameras. Its points are triangulated afresh from the matches that fit
them, which completes, merges and splits tracks as the poses improve.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recon.core import Array, Tracks
from recon.geometry.arrays import offsets_of, ranges, rank_within, spaced_indices
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import fit_relative_poses
from recon.geometry.poses import centres_of, rotate, transposed
from recon.geometry.tracks import join_matches
from recon.geometry.triangulation import epipolar_errors, triangulate
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry

MAX_ERROR_SIGMAS = 4.0
"""The error, in expected keypoint errors, up to which a match or an observation fits adjusted poses."""
MAX_CONTRADICTED = 0.2
"""The fraction of a view's matches that may be in pairs which do not fit the poses."""
_NOISE_RATIO = 4.0  # under Gaussian noise, 99% of the errors are within this many medians


@dataclass(frozen=True)
class Correspondences:
    """Matched keypoints. Pair i has the matches `offsets[i]:offsets[i + 1]`."""

    pairs: Array
    """(p, 2) views."""
    noise: Array
    """(p,) each pair's median error under its own two-view geometry, in sigmas."""
    offsets: Array
    matches: Array
    """(m, 2) keypoints."""
    view: Array
    """(k,) each keypoint's view, in rising order."""
    pixels: Array
    """(k, 2)"""
    weight: Array
    """(k,) one over the expected error in pixels."""

    @classmethod
    def of(cls, pairs: Array, geometries: list[TwoViewGeometry]) -> Self:
        """Number the keypoints that some pairs match."""
        lengths = [len(each) for each in geometries]
        views = np.repeat(pairs, lengths, axis=0).ravel()
        sites = np.concatenate([np.empty((0, 2), int), *(each.matches for each in geometries)]).ravel()
        pixels = np.concatenate([np.empty((0, 2, 2)), *(each.pixels for each in geometries)]).reshape(-1, 2)
        sigma = np.concatenate([np.empty((0, 2)), *(each.sigma for each in geometries)]).ravel()
        _, first, keypoint = np.unique((views << 32) + sites, return_index=True, return_inverse=True)
        noise, matches = np.array([each.noise for each in geometries]), keypoint.reshape(-1, 2)
        return cls(pairs, noise, offsets_of(lengths), matches, views[first], pixels[first], 1 / sigma[first])

    @property
    def lengths(self) -> Array:
        """(p,) the number of matches of each pair."""
        return np.diff(self.offsets)

    @cached_property
    def pair(self) -> Array:
        """(m,) each match's pair."""
        return np.repeat(np.arange(len(self.pairs)), self.lengths)

    def select(self, keep: Array) -> Self:
        """The pairs picked by a mask."""
        if keep.all():
            return self
        return self._subset(keep, self.lengths, ranges(self.offsets[:-1][keep], self.offsets[1:][keep]))

    def thin(self, per_pair: int) -> Self:
        """Keep whole tracks, so that each pair has at least about `per_pair` matches, or all of its own.

        Half are long tracks, which tie views together. Half are drawn at random, and so cover all of the overlap.
        """
        track = join_matches(self.matches, self.view)
        lengths, luck = np.bincount(track), np.random.default_rng(0).random(len(track))
        track = track[self.matches[:, 0]]
        ranks = [
            rank_within(self.pair, merit) for merit in (np.minimum(lengths[track], 4) + 2 * luck[track], -luck[track])
        ]
        kept = np.isin(track, track[np.minimum(*ranks) < per_pair / 2])
        lengths = np.bincount(self.pair[kept], minlength=len(self.pairs))
        return self._subset(np.ones(len(lengths), bool), lengths, np.flatnonzero(kept))

    def join(self) -> Tracks:
        """Join all the matches into tracks, without points. Those of earlier pairs win a conflict."""
        return Tracks.from_labels(join_matches(self.matches, self.view), self.view, self.pixels, self.weight)

    def errors(self, model: Bundle) -> Array:
        """(m,) each match's epipolar error under a model's poses, in sigmas. NaN if a view is unregistered."""
        return self._errors(*self._world_rays(model))

    def agreement(self, model: Bundle) -> Array:
        """(p,) the fraction of each pair's matches that fit a model's poses about as well as its own geometry."""
        max_error = (_NOISE_RATIO * self.noise).clip(1, MAX_ERROR_SIGMAS)[self.pair]
        return np.bincount(self.pair, self.errors(model) < max_error, len(self.pairs)) / np.maximum(self.lengths, 1)

    def relative_poses(self, model: Bundle) -> list[Array]:
        """For a single pair, each `second_from_first` that its matches may have under a model's cameras."""
        matches, camera = self.matches[spaced_indices(len(self.matches), 150)], model.camera[self.pairs[0]]
        first, second = model.cameras.rays(camera, self.pixels[matches]).swapaxes(0, 1)
        sigma = float(np.mean(1 / (self.weight[matches] * model.cameras.focal[camera])))
        return fit_relative_poses(first, second, MAX_ERROR_SIGMAS / 2 * sigma)

    def triangulate(self, model: Bundle, max_error: float = MAX_ERROR_SIGMAS) -> tuple[Bundle, Array]:
        """Join the matches that fit a model's poses into tracks, the best first, and triangulate them.

        Returns the model with these tracks, and the (k,) track of each keypoint, or -1.
        """
        origins, rays, sigma = self._world_rays(model)
        errors = self._errors(origins, rays, sigma)
        close = errors < max_error / 4
        label = join_matches(np.vstack([self.matches[close], self.matches[~close & (errors < max_error)]]), self.view)
        lengths = np.bincount(label)
        order = np.flatnonzero(lengths[label] > 1)
        order = order[np.argsort(label[order], kind="stable")]
        offsets = offsets_of(lengths[lengths > 1])
        xyz, fits = triangulate(offsets, origins[order], rays[order], max_error * sigma[order])
        tracks = Tracks(offsets, xyz, np.full(len(xyz), ""), self.view[order], self.pixels[order], self.weight[order])
        tracks = tracks.observed(fits)
        track = np.full(len(self.view), -1)
        track[order[fits]] = tracks.point
        return model.replace(tracks=tracks), track

    def _world_rays(self, model: Bundle) -> tuple[Array, Array, Array]:
        """Each keypoint's origin and direction in the world, and its expected error in radians."""
        camera, poses = model.camera[self.view], model.cam_from_world
        rays = rotate(transposed(poses[:, :, :3])[self.view], model.cameras.rays(camera, self.pixels))
        return centres_of(poses)[self.view], rays, 1 / (self.weight * model.cameras.focal[camera])

    def _errors(self, origins: Array, rays: Array, sigma: Array) -> Array:
        errors = np.empty(len(self.matches))
        epipolar_errors(self.matches, origins, rays, sigma, errors)
        return errors

    def _subset(self, pairs: Array, lengths: Array, matches: Array) -> Self:
        used, renumbered = np.unique(self.matches[matches], return_inverse=True)
        keypoints = self.view[used], self.pixels[used], self.weight[used]
        offsets = offsets_of(lengths[pairs])
        return type(self)(self.pairs[pairs], self.noise[pairs], offsets, renumbered.reshape(-1, 2), *keypoints)


def score_model(model: Bundle) -> float:
    """How many observations a model explains, beyond the three numbers that each point takes from them.

    It compares models that were triangulated from the same correspondences.
    """
    fits = 1 / (1 + (model.errors * model.tracks.weight) ** 2)
    return float((model.tracks.total(fits) - 1.5).clip(0).sum())
