"""Cameras and points that belong together, and what can be measured on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recon.geometry import reprojection
from recon.geometry.arrays import Array, Record, norm
from recon.geometry.cameras import Cameras
from recon.geometry.poses import centres_of, rotate, transposed
from recon.geometry.tracks import Tracks
from recon.geometry.triangulation import triangulate, triangulation_angles


@dataclass(frozen=True, eq=False)
class Bundle(Record):
    """Posed views and the tracks through them."""

    cam_from_world: Array
    """A pose for each view; NaN for one that no track uses."""
    camera: Array
    """Each view's row in `cameras`."""
    cameras: Cameras
    tracks: Tracks

    @cached_property
    def residuals(self) -> Array:
        """Projection minus observation, in pixels. Very large for a point behind its camera."""
        residuals = np.empty_like(self.tracks.pixels)
        reprojection.residuals(*self.kernel_arguments(), self.tracks.pixels, residuals)
        return residuals

    @cached_property
    def registered(self) -> Array:
        """Which views have a pose."""
        return np.isfinite(self.cam_from_world[:, 0, 0])

    @property
    def errors(self) -> Array:
        """Each observation's reprojection error in pixels."""
        return norm(self.residuals)

    @cached_property
    def triangulation_angles(self) -> Array:
        """The widest angle between each track's rays, in degrees."""
        return triangulation_angles(
            self.tracks.offsets, centres_of(self.cam_from_world)[self.tracks.view], self.tracks.xyz
        )

    @property
    def observation_counts(self) -> Array:
        """The number of observations in each view."""
        return np.bincount(self.tracks.view, minlength=len(self.camera))

    def kernel_arguments(self) -> tuple[Array, Array, Array, Array, Array, Array, Array]:
        """The leading arguments of the kernels in `reprojection`."""
        params, fisheye = self.cameras.params[self.camera], self.cameras.fisheye[self.camera]
        tracks = self.tracks
        return self.cam_from_world, params, fisheye, tracks.xyz, tracks.normalized, tracks.point, tracks.view

    def triangulate(self, max_error: Array | float) -> Self:
        """With every real point computed afresh, less the observations that miss it by over `max_error` pixels."""
        tracks = self.tracks
        xyz, kept = self._intersect_rays(max_error)
        xyz[tracks.normalized] = tracks.xyz[tracks.normalized]
        return self.replace(tracks=tracks.replace(xyz=xyz).observed(kept | ~tracks.in_pixels))

    def triangulate_from(self, views: Array, max_error: Array) -> Self:
        """The tracks that the views picked by a mask can triangulate, with their observations in all the others too.

        `max_error` is in pixels, for each observation.
        """
        tracks, used = self.tracks, views[self.tracks.view]
        xyz, _ = self.replace(tracks=tracks.observed(used, min_views=0))._intersect_rays(max_error[used])
        return self.replace(tracks=tracks.replace(xyz=xyz).select(np.isfinite(xyz[:, 0])))

    def filter_points(self, max_error: Array | float, min_parallax: float = 0.0) -> Self:
        """Less the real observations off by over `max_error` pixels, and the tracks of too little parallax."""
        bundle = self.replace(tracks=self.tracks.observed((self.errors <= max_error) | ~self.tracks.in_pixels))
        return bundle.replace(
            tracks=bundle.tracks.select((bundle.triangulation_angles >= min_parallax) | bundle.tracks.normalized)
        )

    def split_cameras(self, which: Array, part: Array) -> Self:
        """With the cameras picked by a mask split, so that only views with one label in `part` still share one."""
        label = np.column_stack([self.camera, np.where(which[self.camera], part, 0)])
        kinds, camera = np.unique(label, axis=0, return_inverse=True)
        return self.replace(camera=camera, cameras=self.cameras.select(kinds[:, 0]))

    def _intersect_rays(self, max_error: Array | float) -> tuple[Array, Array]:
        tracks, camera = self.tracks, self.camera[self.tracks.view]
        rays = rotate(transposed(self.cam_from_world[:, :, :3])[tracks.view], self.cameras.rays(camera, tracks.pixels))
        origins = centres_of(self.cam_from_world)[tracks.view]
        return triangulate(tracks.offsets, origins, rays, max_error / self.cameras.focal[camera])
