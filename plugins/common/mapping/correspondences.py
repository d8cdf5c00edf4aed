"""The correspondence graph: the matched keypoints of many pairs, their errors under a model, and their triangulation.

While a model grows, only its poses and cameras last. Its points are triangulated afresh from the matches that fit
them, which completes, merges and splits tracks as the poses improve.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recon.core import Array, Tracks
from recon.geometry.arrays import offsets_of, ranges, spaced_indices
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import fit_relative_poses
from recon.geometry.labels import compact_labels, group_by_label, mask_best_in_runs
from recon.geometry.tracks import join_matches
from recon.geometry.triangulation import epipolar_errors, triangulate
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry

MAX_ERROR_SIGMAS = 4.0
"""The maximum error of a match or an observation that fits adjusted poses, in standard deviations of its keypoints."""
MAX_CONTRADICTED = 0.2
"""The maximum fraction of a view's matches that may be in pairs which are inconsistent with the poses."""

_MAX_ERROR_MEDIANS = 4.0  # under Gaussian noise, 99% of a pair's errors are within this many times their median
_MIN_TOLERANCE_SIGMAS = 1.0  # a smaller error always agrees with the poses, however low the pair's noise
_PRECISE_ERROR_FRACTION = 0.25  # of the maximum error: matches within it are joined into tracks first
_MAX_RELATIVE_POSE_MATCHES = 150  # enough to estimate a relative pose
_MAX_RELATIVE_POSE_ERROR_SIGMAS = MAX_ERROR_SIGMAS / 2  # of an inlier of that pose
_LONG_TRACK_VIEWS = 4  # in subsampling, a longer track is no better
_TRACK_LENGTH_JITTER_VIEWS = 2  # the range of the random number that is added to those lengths
_OBSERVATIONS_PER_POINT = 1.5  # a point's three coordinates can fit this many observations of two


