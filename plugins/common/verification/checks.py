"""Checking a local model against its own depth, against its pairs' matches, and against the models that it overlaps."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from recon.core import Array, Context, Group, LocalModel
from recon.geometry.arrays import Record
from recon.geometry.graphs import (
    adjacency,
    best_path_products,
    find_pair_rows,
    label_components,
    pairs_apart,
    weighted_degrees,
)
from recon.plugins.common.local_models.alignment import find_overlapping_models, rotation_disagreement
from recon.plugins.common.local_models.covisibility import MIN_COVISIBILITY, measure_covisibility
from recon.plugins.common.pairs.two_view_geometry import MIN_INLIERS, TwoViewGeometry, group_matches
from recon.plugins.common.verification.ray_errors import MAX_RAY_ERROR, measure_ray_errors

log = logging.getLogger(__name__)

_FRAME_GAPS = 1, 3, 9  # between the frames of a video that are checked as pairs

# Matches and depth vote on a model, on each of its views and on each of its edges.
_FITTING_MATCH_VOTES = 2.0  # for each match of a pair that passes ray verification
_CONTRADICTING_MATCH_VOTES = -1.0  # for each match of a pair that fails it
_FULL_COVISIBILITY_VOTES = 100  # for two wholly covisible views

# Overlapping models vote on each other.
_MAX_DISAGREEMENT_DEG = 8.0  # between the relative rotations that two models give their common views
_AGREEING_MODEL_VOTES = 0.5  # for both of two models that agree
_CONTRADICTING_MODEL_VOTES = -1.0  # for the one with the larger error, of two that do not


@dataclass(frozen=True, eq=False)
class VerifiedLocalModel(Record):
    """A local model that passed verification, with the pairs of its views that were found to overlap.

    `infer` returns these, and `with_models` adds them to a Scene.
    """

    model: LocalModel
    """The backbone's model, without the views that failed verification."""
    pairs: Array
    """(m, 2) the overlapping pairs, as values of `model.view` and not as rows of the model. They connect its views."""
    weight: Array
    """(m,) each pair's covisibility, from 0.05 to 1."""
    error: float
    """The median reprojection error of the pairs whose matches fit the model, as a fraction of the image diagonal.
    It is infinite if there are none."""


def verify_local_model(context: Context, group: Group, model: LocalModel) -> VerifiedLocalModel | None:
    """Check a group's model by covisibility and ray verification, and keep its largest connected part.

    Returns None if the matches contradict the model as a whole, or if no pair of its views passes.
    """
    count = len(model)
    edges = pairs_apart(count, _FRAME_GAPS) if group.consecutive else np.column_stack(np.triu_indices(count, 1))
    covisibility = np.maximum(measure_covisibility(model, edges), measure_covisibility(model, edges[:, ::-1]))

    matched_pairs, geometries = _find_matched_pairs(context, group, model)
    errors = measure_ray_errors(model, matched_pairs, geometries)
    fits = errors.max(0) <= MAX_RAY_ERROR
    match_counts = np.array([len(geometry) for geometry in geometries])
    # A blank wall gives just enough false matches to be verified, so only the surplus contradicts a network's model.
    surplus = match_counts if model.triangulated else match_counts - MIN_INLIERS
    match_votes = np.where(fits, _FITTING_MATCH_VOTES * match_counts, _CONTRADICTING_MATCH_VOTES * surplus)

    accepted = _vote_on_edges(count, edges, covisibility, matched_pairs, match_votes)
    connected = label_components(count, edges[accepted]) == 0
    accepted &= connected[edges[:, 0]]
    if not accepted.any():
        return None

    edges = edges[accepted]
    weight = covisibility[accepted]
    if not group.consecutive:
        weight = _raise_to_best_path(count, edges, weight)
    return VerifiedLocalModel(
        model=model if connected.all() else model.select(connected),
        pairs=model.view[edges],
        weight=np.maximum(weight, MIN_COVISIBILITY),
        error=float(np.median(errors[0, fits])) if fits.any() else np.inf,
    )


def select_consistent_models(results: Iterable[VerifiedLocalModel | None]) -> list[VerifiedLocalModel]:
    """Drop each None, and each model whose rotations are outvoted by the models that it overlaps.

    A contradiction counts against the model with the larger error, and it takes two agreements to make up for it.
    """
    verified = [result for result in results if result]
    models = [result.model for result in verified]
    votes = np.zeros(len(verified))
    for (first, second), (first_rows, second_rows) in find_overlapping_models(models).items():
        if len(first_rows) < 2:
            continue
        first_poses = models[first].cam_from_local[first_rows]
        second_poses = models[second].cam_from_local[second_rows]
        if rotation_disagreement(first_poses, second_poses) > _MAX_DISAGREEMENT_DEG:
            worse = first if verified[first].error > verified[second].error else second
            votes[worse] += _CONTRADICTING_MODEL_VOTES
        else:
            votes[[first, second]] += _AGREEING_MODEL_VOTES
    kept = votes >= 0
    if not kept.all():
        log.debug("dropped %d of %d local models that their neighbours contradict", (~kept).sum(), len(kept))
    return list(compress(verified, kept))


def _find_matched_pairs(context: Context, group: Group, model: LocalModel) -> tuple[Array, list[TwoViewGeometry]]:
    """The group's pairs that have matches and both views in the model, as rows of the model, and their matches."""
    model_row = np.full(len(group.views), -1)
    model_row[model.view] = np.arange(len(model))
    pairs = model_row[group.pairs]
    geometries = group_matches(context, group)
    usable = [index for index, geometry in enumerate(geometries) if len(geometry) and (pairs[index] >= 0).all()]
    return pairs[usable], [geometries[index] for index in usable]


def _vote_on_edges(count: int, edges: Array, covisibility: Array, matched_pairs: Array, match_votes: Array) -> Array:
    """Mask the edges that their own matches confirm, or that are covisible and not outvoted by matches.

    Blank walls yield a few false matches along their straight edges, so it takes more than a few to overrule the depth.
    """
    depth_votes = _FULL_COVISIBILITY_VOTES * covisibility
    view_depth_votes = np.zeros(count)
    np.maximum.at(view_depth_votes, edges, depth_votes[:, None])
    if match_votes.sum() + view_depth_votes.max() < 0:  # the whole model is outvoted
        return np.zeros(len(edges), bool)

    view_passes = weighted_degrees(count, matched_pairs, match_votes) + view_depth_votes >= 0
    edge_match_votes = np.append(match_votes, 0)[find_pair_rows(matched_pairs, edges)]
    covisible = (covisibility >= MIN_COVISIBILITY) & view_passes[edges].all(1)
    return (edge_match_votes > 0) | (covisible & (edge_match_votes + depth_votes > 0))


def _raise_to_best_path(count: int, edges: Array, covisibility: Array) -> Array:
    """Each edge's transitive covisibility: the largest product along any path between its ends."""
    products = best_path_products(adjacency(count, edges, covisibility).toarray())
    return products[edges[:, 0], edges[:, 1]]
