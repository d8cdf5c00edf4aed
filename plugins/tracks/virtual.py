"""GLUEMAP's virtual tracks: a local model's relative poses, expressed as observations for bundle adjustment."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import scipy
from annotated_types import Ge, Gt, Le

from recon.core import Array, Context, LocalModel, Scene, Tracker, TrackKind, Tracks
from recon.geometry.arrays import indices_by, unit
from recon.geometry.graphs import adjacency, label_components, nodes_within
from recon.geometry.poses import invert, transform
from recon.plugins.common.local_models.alignment import align_to_world, transform_model
from recon.plugins.common.local_models.depth_grids import confident_depths, is_dense

_LOG_DEPTH_STD = 0.7  # with all points at one depth, a rotation could pass for a sideways translation
_DEPTH_FACTOR = 0.5  # nearer points have wider triangulation angles, and constrain the positions better
_MIN_ELEVATION_DEG = 5  # of a ray from the plane z = 0, where normalized coordinates diverge
_MAX_NEIGHBOURS = 25  # of a view, that observe its points
_DISTANT_VIEWS = 4  # that observe them besides the neighbours: without these the scale drifts within a model
_MAX_HOPS = 6  # to a distant view of a global track: only the averaging knows the models' relative scales
_INDEPENDENT_NEIGHBOURS = 4  # more add no information, because one model made all their errors
_MIN_COMMON_TRACKS = 100  # of three views or more, for two views to count as strongly connected


@dataclass(frozen=True)
class Virtual(Tracker):
    """Makes GLUEMAP's virtual tracks, which keep weakly matched views close to what their local models say.

    It lifts pixels of a view by their depth and projects them into its neighbours, even outside their images or behind
    them: some with the global poses, and the rest with each local model's. List it after the real tracks. Virtual
    tracks are not exported.
    """

    needs = ("poses", "edges", "locals")
    gives = ("constraints",)

    views: Literal["weak", "all"] = "weak"
    """Which views get virtual tracks: those that the real tracks constrain weakly, or all."""
    count: Annotated[int, Ge(10)] = 100
    """The number of tracks for a view that is in one local model."""
    global_share: Annotated[float, Ge(0), Le(1)] = 0.3
    """The fraction of them that follows the global poses. The rest are drawn again for each local model."""
    error: Annotated[float, Gt(0)] = 2.0
    """The standard deviation of their observations, in degrees."""

    def run(self, scene: Scene, context: Context) -> Scene:
        models = self._align_useful_models(scene)
        usable = np.isin(scene.edges.local, list(models)) & scene.poses.together(scene.edges.pairs)
        edges = scene.edges.select(usable)
        edges = edges.select(np.argsort(-edges.weight, kind="stable"))
        graph = adjacency(len(scene.views), edges.pairs)
        if self.views == "weak":
            chosen = _find_weak_views(scene, edges.pairs)
            max_hops = _MAX_HOPS
        else:
            chosen = scene.poses.posed
            max_hops = 0

        parts = [Tracks.empty()]
        ends = edges.pairs.ravel()
        for view, own_ends in indices_by(ends).items():
            if not chosen[view]:
                continue
            neighbours = ends[own_ends ^ 1]  # the other end of each edge, the best edge first
            edge_model = edges.local[own_ends // 2]
            reachable = nodes_within(graph, view, max_hops)
            rng = np.random.default_rng(view)
            parts.append(self._make_global_tracks(scene, models[edge_model[0]], view, neighbours, reachable, rng))
            # Each model that constrained the averaging gets tracks, or the adjustment would know less than its start.
            for index, rows in indices_by(edge_model).items():
                if len(rows) > 1 or len(models[index]) == 2:  # the other end of a lone edge covers it
                    parts.append(self._make_local_tracks(scene, models[index], view, neighbours[rows], rng))
        return scene.with_tracks("virtual", Tracks.concatenate(parts), TrackKind.VIRTUAL)

    @property
    def _global_count(self) -> int:
        return round(self.global_share * self.count)

    def _align_useful_models(self, scene: Scene) -> dict[int, LocalModel]:
        """The local models to draw tracks from, by index, transformed into the world frame."""
        has_real_tracks = not scene.tracks.virtual.all()
        models = {}
        for index, model in enumerate(scene.locals):
            redundant = model.triangulated and has_real_tracks  # it rests on the same matches as they do
            if self.views == "weak" and (redundant or not is_dense(model)):
                continue
            world_from_local = align_to_world(model, scene)
            if world_from_local is not None:
                models[index] = transform_model(model, world_from_local)
        return models

    def _make_global_tracks(
        self, scene: Scene, model: LocalModel, view: int, neighbours: Array, reachable: Array, rng: np.random.Generator
    ) -> Tracks:
        """A view's tracks that agree with the global poses. The model only gives their depth."""
        distinct_neighbours = dict.fromkeys(neighbours)
        views = _choose_observers(np.array([view, *distinct_neighbours]), reachable, rng)
        points = _sample_points(model, view, self._global_count, rng)
        return self._project(scene, views, scene.poses.cam_from_world[views], points)

    def _make_local_tracks(
        self, scene: Scene, model: LocalModel, view: int, neighbours: Array, rng: np.random.Generator
    ) -> Tracks:
        """A view's tracks that agree with one local model's poses."""
        component = scene.poses.component
        in_component = model.view[component[model.view] == component[view]]
        views = _choose_observers(np.append(view, neighbours), in_component, rng)
        points = _sample_points(model, view, self.count - self._global_count, rng)
        return self._project(scene, views, model.cam_from_local[model.rows_of(views)], points)

    def _project(self, scene: Scene, views: Array, poses: Array, points: Array) -> Tracks:
        """The tracks of points in the first view's camera frame, as the views would observe them from these poses."""
        in_world = transform(invert(poses[0]), points)
        rays = unit(transform(poses, in_world[:, None]).reshape(-1, 3))
        point, row = np.indices((len(points), len(views))).reshape(2, -1)
        weight = rays[:, 2] ** 2 / np.radians(self.error)  # far off the axis, a small angle is a long way on the plane
        weight /= np.sqrt(max((len(views) - 1) / _INDEPENDENT_NEIGHBOURS, 1))
        tracks = Tracks.from_labels(point, views[row], rays[:, :2] / rays[:, 2:], weight)
        xyz = transform(invert(scene.poses.cam_from_world[views[0]]), points)
        off_plane = np.abs(rays[:, 2]) > np.sin(np.radians(_MIN_ELEVATION_DEG))
        return tracks.replace(xyz=xyz).observed(off_plane)


