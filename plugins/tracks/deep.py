"""Tracks from the VGGSfM tracker (Wang et al., 2024), merged through keypoints as in GLUEMAP."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import scipy
from annotated_types import Ge

from recon.core import Array, Context, Scene, Tracker, Tracks, View
from recon.geometry.arrays import indices_by, spaced_indices
from recon.geometry.tracks import join_matches
from recon.plugins.common.images.reading import pixel_grid, read_mask
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, to_array, to_batch, to_tensor
from recon.plugins.common.pairs.neighbourhoods import Neighbours
from recon.plugins.common.tracks import edge_rows, triangulated

_MIN_VISIBILITY = 0.05  # as the tracker predicts it, from 0 to 1
_BORDER_PX = 15  # of the tracker's image, within which its positions are biased
_MAX_SNAP_DISTANCE_PX = 1.5  # in the tracker's image, from an observation to the keypoint that replaces it


@dataclass(frozen=True)
class Deep(Learned, Tracker):
    """Tracks each view's keypoints into its neighbours with the VGGSfM tracker.

    An observation that lands beside a keypoint is snapped to it, and tracks with a keypoint in common are merged.
    """

    family = "tracks.deep"

    queries: Annotated[int, Ge(16)] = 1024
    """The number of points to track from each view. If it has fewer keypoints, a grid supplies the rest."""
    neighbours: Annotated[int, Ge(1)] = 12
    """The number of views to track them into."""
    side: Annotated[int, Ge(256)] = 1024
    """The side of the square images that the tracker sees, in pixels."""

    def build(self, folder: Path) -> Any:
        from vggt.dependency.vggsfm_tracker import TrackerPredictor

        return TrackerPredictor()

    def track(self, views: list[View], queries: Array) -> tuple[Array, Array]:
        """Track (m, 2) pixels of the first of n views into all of them.

        Returns their (n, m, 2) pixels in the stored images, and an (n, m) mask of those that are visible.
        """
        canvas = Canvas(views, None, self.side, patch=8, square=True)
        with self.open_network(half=False) as network:
            start = to_tensor(network, canvas.from_view(0, queries) - 0.5)  # its pixel centres are whole numbers
            tracked, _, visibility, _ = network(to_batch(network, canvas.images())[None], start[None])
        on_canvas = to_array(tracked[0]) + 0.5
        in_neighbours = [canvas.to_view(row, on_canvas[row]) for row in range(1, len(views))]
        pixels = np.stack([queries, *in_neighbours])

        visible = to_array(visibility[0]) > _MIN_VISIBILITY
        clear_of_border = (np.abs(on_canvas - canvas.size / 2) < canvas.size / 2 - _BORDER_PX).all(2)
        in_image = canvas.cameras.contains(np.arange(len(views))[:, None], pixels)
        return pixels, visible & clear_of_border & in_image

    def run(self, scene: Scene, context: Context) -> Scene:
        edges = scene.edges.select(edge_rows(scene))
        graph = Neighbours(len(scene.views), edges.pairs, edges.weight)
        stars = [graph.grow_group([view], self.neighbours + 1) for view in np.unique(edges.pairs).tolist()]
        tasks = ((self, [scene.views[view] for view in star]) for star in stars)
        results = context.map("tracking", _track_star, tasks, self)

        parts = [Tracks.empty()]
        sites = [np.empty(0, int)]
        for star, (tracks, site) in zip(stars, results, strict=True):
            parts.append(tracks.replace(view=star[tracks.view]))
            sites.append(site)
        merged = _merge_through_keypoints(Tracks.concatenate(parts), np.concatenate(sites))
        return scene.with_tracks("deep", triangulated(scene, merged))


def _track_star(context: Context, stage: Deep, views: list[View]) -> tuple[Tracks, Array]:
    """The tracks from a view into its neighbours, and the keypoint that each observation was snapped to, or -1."""
    queries = _choose_queries(context, views[0], stage.queries)
    pixels, visible = stage.track(views, queries)
    for row, view in enumerate(views):
        mask = read_mask(view)
        if mask is not None:
            x, y = pixels[row, visible[row]].astype(int).T
            visible[row, visible[row]] = mask[y, x]

    pixel_size = np.array([max(view.size) for view in views]) / stage.side  # of the tracker's image, in stored pixels
    rows, points = np.nonzero(visible)
    tracks = Tracks.from_labels(points, rows, pixels[visible], 1 / pixel_size[rows])
    tracks = tracks.select(tracks.lengths >= 2)
    site = _snap_to_keypoints(context, views, tracks, _MAX_SNAP_DISTANCE_PX * pixel_size)
    return tracks, site


def _choose_queries(context: Context, view: View, count: int) -> Array:
    """Up to `count` pixels: distinct keypoints first, then points of a regular grid."""
    features = context.features(view)
    sites = np.unique(features.site)
    keypoints = features.pixels[sites[spaced_indices(len(sites), count)]]
    grid_side = round(count**0.5)
    grid = pixel_grid(view.size, (grid_side, grid_side)).reshape(-1, 2)
    filling = grid[spaced_indices(len(grid), count - len(keypoints))]
    return np.concatenate([keypoints, filling])


def _snap_to_keypoints(context: Context, views: list[View], tracks: Tracks, max_distance: Array) -> Array:
    """Move observations onto nearby keypoints, in place. Returns each observation's `Features.site`, or -1."""
    site = np.full(len(tracks.view), -1)
    for row, observations in indices_by(tracks.view).items():
        features = context.features(views[row])
        distance, nearest = scipy.spatial.KDTree(features.pixels).query(tracks.pixels[observations])
        close = distance < max_distance[row]
        snapped = observations[close]
        keypoints = features.site[nearest[close]]
        site[snapped] = keypoints
        tracks.pixels[snapped] = features.pixels[keypoints]
        tracks.weight[snapped] = 1 / features.sigma[keypoints]
    return site


def _merge_through_keypoints(tracks: Tracks, site: Array) -> Tracks:
    """Merge the tracks that have observations snapped to the same keypoint."""
    # Observations on one keypoint get one key, and every other observation a negative key of its own.
    keys = np.where(site >= 0, tracks.view << 32 | site, -1 - np.arange(len(site)))
    _, distinct, keypoint = np.unique(keys, return_index=True, return_inverse=True)
    first_of_track = keypoint[tracks.offsets[tracks.point]]
    view = tracks.view[distinct]
    labels = join_matches(np.column_stack([first_of_track, keypoint]), view)
    return Tracks.from_labels(labels, view, tracks.pixels[distinct], tracks.weight[distinct])
