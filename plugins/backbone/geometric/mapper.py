"""Incremental reconstruction: register a view, triangulate, adjust, and again.

Tracks grow only through matches that fit the model, so a false pair cannot spoil them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recon.core import Array, Cameras, Tracks
from recon.geometry.adjustment import FOCAL, K1, Adjustment, adjust, free_intrinsics
from recon.geometry.arrays import norm, offsets_of, rank_within, spread
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import fit_absolute_pose, pose_support, relative_poses
from recon.geometry.poses import centres_of, compose, invert, pose, rotate, transform, transposed, vector_angle
from recon.geometry.solver import Loss
from recon.geometry.triangulation import triangulate_pairs

_MAX_ERROR = 6.0  # in expected keypoint errors, as are the next two
_MAX_POSE_ERROR = 14.0
_LOSS = Loss("cauchy", 2.0)
_MIN_PARALLAX = 1.0  # degrees
_MIN_INLIERS = 12
_THIN = 0.3  # the share of its best pair's matches below which a view's points are doubted
_GROWTH = 1.4  # between adjustments


@dataclass(frozen=True)
class Keypoints:
    """A group's matched keypoints."""

    matches: Array
    view: Array
    pixels: Array
    weight: Array

    @cached_property
    def links(self) -> Array:
        """Every match in both directions, as two rows, in the order of the first keypoints."""
        both = np.concatenate([self.matches, self.matches[:, ::-1]])
        return np.ascontiguousarray(both[np.argsort(self.view[both[:, 0]], kind="stable")].T)

    @cached_property
    def starts(self) -> Array:
        """Where each view's links begin."""
        return offsets_of(np.bincount(self.view[self.links[0]]))

    def links_of(self, view: int) -> Array:
        """A view's own keypoints and their partners."""
        return self.links[:, self.starts[view] : self.starts[view + 1]]


