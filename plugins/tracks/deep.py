"""Tracks from the VGGSfM tracker (Wang et al., 2024), tied together by keypoints as in GLUEMAP."""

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
from recon.plugins.common.networks.running import Learned, array_of, batch_for, tensor_for
from recon.plugins.common.pairs.neighbourhoods import Neighbours
from recon.plugins.common.tracks import edge_rows, triangulated

_MIN_VISIBILITY = 0.05
_BORDER = 15  # pixels, within which the tracker is biased
_SNAP = 1.5  # pixels of the tracker's image


@dataclass(frozen=True)
class Deep(Learned, Tracker):
    """Follows each view's keypoints into its neighbours. A track that ends beside a keypoint is snapped to it, and
    tracks that share a keypoint become one."""

    family = "tracks.deep"

    queries: Annotated[int, Ge(16)] = 1024
    """Points to follow from each view. A grid makes up for missing keypoints."""
    neighbours: Annotated[int, Ge(1)] = 12
    """Views to follow them into."""
    side: Annotated[int, Ge(256)] = 1024
    """Of the square images that the tracker sees."""

    def build(self, folder: Path) -> Any:
        from vggt.dependency.vggsfm_tracker import TrackerPredictor

        return TrackerPredictor()

    def follow(self, views: list[View], queries: Array) -> tuple[Array, Array]:
        """Where each view sees pixels of the first, and whether it does."""
        canvas = Canvas(views, None, self.side, 8, square=True)
        with self.running(half=False) as network:
            start = tensor_for(network, canvas.from_view(0, queries) - 0.5)
            found, _, visibility, _ = network(batch_for(network, canvas.images())[None], start[None])
        found = array_of(found[0]) + 0.5
        seen = (array_of(visibility[0]) > _MIN_VISIBILITY) & (
            np.abs(found - canvas.size / 2) < canvas.size / 2 - _BORDER
        ).all(2)
        pixels = np.stack([queries, *(canvas.to_view(row, found[row]) for row in range(1, len(views)))])
        return pixels, seen & canvas.cameras.contains(np.arange(len(views))[:, None], pixels)

    def run(self, scene: Scene, context: Context) -> Scene:
        edges = scene.edges.select(edge_rows(scene))
        graph = Neighbours(len(scene.views), edges.pairs, edges.weight)
        stars = [graph.padded([view], self.neighbours + 1) for view in np.unique(edges.pairs).tolist()]
        results = context.map("tracking", _track, ((self, [scene.views[v] for v in star]) for star in stars), self)
        parts = [each.replace(view=star[each.view]) for star, (each, _) in zip(stars, results, strict=True)]
        tracks, site = (
            Tracks.concatenate([Tracks.empty(), *parts]),
            np.concatenate([np.empty(0, int), *(r[1] for r in results)]),
        )

        keys = np.where(site >= 0, tracks.view << 32 | site, -1 - np.arange(len(site)))
        _, first, keypoint = np.unique(keys, return_index=True, return_inverse=True)
        view, links = tracks.view[first], np.column_stack([keypoint[tracks.offsets[tracks.point]], keypoint])
        joined = Tracks.from_labels(join_matches(links, view), view, tracks.pixels[first], tracks.weight[first])
        return scene.with_tracks("deep", triangulated(scene, joined))


def _track(context: Context, options: Deep, views: list[View]) -> tuple[Tracks, Array]:
    """A star's tracks, and the site of the keypoint that each observation was snapped to, or -1."""
    own, cells = context.features(views[0]), round(options.queries**0.5)
    sites, grid = np.unique(own.site), pixel_grid(views[0].size, (cells, cells)).reshape(-1, 2)
    queries = own.pixels[sites[spaced_indices(len(sites), options.queries)]]
    pixels, seen = options.follow(
        views, np.concatenate([queries, grid[spaced_indices(len(grid), options.queries - len(queries))]])
    )
    for row, view in enumerate(views):
        if (mask := read_mask(view)) is not None:
            seen[row, seen[row]] = mask[tuple(pixels[row, seen[row]].astype(int).T[::-1])]
    (member, point), unit = np.nonzero(seen), np.array([max(view.size) for view in views]) / options.side
    tracks = Tracks.from_labels(point, member, pixels[seen], 1 / unit[member])
    tracks = tracks.observed(tracks.view >= 0)
    site = np.full(len(tracks.view), -1)
    for row, rows in indices_by(tracks.view).items():
        features = context.features(views[row])
        distance, nearest = scipy.spatial.KDTree(features.pixels).query(tracks.pixels[rows])
        rows, nearest = rows[distance < _SNAP * unit[row]], features.site[nearest[distance < _SNAP * unit[row]]]
        site[rows], tracks.pixels[rows], tracks.weight[rows] = (
            nearest,
            features.pixels[nearest],
            1 / features.sigma[nearest],
        )
    return tracks, site
