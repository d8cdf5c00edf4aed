"""GLUEMAP's virtual tracks: what a local model believes of some poses, as observations for the adjustment."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import scipy
from annotated_types import Ge, Gt, Le

from recon.core import Array, Context, LocalModel, Scene, Tracker, Tracks
from recon.geometry.arrays import indices_by, unit
from recon.geometry.graphs import components
from recon.geometry.poses import invert, move_cameras, scale_of, transform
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
        found, anchored = [Tracks.empty()], round(self.global_share * self.count)
        for view, ends in indices_by(edges.pairs.ravel()).items():
            if not chosen[view]:
                continue
            ends = ends[np.argsort(-edges.weight[ends // 2], kind="stable")]
            others, origin, rng = edges.pairs.ravel()[ends ^ 1], edges.local[ends // 2], np.random.default_rng(view)
            views = np.array(list(dict.fromkeys([view, *others]))[: 1 + _MOST_NEIGHBOURS])
            points = _points(scene, scene.locals[origin[0]], view, anchored, rng)
            found.append(self._seen(scene, views, scene.poses.cam_from_world[views], points))
            # Every model that the averaging heard is heard again, or the adjustment would know less than its start.
            for index, own in indices_by(origin).items():
                model, views = scene.locals[index], np.append(view, others[own][:_MOST_NEIGHBOURS])
                if len(own) > 1 or len(model) == 2:  # a lone edge is among those of its other end
                    poses = move_cameras(world_from_local(model, scene), model.cam_from_local[model.rows_of(views)])
                    found.append(
                        self._seen(scene, views, poses, _points(scene, model, view, self.count - anchored, rng))
                    )
        return scene.with_tracks("virtual", Tracks.concatenate(found))

    def _seen(self, scene: Scene, views: Array, poses: Array, points: Array) -> Tracks:
        """The tracks of points in the first view's frame, as some views would see them from these poses."""
        seen = unit(transform(poses, transform(invert(poses[0]), points)[:, None]).reshape(-1, 3))
        point, row = np.indices((len(points), len(views))).reshape(2, -1)
        weight = seen[:, 2] ** 2 / np.radians(self.error)  # far off the axis a small angle is a long way
        tracks = Tracks.from_labels(point, views[row], seen[:, :2] / seen[:, 2:], weight)
        xyz = transform(invert(scene.poses.cam_from_world[views[0]]), points)
        return tracks.replace(xyz=xyz).observed(np.abs(seen[:, 2]) > _OFF_PLANE)


def _points(scene: Scene, model: LocalModel, view: int, count: int, rng: np.random.Generator) -> Array:
    """Random points in a view's frame, around the depth that a model gives it, in the world's units."""
    camera, row = scene.views.camera[view], model.rows_of(view)
    pixels = rng.random((count, 2)) * scene.cameras.size[camera]
    depth, confidence = model.depth_at(row, pixels)
    low, middle, high = np.percentile(
        model.depth[row][model.confidence[row] >= np.median(model.confidence[row])], [25, 50, 75]
    )
    depth = np.where((low <= depth) & (depth <= high), depth, middle) * np.exp(rng.normal(0, _JITTER, count))
    rays = scene.cameras.rays(camera, pixels)
    return rays * (depth * scale_of(world_from_local(model, scene)) / rays[:, 2])[:, None]


def _weakly_held(scene: Scene, pairs: Array) -> Array:
    """The ends of the edges that join views which no chain of firm ties does."""
    tracks = scene.tracks.select(~scene.tracks.virtual & (scene.tracks.lengths > 2))
    count = len(scene.views)
    sees = scipy.sparse.csr_array((np.ones(len(tracks.view)), tracks.view, tracks.offsets), (len(tracks), count))
    part = components(count, np.column_stack((sees.T @ sees >= _TIE).nonzero()))[pairs]
    return np.isin(np.arange(count), pairs[part[:, 0] != part[:, 1]])