def _choose_observers(view_and_neighbours: Array, pool: Array, rng: np.random.Generator) -> Array:
    """A view and its best neighbours, then a few other views drawn from a pool."""
    near = view_and_neighbours[: 1 + _MAX_NEIGHBOURS]
    distant = rng.permutation(np.setdiff1d(pool, near))[:_DISTANT_VIEWS]
    return np.append(near, distant)


def _sample_points(model: LocalModel, view: int, count: int, rng: np.random.Generator) -> Array:
    """Random points in a view's camera frame, on the whole nearer than the depth that a model gives it."""
    row = model.rows_of(np.array(view))
    pixels = rng.random((count, 2)) * model.cameras.size[row]
    lower_quartile, median, upper_quartile = np.percentile(confident_depths(model, row), [25, 50, 75])
    depth, _ = model.depth_at(row, pixels)
    depth = np.where((lower_quartile <= depth) & (depth <= upper_quartile), depth, median)
    depth = depth * rng.lognormal(np.log(_DEPTH_FACTOR), _LOG_DEPTH_STD, count)
    rays = model.cameras.rays(row, pixels)
    return rays * (depth / rays[:, 2])[:, None]


def _find_weak_views(scene: Scene, pairs: Array) -> Array:
    """A mask of the views in any pair whose two views no chain of strong connections joins."""
    tracks = scene.tracks.select(~scene.tracks.virtual & (scene.tracks.lengths > 2))
    count = len(scene.views)
    visibility = scipy.sparse.csr_array((np.ones(len(tracks.view)), tracks.view, tracks.offsets), (len(tracks), count))
    common_tracks = visibility.T @ visibility
    strong_pairs = np.column_stack((common_tracks >= _MIN_COMMON_TRACKS).nonzero())
    component = label_components(count, strong_pairs)[pairs]
    weak_pairs = pairs[component[:, 0] != component[:, 1]]
    return np.isin(np.arange(count), weak_pairs)
