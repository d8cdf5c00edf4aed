"""Closing the loops within one set of merged local models."""

import logging
from dataclasses import dataclass

import numpy as np

from recon.core import Array, Candidates, Context, Edges, LocalModel, PairStatus, Poses, Scene
from recon.geometry.arrays import norm
from recon.geometry.averaging import ScaleRatios
from recon.geometry.graphs import path_lengths, rank_edges_by_node
from recon.geometry.poses import centres_of, vector_angle
from recon.plugins.common.local_models.alignment import build_world_model, rotation_disagreement
from recon.plugins.common.local_models.averaging import average_models
from recon.plugins.common.local_models.covisibility import measure_covisibility
from recon.plugins.common.local_models.depth_grids import typical_depth
from recon.plugins.common.pairs.neighbourhoods import cover_with_stars
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS, fetch_matches, match_pairs, pair_strength
from recon.plugins.common.verification.group_reconstruction import infer, with_models
from recon.plugins.common.verification.ray_errors import MAX_RAY_ERROR, measure_ray_errors
from recon.plugins.common.verification.reconnection import grow_group, verified_neighbours

log = logging.getLogger(__name__)

_MIN_RETRIEVAL_SCORE = 0.15  # for an untried pair to be worth matching
_MAX_VIEWING_ANGLE_DEG = 50.0  # between the optical axes of an untried pair: wider pairs seldom match
_MAX_DRIFT_DEG = 20.0  # between the relative rotations of a new model and those of the cluster

# As fractions of the image diagonal.
_MAX_UNTRIED_ROUND_TRIP_ERROR = 3 * MAX_RAY_ERROR  # for an untried pair to count as covisible despite drift
_MAX_DRIFT_PER_DEPTH = 0.01  # the error that drift may add for each typical depth travelled
_MAX_ADJUSTABLE_RAY_ERROR = 0.008  # that bundle adjustment removes without a new local model
_MAX_ADJUSTABLE_TRANSFER_ERROR = 0.04  # likewise, through the depth


@dataclass(frozen=True)
class _Cluster:
    """Some local models, averaged into one."""

    members: Array
    """The indices of the local models."""
    views: Array
    """Their views, in rising order."""
    model: LocalModel
    """The average, with a row for each of those views."""

    def rows_of(self, views: Array) -> Array:
        return np.searchsorted(self.views, views)


def close_loops(
    scene: Scene, context: Context, members: Array, ratios: ScaleRatios, rows: Array, neighbours: int, loop_size: int
) -> Scene:
    """Verify the candidates at `rows` against the average of the local models at the indices `members`.

    Each view's best `neighbours` pairs are tested. One that fits becomes a loop edge, and one that does not a suspected
    doppelganger. Loops with much drift also get new local models, of up to `loop_size` views.
    """
    candidates = scene.candidates.select(rows)
    if not (_is_promising(candidates) | (candidates.inliers > 0)).any():
        return scene
    cluster = _average_cluster(scene, members, ratios)

    rows = rows[_select_pairs(cluster, candidates, neighbours)]
    scene = match_pairs(scene, context, rows)
    rows = rows[scene.candidates.inliers[rows] > 0]
    matched = scene.candidates.select(rows)

    errors = measure_ray_errors(cluster.model, cluster.rows_of(matched.pairs), fetch_matches(scene, context, matched))
    is_loop = _drift_explains_errors(scene, cluster, matched, errors.max(0))
    scene = _record_loops(scene, cluster, rows, is_loop)

    gaps = matched.pairs[is_loop & ~_is_adjustable(errors)]
    log.debug(
        "in %d views, %d of %d pairs close loops, %d with a gap",
        len(cluster.views),
        is_loop.sum(),
        len(rows),
        len(gaps),
    )
    return _reconstruct_around_gaps(scene, context, cluster, gaps, loop_size)


def _is_promising(candidates: Candidates) -> Array:
    """Mask the untried pairs that retrieval scores highly enough to match."""
    return (candidates.status == PairStatus.UNTRIED) & (candidates.score > _MIN_RETRIEVAL_SCORE)


def _average_cluster(scene: Scene, members: Array, ratios: ScaleRatios) -> _Cluster:
    views, cam_from_world = average_models(scene, members, ratios)
    models = [scene.locals[index] for index in members]
    renumbered = tuple(model.replace(view=np.searchsorted(views, model.view)) for model in models)
    poses = Poses.of(cam_from_world, np.zeros_like(views))
    subscene = Scene(scene.views.select(views), scene.cameras, locals=renumbered, poses=poses)
    return _Cluster(members, views, build_world_model(subscene))


