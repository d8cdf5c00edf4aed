"""Registering the views that a component lacks, and registering again those that their pairs contradict."""

import logging

import numpy as np

from recon.core import Array
from recon.geometry.bundle import Bundle
from recon.plugins.common.mapping.correspondences import MAX_ERROR_SIGMAS, Correspondences, score_model
from recon.plugins.common.mapping.incremental import reconstruct_incrementally
from recon.plugins.common.mapping.registration import register_views
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS
from recon.plugins.link.global_model.adjustment import Constraints, triangulate_and_adjust
from recon.plugins.link.global_model.consistency import count_broken_links, label_consistent_parts

log = logging.getLogger(__name__)

_MAX_REGISTERED_ERROR_SIGMAS = 3 * MAX_ERROR_SIGMAS  # how far a view that was just registered may be from its matches
_MAX_SEED_PARTS = 2  # the largest consistent parts, from each of which the model is grown again
_MIN_SEED_VIEWS = 3  # in such a part
_MIN_SCORE_RATIO = 1.005  # of a regrown model to the present one, for it to be kept


def repair_model(model: Bundle, correspondences: Correspondences, constraints: Constraints, names: Array) -> Bundle:
    """Register more views. Then, if pairs contradict the model, grow it again from its consistent parts.

    A regrown model is kept if it explains more observations. The (views,) `names` are for the log.
    """
    model = _register_missing_views(model, correspondences, constraints, names)
    parts = label_consistent_parts(model, correspondences, constraints.dense_edges)
    if np.array_equal(parts == 0, model.registered):
        return model

    contradicted = names[model.registered & (parts < 0)]
    log.debug("contradicted by their pairs: %s", ", ".join(contradicted) or "no single view")
    for seed in _find_seeds(model, parts, correspondences, constraints):
        model = _regrow_if_better(model, seed, correspondences, constraints)
    return model


def try_suspected_pairs(
    model: Bundle, verified: Correspondences, with_suspected: Correspondences, constraints: Constraints, names: Array
) -> Bundle:
    """Repair the model with the suspected doppelgangers too, and keep that unless it breaks verified pairs apart."""
    trial = repair_model(model, with_suspected, constraints, names)
    if count_broken_links(trial, verified) <= count_broken_links(model, verified):
        return trial
    log.debug("the suspected pairs would break the verified ones apart, so they are doppelgangers")
    return model


def absorb_components(
    model: Bundle, correspondences: Correspondences, component: Array, constraints: Constraints
) -> Bundle:
    """Register the views of other components from the points that they share with the model.

    `component` labels each view, with -1 for none. Another component is taken in only as a whole, and only if its
    pairs are consistent with the result.
    """
    strong = correspondences.pairs[correspondences.lengths >= STRONG_INLIERS]
    if not np.any(model.registered[strong] & ((component > 0) & ~model.registered)[strong[:, ::-1]]):
        return model
    grown = register_views(correspondences, model)
    incomplete = np.isin(component, component[~grown.registered]) & (component > 0)
    absorbed = (component > 0) & ~incomplete
    if not absorbed.any():
        return model
    grown = grown.replace(cam_from_world=np.where(incomplete[:, None, None], np.nan, grown.cam_from_world))
    grown = triangulate_and_adjust(grown, correspondences, constraints, _MAX_REGISTERED_ERROR_SIGMAS)
    if label_consistent_parts(grown, correspondences, constraints.dense_edges)[absorbed].any():
        return model
    log.debug("took in %d views of smaller components", absorbed.sum())
    return grown


def _register_missing_views(
    model: Bundle, correspondences: Correspondences, constraints: Constraints, names: Array
) -> Bundle:
    grown = register_views(correspondences, model)
    if grown.registered.sum() <= model.registered.sum():
        return model
    log.debug("registered %s", ", ".join(names[grown.registered & ~model.registered]))
    return triangulate_and_adjust(grown, correspondences, constraints, _MAX_REGISTERED_ERROR_SIGMAS)


def _find_seeds(
    model: Bundle, parts: Array, correspondences: Correspondences, constraints: Constraints
) -> list[Bundle]:
    """The models to grow from: the largest consistent parts, and a fresh one if none has half of the views."""
    seeds = []
    for label in range(_MAX_SEED_PARTS):
        inside = parts == label
        if inside.sum() >= _MIN_SEED_VIEWS:
            poses = np.where(inside[:, None, None], model.cam_from_world, np.nan)
            seeds.append(model.replace(cam_from_world=poses))

    fragmented = (parts == 0).sum() < model.registered.sum() / 2
    if fragmented and not len(constraints.dense_edges):
        fresh = reconstruct_incrementally(correspondences, model.cameras, model.camera, starts=1)
        if fresh is not None:
            seeds.append(fresh)
    return seeds


def _regrow_if_better(
    model: Bundle, seed: Bundle, correspondences: Correspondences, constraints: Constraints
) -> Bundle:
    """Register all views from a seed, and return whichever of that and `model` scores better."""
    trial = register_views(correspondences, seed)
    trial = triangulate_and_adjust(trial, correspondences, constraints, _MAX_REGISTERED_ERROR_SIGMAS)
    ratio = score_model(trial) / max(score_model(model), 1)
    is_better = ratio > _MIN_SCORE_RATIO
    outcome = "kept" if is_better else "dropped"
    log.debug("regrowing from %d views gives %.3f times the score: %s", seed.registered.sum(), ratio, outcome)
    return trial if is_better else model
