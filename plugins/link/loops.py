"""Finding where a video comes back to a place (GRF-Recon)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Lt

from recon.core import Array, Candidates, Context, InputError, Linker, Retriever, Scene, View
from recon.geometry.arrays import norm, rank_within, unit
from recon.geometry.poses import centres_of, compose, invert, rotation_angle, scale_of
from recon.plugins.common.images.reading import read_grey
from recon.plugins.common.local_models.depth_grids import align_to_world, typical_depth
from recon.plugins.common.pairs.view_graph import match_pairs
from recon.plugins.common.verification.inference import VerifiedLocalModel, infer, with_models

_THUMBNAIL = 32, 24
_BLOCK = 200  # frames a task
_TRIED = 2  # candidates a keyframe
_MIN_INLIERS = 30
_SPACING = 3  # keyframes between loops
_TURN_DRIFT = 5.0, 0.2  # degrees, and more for each step of the way


@dataclass(frozen=True)
class Loops(Linker):
    """Retrieves distant keyframes that look alike, and reconstructs the views around each such pair. The result
    counts as a loop if drift along the way between them could explain how it differs from the poses. List the
    merge again after it, so that the parts which a loop joins become one model."""

    needs = ("poses", "locals")
    changes = ("locals",)

    retrieval: str = "vlad"
    """The `retrieve` stage that proposes pairs, such as dino."""
    similarity: Annotated[float, Gt(0), Lt(1)] = 0.5
    """A frame is a keyframe once its thumbnail's correlation with the last one's falls below this."""
    min_gap: Annotated[int, Ge(1)] = 100
    """The fewest frames between the ends of a loop."""
    drift: Annotated[float, Gt(0)] = 0.15
    """The largest gap that a loop may close, as a share of the way travelled."""

    def run(self, scene: Scene, context: Context) -> Scene:
        retriever = context.stage("retrieve", self.retrieval)
        assert isinstance(retriever, Retriever)
        if advice := retriever.missing():
            raise InputError(f"retrieve.{self.retrieval} is not installed. {advice}")
        posed = np.flatnonzero(scene.poses.posed)
        if len(scene.poses.models) < 2 and len(posed) <= self.min_gap:
            return scene
        blocks = [posed[start : start + _BLOCK] for start in range(0, len(posed), _BLOCK)]
        picks = context.map("keyframes", _distinct, (([scene.views[v] for v in b], self.similarity) for b in blocks))
        ends = posed[np.flatnonzero(np.diff(scene.poses.component[posed]))[:, None] + np.arange(2)].ravel()
        keys = np.union1d(np.concatenate([block[own] for block, own in zip(blocks, picks, strict=True)]), ends)

        found = retriever.find_pairs(scene.views.select(keys), scene.cameras, context)
        part = scene.poses.component[keys][found.pairs]
        found = found.select((np.diff(keys[found.pairs])[:, 0] >= self.min_gap) | (part[:, 0] != part[:, 1]))
        found = found.select(rank_within(found.pairs[:, 1], found.score) < _TRIED)
        found = _matched(scene, context, keys[found.pairs])
        found = found.select(found.inliers >= _MIN_INLIERS)
        pairs = np.searchsorted(
            keys, found.pairs[rank_within(np.searchsorted(keys, found.pairs[:, 1]) // _SPACING, found.inliers) == 0]
        )

        groups = [np.unique(keys[(pair[:, None] + [-1, 0, 1]).clip(0, len(keys) - 1)]) for pair in pairs]
        within = np.concatenate(
            [np.empty((0, 2), int), *(g[np.column_stack(np.triu_indices(len(g), 1))] for g in groups)]
        )
        trial = scene.replace(candidates=_matched(scene, context, np.unique(within, axis=0)))
        way = _way(scene)
        loops = [
            each
            for each, pair in zip(infer(trial, context, groups), keys[pairs], strict=True)
            if each and np.isin(pair, each.model.view).all() and self._plausible(scene, way, each, pair)
        ]
        scene = with_models(scene, loops)
        edges, new = scene.edges, scene.edges.local >= len(scene.locals) - len(loops)
        across = (np.diff(edges.pairs)[:, 0] >= self.min_gap) | (np.diff(scene.poses.component[edges.pairs])[:, 0] != 0)
        return scene.replace(edges=edges.replace(loop=edges.loop | (new & across)))

    def _plausible(self, scene: Scene, way: Array, loop: VerifiedLocalModel, pair: Array) -> bool:
        if np.ptp(scene.poses.component[pair]):
            return True
        measured, posed = loop.model.cam_from_local[loop.model.rows_of(pair)], scene.poses.cam_from_world[pair]
        measured, posed = (compose(second, invert(first)) for first, second in (measured, posed))
        travelled, steps, depth = way[pair[1]] - way[pair[0]], np.diff(way[pair, 1])[0], way[pair[0], 2]
        gap = norm(posed[:, 3] - measured[:, 3] * depth / typical_depth(loop.model))
        turn = rotation_angle(measured[:, :3], posed[:, :3])
        return bool(gap < self.drift * (travelled[0] + depth) and turn < _TURN_DRIFT[0] + _TURN_DRIFT[1] * steps)


def _way(scene: Scene) -> Array:
    """For each view: the distance travelled so far, the same in units of the depth, and that depth."""
    depth = np.ones(len(scene.views))
    for model in scene.locals:
        if (similarity := align_to_world(model, scene)) is not None:
            depth[model.view] = typical_depth(model) * scale_of(similarity)
    steps = np.nan_to_num(norm(np.diff(centres_of(scene.poses.cam_from_world), axis=0, prepend=np.nan)))
    return np.column_stack([np.cumsum(steps), np.cumsum(steps / (depth + 1e-30)), depth])


def _matched(scene: Scene, context: Context, pairs: Array) -> Candidates:
    scene = scene.replace(candidates=Candidates.untried(pairs, np.ones(len(pairs))))
    return match_pairs(scene, context, np.arange(len(pairs))).candidates


def _distinct(context: Context, views: list[View], similarity: float) -> list[int]:
    rows, last = list[int](), None
    for row, view in enumerate(views):
        thumbnail = read_grey(view, _THUMBNAIL).astype(np.float32)
        descriptor = unit((thumbnail - thumbnail.mean(1, keepdims=True)).ravel())  # sky and ground are in every frame
        if last is None or descriptor @ last < similarity:
            rows, last = [*rows, row], descriptor
    return rows
