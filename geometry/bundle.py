"""Poses, intrinsics and tracks that belong together, with their errors, triangulation and filtering."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recon.geometry.arrays import Array, Record, norm
from recon.geometry.cameras import Cameras
from recon.geometry.jit import as_kernel_array
from recon.geometry.parallel import in_parts
from recon.geometry.poses import centres_of
from recon.geometry.reprojection import Observations, Parameters, write_residuals
from recon.geometry.tracks import Tracks
from recon.geometry.triangulation import move_rays_to_world, triangulate, triangulation_angles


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
        arguments = self.parameters, self.observations
        in_parts(lambda part: write_residuals(*arguments, part.start, part.stop, residuals), len(self.tracks))
        return residuals

    @cached_property
    def registered(self) -> Array:
        """(views,) bool: the views that have a pose."""
        return np.isfinite(self.cam_from_world[:, 0, 0])

    @cached_property
    def errors(self) -> Array:
        """(observations,) the reprojection errors, in the unit of `Tracks.pixels`."""
        return norm(self.residuals)

    @cached_property
    def triangulation_angles(self) -> Array:
        """(tracks,) the widest angle between two rays of each track, in degrees."""
        tracks = self.tracks
        return triangulation_angles(tracks.offsets, tracks.view, centres_of(self.cam_from_world), tracks.xyz)

    @property
    def observation_counts(self) -> Array:
        """(views,) the number of observations in each view."""
        return np.bincount(self.tracks.view, minlength=len(self.camera))

    @property
    def parameters(self) -> Parameters:
        """What bundle adjustment changes, as its kernels take it."""
        return Parameters(
            *(as_kernel_array(each) for each in (self.cam_from_world, self.cameras.params, self.tracks.xyz))
        )

    @property
    def observations(self) -> Observations:
        """What bundle adjustment does not change, as its kernels take it."""
        tracks = self.tracks
        offsets, view, camera = (as_kernel_array(each, np.int64) for each in (tracks.offsets, tracks.view, self.camera))
        pixels, weight = as_kernel_array(tracks.pixels), as_kernel_array(tracks.weight)
        return Observations(offsets, tracks.normalized, view, pixels, weight, camera, self.cameras.fisheye)

    def with_parameters(self, parameters: Parameters) -> Self:
        """Return the bundle with other poses, intrinsics and points."""
        cameras = self.cameras.replace(params=parameters.params)
        tracks = self.tracks.replace(xyz=parameters.xyz)
        return self.replace(cam_from_world=parameters.cam_from_world, cameras=cameras, tracks=tracks)

    def triangulate(self, max_error: Array | float) -> Self:
        """Triangulate the tracks again, and drop the observations whose reprojection error exceeds `max_error`.

        `max_error` is in pixels: one value, or (observations,). Tracks in normalized coordinates stay as they are.
        """
        tracks = self.tracks
        xyz, inliers = self.intersect_rays(max_error)
        xyz[tracks.normalized] = tracks.xyz[tracks.normalized]
        return self.replace(tracks=tracks.replace(xyz=xyz).observed(inliers | ~tracks.in_pixels))

    def triangulate_from(self, views: Array, max_error: Array) -> Self:
        """Triangulate from the views in a (views,) mask alone, and drop the tracks for which that fails.

        The other tracks keep their observations in all views. `max_error` is (observations,), in pixels.
        """
        tracks = self.tracks
        used = views[tracks.view]
        subset = self.replace(tracks=tracks.observed(used, min_views=0))
        xyz, _ = subset.intersect_rays(max_error[used])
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

    def cast_rays(self, view: Array, pixels: Array) -> tuple[Array, Array]:
        """Return the (m, 3) origins and unit directions, in the world, of (m, 2) pixels in (m,) views."""
        rays = self.cameras.rays(self.camera[view], pixels)
        origins = np.empty_like(rays)
        move_rays_to_world(as_kernel_array(self.cam_from_world), as_kernel_array(view, np.int64), origins, rays)
        return origins, rays

    def intersect_rays(self, max_error: Array | float) -> tuple[Array, Array]:
        """Return each track's (tracks, 3) point, and the mask of the observations within `max_error` pixels of it."""
        tracks = self.tracks
        focal = self.cameras.focal[self.camera][tracks.view]
        return triangulate(tracks.offsets, *self.cast_rays(tracks.view, tracks.pixels), max_error / focal)
