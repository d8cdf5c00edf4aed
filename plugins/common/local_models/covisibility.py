"""Which posed views see the same surfaces, and the dense depth that follows from that."""

from dataclasses import dataclass

import numpy as np
import scipy

from recon.core import Array, DepthMap, LocalModel, Scene, View
from recon.geometry.arrays import Table, indices_by, rank_within
from recon.geometry.poses import centres_of, transform, vector_angle
from recon.plugins.common.local_models.depth_grids import build_world_model, resample_grids
from recon.plugins.common.verification.inference import sample_pixels

_NEAREST = 32
_HIDDEN = 1.25  # times the depth that the other view sees there
_STEREO_NEIGHBOURS = 4
_ANGLES = 6.0, 40.0  # degrees: below the first depth is imprecise, and past the second patches look different

DepthQuestion = tuple[tuple[View, ...], LocalModel]
"""The arguments of `context.depth`."""


@dataclass(frozen=True, eq=False)
class Covisible(Table):
    """Ordered pairs of views."""

    pairs: Array
    share: Array
    """How much of the first's image the second sees."""
    angle: Array
    """The mean angle between their rays there, in degrees."""

    def best(self, count: int) -> Array:
        """For each view, the pairs that tell its depth best, in that order."""
        score = self.share * np.minimum(self.angle / _ANGLES[0], 1) ** 2 / (1 + (self.angle / _ANGLES[1]) ** 2)
        rank = rank_within(self.pairs[:, 0], score)
        return self.pairs[np.argsort(rank, kind="stable")][: (rank < count).sum()]


def find_covisible_pairs(world: LocalModel, models: list[Array]) -> Covisible:
    """The pairs within each list of rows, among views that stand near each other and look at nearby points."""
    points, confidence = world.lift(np.arange(len(world))[:, None], sample_pixels(world))
    centres, found = centres_of(world.cam_from_local), [Covisible(np.empty((0, 2), int), np.empty(0), np.empty(0))]
    for rows in models:
        places = np.hstack([np.median(points[rows], axis=1), centres[rows] / 2])
        nearest = rows[scipy.spatial.KDTree(places).query(places, range(1, min(_NEAREST, len(rows)) + 1))[1]]
        for view, others in zip(rows, nearest, strict=True):
            others = others[others != view, None]
            local = transform(world.cam_from_local[others], points[view])
            pixels = np.nan_to_num(world.cameras.project(others, local), nan=-1)
            depth, sure = world.depth_at(others, pixels)
            seen = world.cameras.contains(others, pixels) & ((local[..., 2] < _HIDDEN * depth) | (sure < 0.5))
            weight = confidence[view].astype(float) + 0.05
            angles, seen = vector_angle(points[view] - centres[view], points[view] - centres[others]), seen * weight
            pairs, total = np.column_stack([0 * others + view, others]), seen.sum(1)
            found.append(Covisible(pairs, total / weight.sum(), (seen * angles).sum(1) / (total + 1e-9)))
    everything = Covisible.concatenate(found)
    return everything.select(everything.share > 0.05)


def plan_depth_maps(scene: Scene, models: list[Array]) -> dict[int, DepthQuestion]:
    """For each view of these lists, what to ask the depth tool: the view, then its best neighbours in its list."""
    world = build_world_model(scene)
    pairs = find_covisible_pairs(world, models).best(_STEREO_NEIGHBOURS)
    own, questions = indices_by(pairs[:, 0]), {}
    for view in np.concatenate(models).tolist():
        rows = [view, *pairs[own.get(view, []), 1].tolist()]
        questions[view] = tuple(scene.views[row] for row in rows), world.select(rows)
    return questions


def scale_depth_to_model(model: LocalModel, found: DepthMap) -> DepthMap:
    """Depth in the units of the first view of a model, or as it is if the model knows nothing of that view's depth."""
    depth, confidence = (resample_grids(each, model.depth.shape[1:]) for each in (found.depth, found.confidence))
    both = (confidence > 0) & (model.confidence[0] >= 0.7)
    if both.sum() < 10:
        return found
    return found.replace(depth=found.depth * np.float32(np.median(model.depth[0][both] / depth[both])))
