"""GLUEMAP's virtual tracks: what a local model believes of some poses, as observations for the adjustment."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import scipy
from annotated_types import Ge, Gt, Le

from recon.core import Array, Context, LocalModel, Scene, Tracker, TrackKind, Tracks
from recon.geometry.arrays import indices_by, unit
from recon.geometry.graphs import adjacency, label_components, nodes_within
from recon.geometry.poses import invert, transform
from recon.plugins.common.local_models.depth_grids import align_to_world, confident_depths, is_dense, transform_model

_JITTER = 0.7  # of the log depth: points at one depth would let a turn pass for a step sideways
_NEARER = 0.5  # times the depth, for the parallax that holds a position
_OFF_PLANE = np.sin(np.radians(5))
_MOST_NEIGHBOURS = 25
_DISTANT = 4  # views that are no neighbours: without them the scale drifts within a model
_REACH = 6  # edges, for the global tracks: only the averaging knows the models' relative scales from their depths
_INDEPENDENT = 4  # neighbours: more tell no more, as one model made all their errors
_TIE = 100  # the tracks of three views or more that tie two views firmly


@dataclass(frozen=True)
class Virtual(Tracker):
    """Sends pixels of a view through its depth into its neighbours, even outside their images or behind them: some
    by the global poses, and the rest by each local model's. Put it after the real tracks. They are not exported."""

    needs = ("poses", "edges", "locals")
    gives = ("constraints",)

    views: Literal["weak", "all"] = "weak"
    """Which views get them: those that the real tracks hold weakly, or all."""
    count: Annotated[int, Ge(10)] = 100
    """Tracks for each view, if one local model holds it."""
    global_share: Annotated[float, Ge(0), Le(1)] = 0.3
    """The share that follows the global poses. The rest are drawn again for each local model."""
    error: Annotated[float, Gt(0)] = 2.0
    """Their expected error, in degrees."""

    def run(self, scene: Scene, context: Context) -> Scene:
        component = scene.poses.component[scene.edges.pairs]
        # A model that rests on matches tells nothing that the real tracks do not, once there are any.
        redundant = [model.triangulated and not scene.tracks.virtual.all() for model in scene.locals]
        placed = {
            index: transform_model(model, similarity)
            for index, model in enumerate(scene.locals)
            if (self.views == "all" or (is_dense(model) and not redundant[index]))
            and (similarity := align_to_world(model, scene)) is not None
        }
        edges = scene.edges.select(
            np.isin(scene.edges.local, list(placed)) & (component[:, 0] == component[:, 1]) & (component[:, 0] >= 0)
        )
        edges = edges.select(np.argsort(-edges.weight, kind="stable"))
        chosen = _weakly_held(scene, edges.pairs) if self.views == "weak" else scene.poses.posed
        found, ends = [Tracks.empty()], edges.pairs.ravel()
        graph = adjacency(len(scene.views), edges.pairs)
        for view, own in indices_by(ends).items():
            if chosen[view]:
                reach = nodes_within(graph, view, _REACH if self.views == "weak" else 0)
                found += self._around(scene, placed, view, ends[own ^ 1], edges.local[own // 2], reach)
        return scene.with_tracks("virtual", Tracks.concatenate(found), TrackKind.VIRTUAL)

    def _around(
        self, scene: Scene, models: dict[int, LocalModel], view: int, others: Array, origin: Array, reach: Array
    ) -> list[Tracks]:
        """A view's tracks, given the other end and the model of each of its edges, the best first."""
        rng, anchored = np.random.default_rng(view), round(self.global_share * self.count)
        views = _with_distant(np.array([view, *dict.fromkeys(others)]), reach, rng)
        points = _points(models[origin[0]], view, anchored, rng)
        found = [self._seen(scene, views, scene.poses.cam_from_world[views], points)]
        # Every model that the averaging heard is heard again, or the adjustment would know less than its start.
        for index, own in indices_by(origin).items():
            if len(own) > 1 or len(models[index]) == 2:  # a lone edge is among those of its other end
                model, component = models[index], scene.poses.component
                views = _with_distant(
                    np.append(view, others[own]), model.view[component[model.view] == component[view]], rng
                )
                poses, points = (
                    model.cam_from_local[model.rows_of(views)],
                    _points(model, view, self.count - anchored, rng),
                )
                found.append(self._seen(scene, views, poses, points))
        return found

    def _seen(self, scene: Scene, views: Array, poses: Array, points: Array) -> Tracks:
        """The tracks of points in the first view's frame, as some views would see them from these poses."""
        seen = unit(transform(poses, transform(invert(poses[0]), points)[:, None]).reshape(-1, 3))
        point, row = np.indices((len(points), len(views))).reshape(2, -1)
        weight = seen[:, 2] ** 2 / np.radians(self.error)  # far off the axis a small angle is a long way
        weight /= np.sqrt(max((len(views) - 1) / _INDEPENDENT, 1))
        tracks = Tracks.from_labels(point, views[row], seen[:, :2] / seen[:, 2:], weight)
        xyz = transform(invert(scene.poses.cam_from_world[views[0]]), points)
        return tracks.replace(xyz=xyz).observed(np.abs(seen[:, 2]) > _OFF_PLANE)


def _with_distant(near: Array, pool: Array, rng: np.random.Generator) -> Array:
    """A view and its best neighbours, and a few others drawn from a pool."""
    near = near[: 1 + _MOST_NEIGHBOURS]
    return np.append(near, rng.permutation(np.setdiff1d(pool, near))[:_DISTANT])


def _points(model: LocalModel, view: int, count: int, rng: np.random.Generator) -> Array:
    """Random points in a view's frame, somewhat nearer than the depth that a model gives it."""
    row = model.rows_of(np.array(view))
    pixels = rng.random((count, 2)) * model.cameras.size[row]
    low, middle, high = np.percentile(confident_depths(model, row), [25, 50, 75])
    depth = model.depth_at(row, pixels)[0]
    depth = np.where((low <= depth) & (depth <= high), depth, middle) * rng.lognormal(np.log(_NEARER), _JITTER, count)
    rays = model.cameras.rays(row, pixels)
    return rays * (depth / rays[:, 2])[:, None]


def _weakly_held(scene: Scene, pairs: Array) -> Array:
    """The ends of the edges that join views which no chain of firm ties does."""
    tracks = scene.tracks.select(~scene.tracks.virtual & (scene.tracks.lengths > 2))
    count = len(scene.views)
    sees = scipy.sparse.csr_array((np.ones(len(tracks.view)), tracks.view, tracks.offsets), (len(tracks), count))
    part = label_components(count, np.column_stack((sees.T @ sees >= _TIE).nonzero()))[pairs]
    return np.isin(np.arange(count), pairs[part[:, 0] != part[:, 1]])