class Mapper:
    """One attempt at a model."""

    def __init__(self, keypoints: Keypoints, cameras: Cameras, camera: Array) -> None:
        self.keypoints, self.cameras, self.camera = keypoints, cameras, camera
        self.poses = np.full((len(camera), 3, 4), np.nan)
        self.point = np.full(len(keypoints.view), -1)
        self.xyz = np.empty((0, 3))

    @property
    def posed(self) -> Array:
        """Which views are registered."""
        return np.isfinite(self.poses[:, 0, 0])

    def grow(self, seed: Array, second_from_first: Array) -> Bundle | None:
        """Register all the views that can be reached from a first pair."""
        self.poses[seed] = np.eye(3, 4), second_from_first
        self._triangulate(self.keypoints.links_of(seed[1]), 2 * _MAX_ERROR)
        bundle, adjusted_at = self._adjust(5), 2
        tried_with = np.zeros(len(self.camera))
        while True:
            own, other = self.keypoints.links
            visible = np.zeros(len(self.point), bool)
            visible[own[self.point[other] >= 0]] = True
            counts = np.bincount(self.keypoints.view[visible], minlength=len(self.camera))
            counts[self.posed | (counts < np.maximum(_MIN_INLIERS, 1.2 * tried_with))] = 0
            view = int(counts.argmax())
            if counts[view] and not self._register(view):
                tried_with[view] = counts[view]
            elif counts[view] and self.posed.sum() < _GROWTH * adjusted_at:
                continue
            elif self.posed.sum() > adjusted_at:
                self._adjust(6)
                self._triangulate(self.keypoints.links, _MAX_ERROR)
                adjusted_at, tried_with = int(self.posed.sum()), tried_with / 2
            elif not counts[view]:
                break
        bundle = self._adjust(10)
        return bundle if len(bundle.tracks) >= _MIN_INLIERS else None

    def _register(self, view: int) -> bool:
        own, other = self.keypoints.links_of(view)
        seen = np.unique((own << 32 | self.point[other])[self.point[other] >= 0])
        visible, seen = len(np.unique(seen >> 32)), seen[spread(len(seen), 400)]
        own, xyz = seen >> 32, self.xyz[seen & 0xFFFFFFFF]
        pixels, weight, camera = self.keypoints.pixels[own], self.keypoints.weight[own], self.camera[view]

        # A camera that no registered view has calibrated is tried at several focal lengths.
        fresh = self.cameras.doubt[camera] > 0.2 and camera not in self.camera[self.posed]
        best, lens = (0, np.eye(3, 4), np.zeros(len(own), bool)), self.cameras.select([camera])
        for zoom in (1, 0.75, 1.33, 0.55, 1.8, 2.5) if fresh else (1,):
            trial = self.cameras.select([camera]).with_focal(self.cameras.focal[[camera]] * zoom)
            tolerance = _MAX_POSE_ERROR / np.median(weight) / trial.focal[0]
            pose, inliers = fit_absolute_pose(trial.rays(0, pixels), xyz, tolerance)
            if (count := len(np.unique(own[inliers]))) > best[0]:
                best, lens = (count, pose, inliers), trial
        count, pose, inliers = best
        partners = self.keypoints.view[other]
        if thin := not fresh and visible < _THIN * np.bincount(partners, self.posed[partners]).max():
            pose, inliers = self._checked_by_pair(view, pose, pixels, weight, xyz)
            count = len(np.unique(own[inliers]))
        if count < max(_MIN_INLIERS, 0.15 * len(np.unique(own))):
            return False

        rows = np.arange(inliers.sum())
        tracks = Tracks.from_labels(rows, 0 * rows, pixels[inliers], weight[inliers]).replace(xyz=xyz[inliers])
        alone = Adjustment(
            free_intrinsics(lens, *[FOCAL] * int(fresh)), _LOSS, 8 if fresh else 2 * (not thin), 1e-3, points=False
        )
        refined = adjust(Bundle(pose[None], np.zeros(1, np.int64), lens, tracks), alone)
        params = self.cameras.params.copy()
        self.poses[view], params[camera] = refined.cam_from_world[0], refined.cameras.params[0]
        self.cameras = self.cameras.replace(params=params)
        links = self.keypoints.links_of(view)
        self._extend(links, _MAX_POSE_ERROR)
        self._triangulate(links, 1.5 * _MAX_ERROR)
        return True

    def _checked_by_pair(
        self, view: int, found: Array, pixels: Array, weight: Array, xyz: Array
    ) -> tuple[Array, Array]:
        """Points in a thin strip fit wrong poses too. So try the poses that all the matches with the best posed partner
        give, at the distance that the points give. Returns the best pose, and the points that fit it."""
        keypoints, links = self.keypoints, self.keypoints.links_of(view)[::-1]
        partner = int(np.bincount(keypoints.view[links[0]], self.posed[keypoints.view[links[0]]]).argmax())
        links = links[:, keypoints.view[links[0]] == partner].T
        links, camera = links[spread(len(links), 300)], self.camera[[partner, view]]
        rays = self.cameras.rays(camera, keypoints.pixels[links])
        tolerance = 4 / float(np.mean(keypoints.weight[links] * self.cameras.focal[camera]))
        seen, local = self.cameras.rays(camera[1], pixels), transform(self.poses[partner], xyz)

        def at_distance(step: Array) -> Array:
            across = np.cross(seen, step[:, 3])
            along = -(np.cross(seen, rotate(step[:, :3], local)) * across).sum(1) / ((across**2).sum(1) + 1e-30)
            return pose(step[:, :3], step[:, 3] * np.median(along))

        def errors(step: Array) -> Array:
            return norm(self.cameras.project(camera[1], transform(step, local)) - pixels) * weight

        def merit(step: Array) -> float:
            # A wall's twin pose fits the pair as well, and the strip nearly: only how closely it fits tells them apart.
            strip = np.sum(errors(step) < _MAX_POSE_ERROR) + np.nansum(_LOSS.slope(errors(step) ** 2))
            return pose_support(step, first, second, tolerance) + float(strip)

        first, second = rays.swapaxes(0, 1)
        steps = compose(found, invert(self.poses[partner])), *map(at_distance, relative_poses(first, second, tolerance))
        best = max(steps, key=merit)
        upheld = pose_support(best, first, second, tolerance) > len(links) / 2  # or the points are a look-alike's
        return compose(best, self.poses[partner]), upheld & (errors(best) < _MAX_POSE_ERROR)

    def _triangulate(self, links: Array, max_error: float) -> None:
        """Make points of the links that have none, and let all the links join the points that they fit."""
        keypoints = self.keypoints
        links = links[:, self.posed[keypoints.view[links]].all(0)]
        links = links[:, (self.point[links] < 0).any(0)]
        both_ways = np.hstack([links, links[::-1]])
        self._extend(both_ways, max_error)
        new = links[:, (self.point[links] < 0).all(0)].T
        view = keypoints.view[new]
        rays = self.cameras.rays(self.camera[view], keypoints.pixels[new])
        rays = rotate(transposed(self.poses[:, :, :3])[view], rays)
        tolerance = max_error / keypoints.weight[new] / self.cameras.focal[self.camera[view]]
        xyz = triangulate_pairs(centres_of(self.poses)[view], rays, tolerance)
        angles = vector_angle(rays[:, 0], rays[:, 1])
        good = np.isfinite(xyz[:, 0]) & (angles > _MIN_PARALLAX)
        new, xyz, angles = new[good], xyz[good], angles[good]
        widest = (rank_within(new.ravel(), np.repeat(angles, 2)).reshape(-1, 2) == 0).all(1)
        self.point[new[widest]] = len(self.xyz) + np.arange(widest.sum())[:, None]
        self.xyz = np.concatenate([self.xyz, xyz[widest]])
        self._extend(both_ways, max_error)

    def _extend(self, links: Array, max_error: float) -> None:
        """Give each first keypoint without a point the partner's point that fits it best."""
        own, other = links[:, (self.point[links[0]] < 0) & (self.point[links[1]] >= 0)]
        view, point = self.keypoints.view[own], self.point[other]
        pixels = self.cameras.project(self.camera[view], transform(self.poses[view], self.xyz[point]))
        errors = norm(pixels - self.keypoints.pixels[own]) * self.keypoints.weight[own]
        worst_first = np.flatnonzero(errors < max_error)
        worst_first = worst_first[np.argsort(-errors[worst_first])]
        self.point[own[worst_first]] = point[worst_first]

    def _adjust(self, iterations: int) -> Bundle:
        """Adjust everything, and forget the observations that do not fit."""
        views = np.bincount(self.camera[self.posed], minlength=len(self.cameras))
        free = free_intrinsics(self.cameras, FOCAL) & (self.posed.sum() > 2)
        free |= free_intrinsics(self.cameras, K1) & (views > 3)[:, None]
        bundle, observed = self._bundle()
        bundle = adjust(bundle, Adjustment(free, _LOSS, iterations, 2e-3))
        tracks = bundle.tracks
        fits = bundle.errors * tracks.weight < _MAX_ERROR
        fits &= ((tracks.total(fits) > 1) & (bundle.parallax > _MIN_PARALLAX / 2))[tracks.point]
        self.poses, self.cameras, self.xyz = bundle.cam_from_world, bundle.cameras, tracks.xyz
        self.point[:] = -1
        self.point[observed[fits]] = tracks.point[fits]
        return bundle.replace(tracks=tracks.observed(fits))

    def _bundle(self) -> tuple[Bundle, Array]:
        """The model so far, and the keypoint of each of its observations."""
        keypoints, observed = self.keypoints, np.flatnonzero(self.point >= 0)
        observed = observed[np.unique(self.point[observed] << 20 | keypoints.view[observed], return_index=True)[1]]
        point = self.point[observed]
        tracks = Tracks.from_labels(
            point, keypoints.view[observed], keypoints.pixels[observed], keypoints.weight[observed]
        )
        return Bundle(self.poses, self.camera, self.cameras, tracks.replace(xyz=self.xyz[np.unique(point)])), observed