@dataclass(frozen=True)
class Correspondences:
    """The m matches of p pairs of views, among k keypoints that are numbered across all the views."""

    pairs: Array
    """(p, 2) int: the two views of each pair."""
    noise: Array
    """(p,): each pair's median epipolar error under its own two-view geometry, in sigmas."""
    offsets: Array
    """(p + 1,) int: pair i has the matches `offsets[i]:offsets[i + 1]`."""
    matches: Array
    """(m, 2) int: each match's keypoint in its pair's first view and in the second."""
    view: Array
    """(k,) int: each keypoint's view, in rising order."""
    pixels: Array
    """(k, 2): each keypoint's x and y, in pixels."""
    weight: Array
    """(k,): one over the standard deviation of each keypoint's position in pixels."""

    @classmethod
    def from_geometries(cls, pairs: Array, geometries: list[TwoViewGeometry]) -> Self:
        """Build the graph of (p, 2) pairs of views from the two-view geometry of each."""
        lengths = [len(geometry) for geometry in geometries]
        noise = np.array([geometry.noise for geometry in geometries])

        # One entry for each end of each match. The empty arrays allow for no pairs at all, and set the dtypes.
        views = np.repeat(pairs, lengths, axis=0).ravel()
        sites = np.concatenate([np.empty((0, 2), int)] + [each.matches for each in geometries]).ravel()
        pixels = np.concatenate([np.empty((0, 2, 2))] + [each.pixels for each in geometries]).reshape(-1, 2)
        sigma = np.concatenate([np.empty((0, 2))] + [each.sigma for each in geometries]).ravel()

        site_counts = np.zeros(views.max(initial=0) + 1, np.int64)
        np.maximum.at(site_counts, views, sites + 1)
        first_site = offsets_of(site_counts)
        keypoints, keypoint_of_end = compact_labels(first_site[views] + sites, first_site[-1])
        one_end = np.empty(len(keypoints), np.int64)
        one_end[keypoint_of_end] = np.arange(len(sites))
        return cls(
            pairs=pairs,
            noise=noise,
            offsets=offsets_of(lengths),
            matches=keypoint_of_end.reshape(-1, 2),
            view=views[one_end],
            pixels=pixels.take(one_end, axis=0),
            weight=1 / sigma[one_end],
        )

    @property
    def lengths(self) -> Array:
        """(p,) the number of matches of each pair."""
        return np.diff(self.offsets)

    @cached_property
    def pair(self) -> Array:
        """(m,) each match's row in `pairs`."""
        return np.repeat(np.arange(len(self.pairs)), self.lengths)

    def select(self, keep: Array) -> Self:
        """Keep the pairs in a (p,) mask. Keypoints are renumbered, and views are not."""
        if keep.all():
            return self
        matches = ranges(self.offsets[:-1][keep], self.offsets[1:][keep])
        return self._subset(keep, self.lengths, matches)

    def select_pair(self, row: int) -> Self:
        """Keep only the pair at one row of `pairs`."""
        return self.select(np.arange(len(self.pairs)) == row)

    def subsample(self, per_pair: int) -> Self:
        """Keep whole tracks, enough for each pair to have at least about `per_pair` matches, or all of its own.

        Half are long tracks, which tie views together. Half are drawn at random, and so cover all of the overlap.
        """
        track_of_keypoint = join_matches(self.matches, self.view)
        track_lengths = np.bincount(track_of_keypoint)
        track_draws = np.random.default_rng(0).random(len(track_of_keypoint))

        track = track_of_keypoint[self.matches[:, 0]]
        draw = track_draws[track]
        jittered_length = np.minimum(track_lengths[track], _LONG_TRACK_VIEWS) + _TRACK_LENGTH_JITTER_VIEWS * draw
        among_longest = mask_best_in_runs(self.offsets, jittered_length, per_pair // 2)
        among_drawn = mask_best_in_runs(self.offsets, -draw, per_pair // 2)
        chosen = np.zeros(len(track_of_keypoint), bool)
        chosen[track[among_longest | among_drawn]] = True
        kept = chosen[track]

        lengths = np.bincount(self.pair[kept], minlength=len(self.pairs))
        all_pairs = np.ones(len(self.pairs), bool)
        return self._subset(all_pairs, lengths, np.flatnonzero(kept))

    def join_into_tracks(self) -> Tracks:
        """Join all the matches into tracks, whose points are NaN. The matches of earlier pairs win a conflict."""
        keypoints, offsets = group_by_label(join_matches(self.matches, self.view))
        return self._make_tracks(keypoints, offsets, np.full((len(offsets) - 1, 3), np.nan))

    def errors(self, model: Bundle) -> Array:
        """(m,) each match's epipolar error under a model's poses, in sigmas. NaN if a view is unregistered."""
        return self._epipolar_errors(*self._world_rays(model))

    def agreement(self, model: Bundle) -> Array:
        """(p,) the fraction of each pair's matches that fit a model's poses about as well as its own geometry."""
        max_error = (_MAX_ERROR_MEDIANS * self.noise).clip(_MIN_TOLERANCE_SIGMAS, MAX_ERROR_SIGMAS)
        inliers = self.errors(model) < max_error[self.pair]
        return np.bincount(self.pair, inliers, len(self.pairs)) / np.maximum(self.lengths, 1)

    def estimate_relative_poses(self, model: Bundle) -> list[Array]:
        """For a graph of a single pair, estimate each (3, 4) `second_from_first` that its matches may have.

        Only the model's cameras are used. The baselines have length 1, and a dominant plane gives several poses.
        """
        matches = self.matches[spaced_indices(len(self.matches), _MAX_RELATIVE_POSE_MATCHES)]
        camera = model.camera[self.pairs[0]]
        rays = model.cameras.rays(camera, self.pixels[matches])
        sigma_rad = 1 / (self.weight[matches] * model.cameras.focal[camera])
        max_error_rad = _MAX_RELATIVE_POSE_ERROR_SIGMAS * float(sigma_rad.mean())
        return fit_relative_poses(rays[:, 0], rays[:, 1], max_error_rad)

    def triangulate(self, model: Bundle, max_error: float = MAX_ERROR_SIGMAS) -> tuple[Bundle, Array]:
        """Join the matches within `max_error` sigmas of a model's poses into tracks, and triangulate them.

        Returns the model with these tracks in place of its own, and (k,) the track of each keypoint, or -1.
        """
        origins, rays, sigma = self._world_rays(model)
        errors = self._epipolar_errors(origins, rays, sigma)
        precise = errors < _PRECISE_ERROR_FRACTION * max_error
        best_first = np.append(np.flatnonzero(precise), np.flatnonzero(~precise & (errors < max_error)))
        keypoints, offsets = group_by_label(join_matches(self.matches.take(best_first, axis=0), self.view), 2)

        origins, rays = origins.take(keypoints, axis=0), rays.take(keypoints, axis=0)
        xyz, inliers = triangulate(offsets, origins, rays, max_error * sigma[keypoints])
        keypoints = keypoints[inliers]
        found = np.isfinite(xyz[:, 0])
        offsets = offsets_of(inliers)[offsets[np.append(True, found)]]
        tracks = self._make_tracks(keypoints, offsets, xyz.compress(found, axis=0))
        track_of_keypoint = np.full(len(self.view), -1)
        track_of_keypoint[keypoints] = tracks.point
        return model.replace(tracks=tracks), track_of_keypoint

    def _make_tracks(self, keypoints: Array, offsets: Array, xyz: Array) -> Tracks:
        pixels = self.pixels.take(keypoints, axis=0)
        return Tracks(offsets, xyz, np.full(len(xyz), ""), self.view[keypoints], pixels, self.weight[keypoints])

    def _world_rays(self, model: Bundle) -> tuple[Array, Array, Array]:
        """Each keypoint's origin and direction in the world, and its standard deviation in radians."""
        origins, rays = model.cast_rays(self.view, self.pixels)
        focal = model.cameras.focal[model.camera][self.view]
        return origins, rays, 1 / (self.weight * focal)

    def _epipolar_errors(self, origins: Array, rays: Array, sigma: Array) -> Array:
        errors = np.empty(len(self.matches))
        epipolar_errors(self.matches, origins, rays, sigma, errors)
        return errors

    def _subset(self, keep: Array, lengths: Array, matches: Array) -> Self:
        """The pairs in the mask `keep`, with the rows `matches`, of which each pair has as many as `lengths` says."""
        keypoints, renumbered = compact_labels(self.matches.take(matches, axis=0), len(self.view))
        return type(self)(
            pairs=self.pairs[keep],
            noise=self.noise[keep],
            offsets=offsets_of(lengths[keep]),
            matches=renumbered,
            view=self.view[keypoints],
            pixels=self.pixels.take(keypoints, axis=0),
            weight=self.weight[keypoints],
        )


def score_model(model: Bundle) -> float:
    """Count the observations that a model explains, beyond those that its points could fit under any poses.

    An observation counts for less as its reprojection error grows. Scores are comparable only between models that were
    triangulated from the same correspondences.
    """
    errors = model.errors * model.tracks.weight
    explained = model.tracks.total(1 / (1 + errors**2))
    return float((explained - _OBSERVATIONS_PER_POINT).clip(0).sum())
