"""GRF-Recon's sparse ray field: a few confident rays of each keyframe, matched in its neighbours."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt

from recon.core import Array, Context, LocalModel, Scene, Tracker, TrackKind, Tracks
from recon.geometry.arrays import indices_by
from recon.geometry.poses import compose, invert
from recon.plugins.common.adjustment.keyframes import select_keyframes
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.local_models.depth_grids import typical_depth
from recon.plugins.tracks.rays.tracking import Neighbourhood, track_keyframes

_MAX_LOOP_VIEWS = 3  # across loops, in which one keyframe's rays are matched
_KEYFRAMES_PER_TASK = 24  # consecutive keyframes read mostly the same images


@dataclass(frozen=True)
class Rays(Tracker):
    """Samples rays in each keyframe and matches them in nearby keyframes and across loops, as GRF-Recon does.

    Rays are chosen by confidence and depth gradient, and matched by point-to-ray distance, image gradient and patch
    difference. A track's first observation is its ray. The tracks are only constraints, and are not exported.
    """

    needs = ("poses", "edges", "locals")
    gives = ("constraints",)

    count: Annotated[int, Ge(10)] = 100
    """The maximum number of rays for each keyframe."""
    neighbours: Annotated[int, Ge(1)] = 2
    """The number of keyframes on each side in which to match them, besides those across a loop."""
    symmetry: Annotated[float, Gt(0)] = 5.0
    """The maximum distance, in pixels, between a ray and the result of matching it there and back."""

    def run(self, scene: Scene, context: Context) -> Scene:
        neighbourhoods = self._gather_neighbourhoods(scene)
        tasks = (
            (neighbourhoods[start : start + _KEYFRAMES_PER_TASK], self.count, self.symmetry)
            for start in range(0, len(neighbourhoods), _KEYFRAMES_PER_TASK)
        )
        parts = [Tracks.empty()]
        for block in context.map("matching rays", track_keyframes, tasks):
            parts += block
        return scene.with_tracks("rays", Tracks.concatenate(parts), TrackKind.RAY)

    def _gather_neighbourhoods(self, scene: Scene) -> list[Neighbourhood]:
        keyframes = np.flatnonzero(select_keyframes(scene))
        world = build_world_model(scene)
        component = scene.poses.component
        predicted_rays = _collect_predicted_rays(scene)
        loop_edges = np.flatnonzero(scene.edges.loop & (scene.edges.local >= 0))
        loops_by_view = indices_by(scene.edges.pairs[loop_edges, 0])

        neighbourhoods = []
        for index, keyframe in enumerate(keyframes.tolist()):
            adjacent = keyframes[max(index - self.neighbours, 0) : index + self.neighbours + 1]
            adjacent = adjacent[(adjacent != keyframe) & (component[adjacent] == component[keyframe])]
            loops = _choose_loop_edges(scene, loop_edges[loops_by_view.get(keyframe, [])], adjacent)
            model = world.select(np.concatenate([[keyframe], adjacent, scene.edges.pairs[loops, 1]]))
            for row, edge in enumerate(loops, 1 + len(adjacent)):
                model.cam_from_local[row] = _pose_across_loop(scene, edge, model.select([0]))
            views = [scene.views[view] for view in model.view]
            rays = [predicted_rays.get(view) for view in model.view]
            neighbourhoods.append(Neighbourhood(views, model, len(adjacent), rays))
        return neighbourhoods


def _collect_predicted_rays(scene: Scene) -> dict[int, Array]:
    """The grid of rays of each view for which a network predicted one."""
    rays: dict[int, Array] = {}
    for model in scene.locals:
        if model.rays is not None:
            rays.update(zip(model.view.tolist(), model.rays, strict=True))
    return rays


def _choose_loop_edges(scene: Scene, edges: Array, adjacent: Array) -> Array:
    """Of the rows of a keyframe's loop edges, a few that lead to distinct views, other than the adjacent keyframes."""
    targets, first = np.unique(scene.edges.pairs[edges, 1], return_index=True)
    is_new = ~np.isin(targets[:_MAX_LOOP_VIEWS], adjacent)
    return edges[first[:_MAX_LOOP_VIEWS][is_new]]


def _pose_across_loop(scene: Scene, edge: int, keyframe: LocalModel) -> Array:
    """The pose of a loop edge's second view by the loop's local model. The global poses have drifted apart there."""
    loop_model = scene.locals[scene.edges.local[edge]]
    pair = loop_model.select(loop_model.rows_of(scene.edges.pairs[edge]))
    second_from_first = compose(pair.cam_from_local[1], invert(pair.cam_from_local[0]))
    second_from_first[:, 3] *= typical_depth(keyframe) / typical_depth(pair.select([0]))
    return compose(second_from_first, keyframe.cam_from_local[0])
