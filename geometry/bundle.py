"""Poses, intrinsics and tracks that belong together, with their errors, triangulation and filtering."""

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
    """What bundle adjustment works on: the views' poses, their cameras and the tracks through them."""

    cam_from_world: Array
    """(views, 3, 4) each view's pose. NaN for an unregistered view, which no track may use."""
    camera: Array
    """(views,) each view's row in `cameras`."""
    cameras: Cameras
    """The intrinsics."""
    tracks: Tracks
    """The points and their observations."""

    @cached_property
    def residuals(self) -> Array:
        """(observations, 2) projection minus observation, in the unit of `Tracks.pixels`. Huge behind the camera."""
        residuals = np.empty_like(self.tracks.pixels)
        reprojection.residuals(*self.kernel_arguments(), self.tracks.pixels, residuals)
        return residuals

    @cached_property
    def registered(self) -> Array:
        """(views,) bool: the views that have a pose."""
        return np.isfinite(self.cam_from_world[:, 0, 0])

    @property
    def errors(self) -> Array:
        """(observations,) the reprojection errors, in the unit of `Tracks.pixels`."""
        return norm(self.residuals)

    @cached_property
    def triangulation_angles(self) -> Array:
        """(tracks,) the widest angle between two rays of each track, in degrees."""
        origins = centres_of(self.cam_from_world)[self.tracks.view]
        return triangulation_angles(self.tracks.offsets, origins, self.tracks.xyz)

    @property
    def observation_counts(self) -> Array:
        """(views,) the number of observations in each view."""
        return np.bincount(self.tracks.view, minlength=len(self.camera))

    def kernel_arguments(self) -> tuple[Array, Array, Array, Array, Array, Array, Array]:
        """Return the first seven arguments of `reprojection.residuals` and `reprojection.jacobians`."""
        params = self.cameras.params[self.camera]
        fisheye = self.cameras.fisheye[self.camera]
        tracks = self.tracks
        return self.cam_from_world, params, fisheye, tracks.xyz, tracks.normalized, tracks.point, tracks.view

    def triangulate(self, max_error: Array | float) -> Self:
        """Triangulate the tracks again, and drop the observations whose reprojection error exceeds `max_error`.

        `max_error` is in pixels: one value, or (observations,). Tracks in normalized coordinates stay as they are.
        """
        tracks = self.tracks
        xyz, inliers = self._intersect_rays(max_error)
        xyz[tracks.normalized] = tracks.xyz[tracks.normalized]
        return self.replace(tracks=tracks.replace(xyz=xyz).observed(inliers | ~tracks.in_pixels))

    def triangulate_from(self, views: Array, max_error: Array) -> Self:
        """Triangulate from the views in a (views,) mask alone, and drop the tracks for which that fails.

        The other tracks keep their observations in all views. `max_error` is (observations,), in pixels.
        """
        tracks = self.tracks
        used = views[tracks.view]
        subset = self.replace(tracks=tracks.observed(used, min_views=0))
        xyz, _ = subset._intersect_rays(max_error[used])
        succeeded = np.isfinite(xyz[:, 0])
        return self.replace(tracks=tracks.replace(xyz=xyz).select(succeeded))

    def filter_points(self, max_error: Array | float, min_triangulation_angle_deg: float = 0.0) -> Self:
        """Drop the observations with a large reprojection error, then the tracks with a small triangulation angle.

        `max_error` is in pixels: one value, or (observations,). Tracks in normalized coordinates stay as they are.
        """
        inliers = (self.errors <= max_error) | ~self.tracks.in_pixels
        bundle = self.replace(tracks=self.tracks.observed(inliers))
        wide_enough = bundle.triangulation_angles >= min_triangulation_angle_deg
        return bundle.replace(tracks=bundle.tracks.select(wide_enough | bundle.tracks.normalized))

    def split_cameras(self, which: Array, part: Array) -> Self:
        """Split the cameras in the (cameras,) mask `which`, so that only views with equal (views,) `part` share one."""
        part = np.where(which[self.camera], part, 0)
        camera_and_part = np.column_stack([self.camera, part])
        distinct, camera = np.unique(camera_and_part, axis=0, return_inverse=True)
        return self.replace(camera=camera, cameras=self.cameras.select(distinct[:, 0]))

    def _intersect_rays(self, max_error: Array | float) -> tuple[Array, Array]:
        """Return each track's point, and the mask of inlier observations."""
        tracks = self.tracks
        camera = self.camera[tracks.view]
        world_from_cam = transposed(self.cam_from_world[:, :, :3])[tracks.view]
        rays = rotate(world_from_cam, self.cameras.rays(camera, tracks.pixels))
        origins = centres_of(self.cam_from_world)[tracks.view]
        return triangulate(tracks.offsets, origins, rays, max_error / self.cameras.focal[camera])
