"""EPO (D'Urso et al., 2026): poses, focal lengths and depth made accurate by aligning edges, with no tracks."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le

from recon.core import Array, Cameras, Context, Refiner, Scene, Tracks
from recon.geometry.arrays import indices_by
from recon.geometry.graphs import best_of_each_pair, rank_edges_by_node
from recon.geometry.poses import invert, transform
from recon.plugins.common.adjustment.known_poses import align_to_known_poses
from recon.plugins.common.adjustment.rounds import UNDONE, estimate_noise
from recon.plugins.common.local_models.covisibility import DepthQuestion, find_covisible_pairs, plan_depth_maps
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, build_world_model, fill_depth_grid, resample_grids
from recon.plugins.common.networks.installed import needs_learned
from recon.plugins.common.tracks import triangulated
from recon.plugins.common.verification.inference import MIN_COVISIBILITY, measure_covisibility
from recon.plugins.refine.epo.alignment import WARP_TERMS, Alignment
from recon.plugins.refine.epo.edges import edge_map
from recon.plugins.refine.epo.marquardt import EdgeProblem

# For each level: its share of the full size and of the points, and the reach in pixels of each round of matching.
_LEVELS = (1 / 8, 0.15, (4, 4, 3, 3, 2)), (1 / 4, 0.25, (4, 3, 3, 2)), (1 / 2, 0.5, (3, 3, 2)), (1, 1, (3, 2, 2))
_PAPER = 518, 2.0, 12_288  # the long side, the blur and the most points
_CLOSE = 0.5  # pixels


@dataclass(frozen=True)
class Epo(Refiner):
    """Moves the cameras and the depth of edge pixels until each view's edges fall on those of its neighbours. The
    edge points that several views confirm become the model's points. If fewer do than before, it is undone."""

    needs = ("poses",)
    gives = ("tracks",)

    optimizer: Literal["lm", "adamw"] = "lm"
    """Levenberg-Marquardt, coarse to fine, or the paper's AdamW on a pose MLP, which needs torch."""
    side: Annotated[int, Ge(128), Le(2048)] = 800
    """The images' long side at the finest level of `lm`."""
    points: Annotated[int, Ge(100)] = 2500
    """Edge points for each view there."""
    neighbours: Annotated[int, Ge(1)] = 8
    """The views that each is compared with, at least."""
    steps: Annotated[int, Ge(1)] = 2000
    """The most steps of `adamw`."""

    def missing(self) -> str | None:
        return needs_learned() if self.optimizer == "adamw" else None

    def run(self, scene: Scene, context: Context) -> Scene:
        if not scene.poses.posed.any():
            return scene
        by_view = plan_depth_maps(scene, scene.poses.models)
        views = np.flatnonzero(scene.poses.posed)
        questions = [by_view[view] for view in views.tolist()]
        targets = self._view_graph(scene, context, views, questions)
        if not any(map(len, targets)):
            return scene.noting(
                "refine.epo was skipped: no two depth maps agree with the poses, or they have other units."
            )
        warp = np.zeros((len(views), WARP_TERMS))
        state = start = Alignment(
            scene.poses.cam_from_world[views], scene.views.camera[views], scene.cameras, targets, [], warp, []
        )

        def on_edges(state: Alignment, *level: float) -> Alignment:
            return state.with_maps(context.map("edges", edge_map, ((question, *level) for question in questions)))

        if self.optimizer == "adamw":
            from recon.plugins.refine.epo.adamw import descended

            state = _with_best_depth(
                on_edges(descended(on_edges(state, *_PAPER), self.steps), self.side, 1.2, self.points)
            )
        else:
            for size, share, reaches in _LEVELS:
                state = on_edges(
                    state, round(size * min(self.side, scene.views.size.max())), 1.2, round(share * self.points)
                )
                for reach in reaches:
                    state = EdgeProblem(state, start, reach).solved(state, 2)
        after = _with_result(scene, state, views)
        before = _with_result(scene, _with_best_depth(start.with_maps(state.maps)), views)
        return before.noting(UNDONE.format("refine.epo")) if _is_worse(after, before) else align_to_known_poses(after)

    def _view_graph(self, scene: Scene, context: Context, views: Array, questions: list[DepthQuestion]) -> list[Array]:
        """Each view's targets: those from which most of its pixels return, when sent through both depth maps."""
        depth, confidence = map(
            np.stack,
            zip(*context.map("depth", _coarse, ((each,) for each in questions), context.tool("depth")), strict=True),
        )
        world = build_world_model(scene).select(views).replace(depth=depth, confidence=confidence)
        near = find_covisible_pairs(world, [np.searchsorted(views, rows) for rows in scene.poses.models])
        pairs = near.pairs[best_of_each_pair(near.pairs, near.share)]
        share = np.maximum(measure_covisibility(world, pairs, 0.03), measure_covisibility(world, pairs[:, ::-1], 0.03))
        pairs = pairs[(share >= MIN_COVISIBILITY) & (rank_edges_by_node(pairs, share) < self.neighbours).any(1)]
        pairs = np.concatenate([pairs, pairs[:, ::-1]])
        own = indices_by(pairs[:, 0])
        return [pairs[own.get(view, []), 1] for view in range(len(views))]