def _select_pairs(cluster: _Cluster, candidates: Candidates, neighbours: int) -> Array:
    """The indices of each view's best candidates, among those that have matches or are promising and covisible."""
    pairs = cluster.rows_of(candidates.pairs)
    axes = cluster.model.cam_from_local[pairs, 2, :3]
    promising = _is_promising(candidates) & (vector_angle(axes[:, 0], axes[:, 1]) < _MAX_VIEWING_ANGLE_DEG)
    covisible = np.zeros(len(pairs), bool)
    covisible[promising] = measure_covisibility(cluster.model, pairs[promising], _MAX_UNTRIED_ROUND_TRIP_ERROR) > 0
    eligible = np.flatnonzero(covisible | (candidates.inliers > 0))
    ranks = rank_edges_by_node(pairs[eligible], pair_strength(candidates)[eligible])
    return eligible[(ranks < neighbours).any(1)]


def _drift_explains_errors(scene: Scene, cluster: _Cluster, candidates: Candidates, errors: Array) -> Array:
    """Mask the pairs that pass ray verification, where a strong pair is allowed the drift between its views.

    Drift grows along the path between two views, and a doppelganger's error does not.
    """
    max_errors = np.full(len(candidates), MAX_RAY_ERROR)
    may_have_drifted = (errors > MAX_RAY_ERROR) & (candidates.inliers >= STRONG_INLIERS)
    if may_have_drifted.any():
        distances = _measure_path_lengths(scene, cluster, candidates.pairs[may_have_drifted])
        max_errors[may_have_drifted] += _MAX_DRIFT_PER_DEPTH * distances
    return errors <= max_errors


def _measure_path_lengths(scene: Scene, cluster: _Cluster, pairs: Array) -> Array:
    """The shortest path between the views of each pair along the cluster's edges, in typical depths."""
    edges = cluster.rows_of(scene.edges.pairs[np.isin(scene.edges.local, cluster.members)])
    centres = centres_of(cluster.model.cam_from_local)
    lengths = norm(centres[edges[:, 1]] - centres[edges[:, 0]]) / typical_depth(cluster.model)
    return path_lengths(len(cluster.views), edges, lengths, cluster.rows_of(pairs))


def _record_loops(scene: Scene, cluster: _Cluster, rows: Array, is_loop: Array) -> Scene:
    """Add the loops among the candidates at `rows` as edges, and mark the others as suspected doppelgangers."""
    pairs = scene.candidates.pairs[rows[is_loop]]
    covisibility = measure_covisibility(cluster.model, cluster.rows_of(pairs), MAX_RAY_ERROR)
    edges = Edges.concatenate([scene.edges, Edges.of(pairs, covisibility, loop=True)])
    status = np.where(is_loop, PairStatus.VERIFIED, PairStatus.SUSPECTED)
    return scene.replace(candidates=scene.candidates.assign(rows, status=status), edges=edges)


def _is_adjustable(errors: Array) -> Array:
    """Mask the pairs whose errors bundle adjustment can remove by itself."""
    ray_errors, transfer_errors = errors
    return (ray_errors <= _MAX_ADJUSTABLE_RAY_ERROR) & (transfer_errors <= _MAX_ADJUSTABLE_TRANSFER_ERROR)


def _reconstruct_around_gaps(scene: Scene, context: Context, cluster: _Cluster, gaps: Array, loop_size: int) -> Scene:
    """Add local models around the pairs `gaps`, so that the next averaging closes them."""
    if not len(gaps):
        return scene
    neighbours = verified_neighbours(scene)
    groups = [grow_group(neighbours, star, loop_size) for star in cover_with_stars(gaps, loop_size // 2)]
    results = infer(scene, context, groups)
    plausible = [result for result in results if result and _drift_explains_rotations(cluster, result.model)]
    return with_models(scene, plausible)


def _drift_explains_rotations(cluster: _Cluster, model: LocalModel) -> bool:
    """Whether a new model's rotations differ from the cluster's by no more than drift can explain."""
    _, model_rows, cluster_rows = np.intersect1d(model.view, cluster.views, return_indices=True)
    if len(model_rows) < 2:
        return True
    disagreement = rotation_disagreement(model.cam_from_local[model_rows], cluster.model.cam_from_local[cluster_rows])
    return disagreement < _MAX_DRIFT_DEG
