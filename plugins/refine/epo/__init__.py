"""EPO (D'Urso et al., 2026): refining poses, focal lengths and depth by aligning image edges, without tracks."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Le

from recon.core import Context, Refiner, Scene
from recon.plugins.common.adjustment.known_poses import align_to_known_poses
from recon.plugins.common.adjustment.rounds import UNDONE
from recon.plugins.common.local_models.depth_planning import DepthQuestion, plan_depth_maps
from recon.plugins.common.networks.installed import needs_learned
from recon.plugins.refine.epo.alignment import Alignment
from recon.plugins.refine.epo.edges import EdgeMap, EdgeOptions, extract_edges
from recon.plugins.refine.epo.marquardt import EdgeProblem
from recon.plugins.refine.epo.results import apply_alignment, is_worse
from recon.plugins.refine.epo.targets import select_targets


class _Level(NamedTuple):
    """One level of the image pyramid."""

    side_fraction: float
    point_fraction: float
    search_radii_px: tuple[int, ...]
    """One for each round of matching and solving."""


_PYRAMID = (
    _Level(side_fraction=1 / 8, point_fraction=0.15, search_radii_px=(4, 4, 3, 3, 2)),
    _Level(side_fraction=1 / 4, point_fraction=0.25, search_radii_px=(4, 3, 3, 2)),
    _Level(side_fraction=1 / 2, point_fraction=0.5, search_radii_px=(3, 3, 2)),
    _Level(side_fraction=1, point_fraction=1, search_radii_px=(3, 2, 2)),
)
_DEPTH_SEARCH_RADII_PX = (3, 2)  # of the rounds in which only the depth is free
_ITERATIONS_PER_ROUND = 2
_PAPER_EDGES = EdgeOptions(side=518, max_points=12_288, blur_px=2.0)


@dataclass(frozen=True)
class Epo(Refiner):
    """Refines poses, focal lengths and depth until each view's image edges project onto those of its neighbours.

    The edge points that several views confirm become the model's points. If fewer are confirmed than before, the
    refinement is undone.
    """

    needs = ("poses",)
    gives = ("tracks",)

    optimizer: Literal["lm", "adamw"] = "lm"
    """`lm` is Levenberg-Marquardt from coarse to fine. `adamw` is the paper's AdamW on a pose MLP, and needs torch."""
    side: Annotated[int, Ge(128), Le(2048)] = 800
    """The images' long side at the finest level of `lm`, in pixels."""
    points: Annotated[int, Ge(100)] = 2500
    """The maximum number of edge points for each view at that level."""
    neighbours: Annotated[int, Ge(1)] = 8
    """The number of best-overlapping views that each view is compared with, besides the views that choose it."""
    steps: Annotated[int, Ge(1)] = 2000
    """The maximum number of steps of `adamw`."""

    def missing(self) -> str | None:
        return needs_learned() if self.optimizer == "adamw" else None

    def run(self, scene: Scene, context: Context) -> Scene:
        views = np.flatnonzero(scene.poses.posed)
        if not len(views):
            return scene
        question_by_view = plan_depth_maps(scene, scene.poses.models)
        questions = [question_by_view[view] for view in views.tolist()]
        targets = select_targets(scene, context, views, questions, self.neighbours)
        if not any(map(len, targets)):
            return scene.noting(
                "refine.epo was skipped: no two depth maps agree with the poses, or they have other units."
            )

        start = Alignment.from_scene(scene, views, targets)
        if self.optimizer == "adamw":
            aligned = self._align_with_adamw(context, questions, start)
        else:
            full_side = min(self.side, scene.views.size.max())
            aligned = self._align_coarse_to_fine(context, questions, start, full_side)

        # For a fair comparison, the initial poses get the same edges and their own best depth.
        after = apply_alignment(scene, aligned, views)
        before = apply_alignment(scene, _refine_depth(start.with_maps(aligned.maps)), views)
        if is_worse(after, before):
            return before.noting(UNDONE.format("refine.epo"))
        return align_to_known_poses(after)

    def _align_coarse_to_fine(
        self, context: Context, questions: list[DepthQuestion], start: Alignment, full_side: int
    ) -> Alignment:
        state = start
        for level in _PYRAMID:
            options = EdgeOptions(round(level.side_fraction * full_side), round(level.point_fraction * self.points))
            state = state.with_maps(_extract_all_edges(context, questions, options))
            for radius in level.search_radii_px:
                state = EdgeProblem(state, start, radius).solve(state, _ITERATIONS_PER_ROUND)
        return state

    def _align_with_adamw(self, context: Context, questions: list[DepthQuestion], start: Alignment) -> Alignment:
        from recon.plugins.refine.epo.adamw import optimize

        state = start.with_maps(_extract_all_edges(context, questions, _PAPER_EDGES))
        state = optimize(state, self.steps)
        state = state.with_maps(_extract_all_edges(context, questions, EdgeOptions(self.side, self.points)))
        return _refine_depth(state)


def _extract_all_edges(context: Context, questions: list[DepthQuestion], options: EdgeOptions) -> list[EdgeMap]:
    return context.map("edges", extract_edges, ((question, options) for question in questions))


def _refine_depth(state: Alignment) -> Alignment:
    """Refine the depth of the edge points, with the cameras fixed."""
    for radius in _DEPTH_SEARCH_RADII_PX:
        state = EdgeProblem(state, None, radius).solve(state, _ITERATIONS_PER_ROUND)
    return state
