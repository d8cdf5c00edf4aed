"""A finished scene as exporters need it: one model at a time, in any image orientation, with coloured points."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Cameras, Context, Scene, View, Views
from recon.geometry.arrays import indices_by, norm
from recon.geometry.bundle import Bundle
from recon.geometry.labels import mask_best_in_runs
from recon.geometry.orientation import invert_orientation, orient_camera, orient_pixels, orientation_rotation
from recon.geometry.poses import centres_of, move_cameras, pose
from recon.plugins.common.images.reading import read_colour, size_with_area

_COLOUR_IMAGE_AREA_PX = 90_000  # colours are sampled from images reduced to this, which decode faster
_MAX_ORIGIN_DISTANCE_RADII = 30  # beyond it, single precision is coarser than 4 millionths of the model's radius


@dataclass(frozen=True)
class Model:
    """One connected component of a scene, which COLMAP calls a model."""

    views: Views
    """Its n registered views."""
    bundle: Bundle
    """Their poses and cameras, and the real points. Its view indices are rows of `views`."""

    def reorient(self, orientations: Array) -> "Model":
        """Return the model for images that are each transformed by one of (n,) EXIF orientation codes.

        Cameras, poses and observations change to match. A camera whose views get different codes is split.
        """
        bundle = self.bundle
        tracks = bundle.tracks
        variants, camera = np.unique(np.column_stack([bundle.camera, orientations]), axis=0, return_inverse=True)
        cameras = []
        poses = bundle.cam_from_world.copy()
        pixels = tracks.pixels.copy()
        for index, (old_camera, code) in enumerate(variants):
            cameras.append(orient_camera(bundle.cameras.select([old_camera]), code))
            if code != 1:
                views = camera == index
                observations = views[tracks.view]
                poses[views] = orientation_rotation(code) @ poses[views]
                size = tuple(bundle.cameras.size[old_camera])
                pixels[observations] = orient_pixels(pixels[observations], size, code)
        return Model(self.views, Bundle(poses, camera, Cameras.concatenate(cameras), tracks.replace(pixels=pixels)))

    def in_stored_pixels(self) -> "Model":
        """Return the model for the images as their files store them, which is how COLMAP reads them."""
        orientations = [invert_orientation(code) for code in self.views.exif_orientation.tolist()]
        return self.reorient(np.array(orientations))

    @property
    def far_origin(self) -> Array | None:
        """(3,) the model's median position if that is too far out for single precision, as in UTM; otherwise None."""
        positions = np.vstack([self.bundle.tracks.xyz, centres_of(self.bundle.cam_from_world)])
        middle = np.median(positions, axis=0)
        radius = np.median(norm(positions - middle))
        return middle if norm(middle) > _MAX_ORIGIN_DISTANCE_RADII * radius else None

    def recentre(self, origin: Array) -> "Model":
        """Return the model translated so that the (3,) world point `origin` is at zero."""
        bundle = self.bundle
        cam_from_world = move_cameras(pose(np.eye(3), -origin), bundle.cam_from_world)
        tracks = bundle.tracks.replace(xyz=bundle.tracks.xyz - origin)
        return Model(self.views, bundle.replace(cam_from_world=cam_from_world, tracks=tracks))

    def sample_colours(self, context: Context) -> Array:
        """Return (points, 3) uint8: each point's RGB colour.

        It is taken from the view in the point's track that has the most observations, so that few images are read.
        """
        tracks = self.bundle.tracks
        in_fullest_view = mask_best_in_runs(tracks.offsets, self.bundle.observation_counts[tracks.view], 1)
        observation_of_point = np.flatnonzero(in_fullest_view)
        points_by_view = indices_by(tracks.view[observation_of_point])
        tasks = (
            (self.views[view], tracks.pixels[observation_of_point[points]]) for view, points in points_by_view.items()
        )
        samples = context.map("colouring", _cached_colours, tasks)
        colours = np.empty((len(tracks), 3), np.uint8)
        for points, sample in zip(points_by_view.values(), samples, strict=True):
            colours[points] = sample
        return colours


def split_into_models(scene: Scene) -> list[Model]:
    """Split a scene into its connected components, largest first."""
    all_tracks = real_bundle(scene).tracks
    models = []
    for component, views in enumerate(scene.poses.models):
        tracks = all_tracks.observed(scene.poses.component[all_tracks.view] == component, min_views=1)
        tracks = tracks.replace(view=np.searchsorted(views, tracks.view))
        used_cameras, camera = np.unique(scene.views.camera[views], return_inverse=True)
        bundle = Bundle(scene.poses.cam_from_world[views], camera, scene.cameras.select(used_cameras), tracks)
        models.append(Model(scene.views.select(views), bundle))
    return models


def real_bundle(scene: Scene) -> Bundle:
    """Return the scene's bundle with only its real points, and no virtual or ray tracks."""
    return scene.bundle.replace(tracks=scene.tracks.select(~scene.tracks.virtual))


def mean_error(bundle: Bundle, decimals: int) -> float | None:
    """Return the mean reprojection error in pixels, rounded to `decimals` places; None if there are no points."""
    if not len(bundle.tracks):
        return None
    return round(float(bundle.errors.mean()), decimals)


def view_errors(bundle: Bundle) -> Array:
    """Return (views,): each view's mean reprojection error in pixels; 0 for a view without observations."""
    totals = np.bincount(bundle.tracks.view, bundle.errors, len(bundle.camera))
    return totals / np.maximum(bundle.observation_counts, 1)


def _cached_colours(context: Context, view: View, pixels: Array) -> Array:
    return context.remember(_read_colours, view, pixels)


def _read_colours(context: Context, view: View, pixels: Array) -> Array:
    size = size_with_area(view.size, _COLOUR_IMAGE_AREA_PX)
    columns, rows = np.clip(pixels * size / view.size, 0, np.subtract(size, 1)).astype(int).T
    return read_colour(view, size)[rows, columns]
