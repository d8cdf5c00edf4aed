"""A finished scene as exporters want it: one component at a time, in the files' own pixels, with colours."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Cameras, Context, Scene, View, Views
from recon.geometry.arrays import indices_by, norm, rank_within
from recon.geometry.bundle import Bundle
from recon.geometry.orientation import invert_orientation, orient_camera, orient_pixels, orientation_rotation
from recon.geometry.poses import centres_of, move_cameras, pose
from recon.plugins.common.images.reading import read_colour, size_with_area

_COLOUR_PIXELS = 90_000
_FAR_RADII = 30  # past this distance from the origin, single precision is coarser than 4 millionths of a model's radius


@dataclass(frozen=True)
class Model:
    """One component."""

    views: Views
    bundle: Bundle

    def turned(self, codes: Array) -> "Model":
        """As seen in images that are each turned by an EXIF code. Views of one camera may then need several."""
        bundle, tracks = self.bundle, self.bundle.tracks
        kinds, camera = np.unique(np.column_stack([bundle.camera, codes]), axis=0, return_inverse=True)
        cameras = Cameras.concatenate([orient_camera(bundle.cameras.select([row]), code) for row, code in kinds])
        poses, pixels = bundle.cam_from_world.copy(), tracks.pixels.copy()
        for index in np.flatnonzero(kinds[:, 1] != 1):
            (row, code), own = kinds[index], (camera == index)[tracks.view]
            poses[camera == index] = orientation_rotation(code) @ poses[camera == index]
            pixels[own] = orient_pixels(pixels[own], tuple(bundle.cameras.size[row]), code)
        return Model(self.views, Bundle(poses, camera, cameras, tracks.replace(pixels=pixels)))

    def as_stored(self) -> "Model":
        """In the pixels of the files as they are stored."""
        return self.turned(np.array([invert_orientation(code) for code in self.views.exif_orientation.tolist()]))

    @property
    def far_origin(self) -> Array | None:
        """(3,) the model's middle, if that is too far from the origin for single precision, as with UTM coordinates."""
        places = np.vstack([self.bundle.tracks.xyz, centres_of(self.bundle.cam_from_world)])
        middle = np.median(places, axis=0)
        return middle if norm(middle) > _FAR_RADII * np.median(norm(places - middle)) else None

    def about(self, origin: Array) -> "Model":
        """With `origin` subtracted from all its coordinates."""
        bundle = self.bundle
        cam_from_world = move_cameras(pose(np.eye(3), -origin), bundle.cam_from_world)
        tracks = bundle.tracks.replace(xyz=bundle.tracks.xyz - origin)
        return Model(self.views, bundle.replace(cam_from_world=cam_from_world, tracks=tracks))

    def colours(self, context: Context) -> Array:
        """Each point's colour, from the view of its track that has the most points, so that few images are read."""
        tracks = self.bundle.tracks
        chosen = np.flatnonzero(rank_within(tracks.point, self.bundle.observation_counts[tracks.view]) == 0)
        points, colours = indices_by(tracks.view[chosen]), np.empty((len(tracks), 3), np.uint8)
        tasks = ((self.views[view], tracks.pixels[chosen[own]]) for view, own in points.items())
        for own, found in zip(points.values(), context.map("colouring", _remembered_colours, tasks), strict=True):
            colours[own] = found
        return colours


def real_bundle(scene: Scene) -> Bundle:
    """The scene's bundle with only the tracks that are real points."""
    return scene.bundle.replace(tracks=scene.tracks.select(~scene.tracks.virtual))


def view_errors(bundle: Bundle) -> Array:
    """(views,) each view's mean reprojection error in pixels; 0 without observations."""
    return np.bincount(bundle.tracks.view, bundle.errors, len(bundle.camera)) / np.maximum(bundle.observation_counts, 1)


def split_into_models(scene: Scene) -> list[Model]:
    """The components, largest first."""
    tracks, found = real_bundle(scene).tracks, []
    for component, views in enumerate(scene.poses.models):
        own = tracks.observed(scene.poses.component[tracks.view] == component, min_views=1)
        used, camera = np.unique(scene.views.camera[views], return_inverse=True)
        own = own.replace(view=np.searchsorted(views, own.view))
        bundle = Bundle(scene.poses.cam_from_world[views], camera, scene.cameras.select(used), own)
        found.append(Model(scene.views.select(views), bundle))
    return found


def _remembered_colours(context: Context, view: View, pixels: Array) -> Array:
    return context.remember(None, _colours, view, pixels)


def _colours(context: Context, view: View, pixels: Array) -> Array:
    size = size_with_area(view.size, _COLOUR_PIXELS)
    cells = np.clip(pixels * size / view.size, 0, np.subtract(size, 1)).astype(int)
    return read_colour(view, size)[cells[:, 1], cells[:, 0]]