def _coarse(context: Context, question: DepthQuestion) -> tuple[Array, Array]:
    found = context.depth(*question)
    return fill_depth_grid(resample_grids(found.depth * (found.confidence > 0.1), (GRID_SIDE, GRID_SIDE)))


def _with_best_depth(state: Alignment) -> Alignment:
    for reach in (3, 2):
        state = EdgeProblem(state, None, reach).solved(state, 2)
    return state


def _is_worse(after: Scene, before: Scene) -> bool:
    """Whether fewer edges are confirmed, or the tracks from earlier steps fit much worse."""
    edges = [np.count_nonzero(each.tracks.name[each.tracks.point] == "epo") for each in (after, before)]
    others = [each.bundle.replace(tracks=each.tracks.select(each.tracks.name != "epo")) for each in (after, before)]
    return bool(edges[0] < edges[1]) or estimate_noise(others[0]) > 1.5 * estimate_noise(others[1])


def _with_result(scene: Scene, state: Alignment, views: Array) -> Scene:
    # The edges were undistorted once, in pixels, so the distortion must stay the same in pixels.
    zoom, params = state.cameras.focal / scene.cameras.focal, state.cameras.params.copy()
    params[:, 4:] *= zoom[:, None] ** [2, 4, 1, 1]
    poses = scene.poses.cam_from_world.copy()
    poses[views] = state.cam_from_world
    scene = scene.replace(poses=scene.poses.replace(cam_from_world=poses), cameras=state.cameras.replace(params=params))
    problem = EdgeProblem(state, None, 2)
    found = Tracks.concatenate([_confirmed(state, problem, view, scene.cameras) for view in range(len(views))])
    return scene.replace(tracks=triangulated(scene, scene.tracks)).with_tracks(
        "epo", found.replace(view=views[found.view])
    )


def _confirmed(state: Alignment, problem: EdgeProblem, view: int, cameras: Cameras) -> Tracks:
    """A view's points that fall on an edge in two others, if it has two, each observed at the edge's nearest spot."""
    lines, local, members = problem.lines[view], state.local_points(view), np.append(view, state.targets[view])
    distance = problem.residuals(state, view)[0]
    close = np.vstack([np.ones(len(local), bool), lines[..., :2].any(2) & (np.abs(distance) < _CLOSE)])
    xyz = transform(invert(state.cam_from_world[view]), local)
    slot, point = np.nonzero(close)
    seen, focal = (
        transform(state.cam_from_world[members[slot]], xyz[point]),
        np.array([state.focal(m) for m in members]),
    )
    miss = np.vstack([np.zeros((1, len(local), 2)), lines[..., :2] * distance[..., None]])[close]
    rays = np.column_stack([seen[:, :2] / seen[:, 2:] - miss / focal[slot], np.ones(len(seen))])
    pixels = cameras.project(state.camera[members[slot]], rays)
    weight = np.array([state.maps[m].zoom[0] for m in members])[slot] / _CLOSE
    tracks = Tracks.from_labels(point, members[slot], pixels, weight).replace(xyz=xyz)
    return tracks.observed(np.isfinite(tracks.pixels[:, 0]), int(np.clip(len(members), 2, 3)))
