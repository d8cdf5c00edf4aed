"""GLUEMAP's virtual tracks: what a local model believes of some poses, as observations for the adjustment."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import scipy
from annotated_types import Ge, Gt, Le

from recon.core import Array, Context, LocalModel, Scene, Tracker, Tracks
from recon.geometry.arrays import indices_by, unit
from recon.geometry.graphs import components
from recon.geometry.poses import invert, scale_of, transform
from recon.plugins.common.local_models import world_from_local

_JITTER = 0.7  # of the log depth: points at one depth would let a turn pass for a step sideways
_OFF_PLANE = np.sin(np.radians(5))
_DENSE = 0.6
_MOST_NEIGHBOURS = 25
_TIE = 20  # the tracks of three views or more that tie two views firmly


@dataclass(frozen=True)
class Virtual(Tracker):
    """Sends pixels of a view through its depth into its neighbours, even outside their images or behind them: some
    by the global poses, and the rest by the local model's. Put it after the real tracks. They are not exported."""

    needs = ("poses", "edges", "locals")
    gives = ("constraints",)

    views: Literal["weak", "all"] = "weak"
    """Which views get them: those that the real tracks hold weakly, or all."""
    count: Annotated[int, Ge(10)] = 100
    """Tracks for each view."""
    global_share: Annotated[float, Ge(0), Le(1)] = 0.8
    """The share that follows the global poses."""
    error: Annotated[float, Gt(0)] = 2.0
    """Their expected error, in degrees."""

    def run(self, scene: Scene, context: Context) -> Scene:
        component = scene.poses.component[scene.edges.pairs]
        # A model whose depth is only that of a few matches knows nothing that the real tracks do not.
        telling = [self.views == "all" or model.confidence.mean(dtype=float) > _DENSE for model in scene.locals]
        edges = scene.edges.select(
            np.array([*telling, False])[scene.edges.local]
            & (component[:, 0] == component[:, 1])
            & (component[:, 0] >= 0)
        )
        chosen = _weakly_held(scene, edges.pairs) if self.views == "weak" else scene.poses.posed
        found = [Tracks.empty()]
        for view, ends in indices_by(edges.pairs.ravel()).items():
            if chosen[view]:
                own = edges.select(ends // 2)
                centred = np.array([scene.locals[index].view[0] == view for index in own.local])
                best = np.bincount(own.local, own.weight + centred).argmax()
                others = own.pairs[own.pairs != view][own.local == best][np.argsort(-own.weight[own.local == best])]
                found.append(self._around(scene, scene.locals[best], np.append(view, others[:_MOST_NEIGHBOURS])))
        return scene.with_tracks("virtual", Tracks.concatenate(found))

    def _around(self, scene: Scene, model: LocalModel, views: Array) -> Tracks:
        """The tracks of the first of some of a model's views."""
        model, rng = model.select(model.rows_of(views)), np.random.default_rng(views[0])
        cameras, similarity = scene.cameras.select(scene.views.camera[views]), world_from_local(model, scene)
        assert similarity is not None
        pixels = rng.random((self.count, 2)) * cameras.size[0]
        depth, confidence = model.depth_at(0, pixels)
        low, middle, high = np.percentile(depth[confidence >= np.median(confidence)], [25, 50, 75])
        depth = np.where((low <= depth) & (depth <= high), depth, middle) * np.exp(rng.normal(0, _JITTER, self.count))
        rays = cameras.rays(0, pixels)
        points = rays * (depth / rays[:, 2])[:, None]

        poses = scene.poses.cam_from_world[views]
        xyz = transform(invert(poses[0]), points * scale_of(similarity))
        seen = transform(model.cam_from_local, transform(invert(model.cam_from_local[0]), points)[:, None])
        anchored = round(self.global_share * self.count)
        seen[:anchored] = transform(poses, xyz[:anchored, None])
        point, row = np.indices(seen.shape[:2]).reshape(2, -1)
        seen = unit(seen.reshape(-1, 3))
        weight = seen[:, 2] ** 2 / np.radians(self.error)  # far off the axis a small angle is a long way
        tracks = Tracks.from_labels(point, views[row], seen[:, :2] / seen[:, 2:], weight).replace(xyz=xyz)
        return tracks.observed(np.abs(seen[:, 2]) > _OFF_PLANE)


def _weakly_held(scene: Scene, pairs: Array) -> Array:
    """The ends of the edges that join views which no chain of firm ties does."""
    tracks = scene.tracks.select(~scene.tracks.virtual & (scene.tracks.lengths > 2))
    count = len(scene.views)
    sees = scipy.sparse.csr_array((np.ones(len(tracks.view)), tracks.view, tracks.offsets), (len(tracks), count))
    part = components(count, np.column_stack((sees.T @ sees >= _TIE).nonzero()))[pairs]
    return np.isin(np.arange(count), pairs[part[:, 0] != part[:, 1]])
