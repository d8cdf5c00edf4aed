"""The global model has the last word: all the verified matches decide on the poses that merging gave."""

import logging
from itertools import compress

import numpy as np

from recon.core import Array, Context, Edges, LocalModel, Poses, Scene, Tracks
from recon.geometry.adjustment import K1, Adjustment, PosePriors, adjust, free_intrinsics
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import find_pair_rows, label_components
from recon.geometry.solver import Loss
from recon.plugins.common.calibration.camera_models import required_intrinsics
from recon.plugins.common.local_models.depth_grids import (
    build_world_model,
    local_model_from_bundle,
    rotation_disagreement,
)
from recon.plugins.common.mapping.correspondences import (
    MAX_CONTRADICTED,
    MAX_ERROR_SIGMAS,
    Correspondences,
    score_model,
)
from recon.plugins.common.mapping.incremental import MATCHES_PER_PAIR, reconstruct_incrementally
from recon.plugins.common.mapping.registration import MIN_POINTS, register_views
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS, fetch_matches
from recon.plugins.common.tracks import triangulated
from recon.plugins.common.verification.inference import confirm_suspected_pairs

log = logging.getLogger(__name__)

_MERGED_ERROR_SIGMAS = 40.0  # how far merged poses may be from fitting a true match
_MIN_AGREEMENT = 0.5  # the fraction of a consistent pair's matches that fit the poses
_FIRM_AGREEMENT = 0.7  # with less, a pair may be posed by a repeated pattern, against its other matches
_MIN_GAIN = 1.005  # in score, for a repair to be kept
_PREDICTED_STD_DEG = 2.0  # of a rotation that rests on dense depth
_MAX_LOCAL_ERROR_DEG = 3.0  # of a local model that is kept


def refine_globally(scene: Scene, context: Context) -> Scene:
    """Adjust each component to its verified matches, repair it where they contradict it, and register more views."""
    scene = confirm_suspected_pairs(scene, context, build_world_model(scene))
    pairs = scene.candidates.select(scene.candidates.inliers > 0)
    everything = Correspondences.of(pairs.pairs, fetch_matches(scene, context, pairs))
    thinned, predicted = everything.thin(MATCHES_PER_PAIR), _predicted_edges(scene)
    # Blank walls give a few false matches, which must not move the views that a network has posed.
    usable = (pairs.inliers >= STRONG_INLIERS) | ~np.isin(pairs.pairs, predicted).all(1)

    poses, label = scene.poses.cam_from_world.copy(), scene.poses.component.copy()
    cameras, names = scene.cameras, scene.views.name
    for component in range(len(scene.poses.models)):
        inside = label == component
        reached = usable & (inside | (label < 0))[pairs.pairs].all(1)
        own = thinned.select(reached & pairs.verified)
        if not inside[own.pairs].any():
            continue
        model = Bundle(np.where(inside[:, None, None], poses, np.nan), scene.views.camera, cameras, Tracks.empty())
        model = _adjust(own, model, _MERGED_ERROR_SIGMAS, predicted, calibrate=not component)
        model = _repair(own, model, predicted, names, calibrate=not component)
        if (reached & ~pairs.verified).any():
            # If the suspected pairs can be met without breaking the verified ones apart, they were true.
            trial = _repair(thinned.select(reached), model, predicted, names, calibrate=not component)
            if _count_parts(own, trial) <= _count_parts(own, model):
                model = trial
            else:
                log.debug("the suspected pairs would break the verified ones apart, so they are doppelgangers")
        log.debug("model %d has %d views, and had %d", component, model.registered.sum(), inside.sum())
        label[inside], label[model.registered] = -1, component
        poses[model.registered], cameras = model.cam_from_world[model.registered], model.cameras

    scene = _drop_overruled_models(scene.replace(poses=Poses.of(poses, label), cameras=cameras))
    scene = _add_consistent_edges(scene, everything.select(scene.poses.together(pairs.pairs) & pairs.verified))
    scene = confirm_suspected_pairs(scene, context, build_world_model(scene))
    return scene.replace(tracks=triangulated(scene, scene.tracks.observed(scene.poses.posed[scene.tracks.view])))


def _adjust(
    correspondences: Correspondences, model: Bundle, start_error: float, predicted: Array, calibrate: bool
) -> Bundle:
    """Triangulate and adjust twice. Only the largest component may `calibrate` the cameras that all of them hold."""
    # Matches on a wall leave a valley of poses, along which those that a network gave must not slide.
    sigma = np.full((len(model.camera), 6), np.inf)
    sigma[predicted, :3] = np.radians(_PREDICTED_STD_DEG)
    priors = PosePriors(model.cam_from_world, sigma) if len(predicted) else None
    for max_error in (start_error, MAX_ERROR_SIGMAS):
        model = correspondences.triangulate(model, max_error)[0]
        cameras, views = model.cameras, np.bincount(model.camera, model.observation_counts > 0, len(model.cameras))
        free = required_intrinsics(cameras) | (free_intrinsics(cameras, K1) & (views > 3)[:, None])
        free[(np.bincount(model.camera, minlength=len(views)) > views) & (not calibrate)] = False
        free &= views.sum() > 2
        model = adjust(model, Adjustment(free, Loss("cauchy", max_error / 3), 15, 2e-3, priors=priors))
    return model


def _repair(correspondences: Correspondences, model: Bundle, predicted: Array, names: Array, calibrate: bool) -> Bundle:
    """Register the views without a pose. Then regrow what the pairs contradict, and keep that if it explains more."""

    def grow(start: Bundle) -> Bundle:
        return _adjust(
            correspondences, register_views(correspondences, start), 3 * MAX_ERROR_SIGMAS, predicted, calibrate
        )

    grown = register_views(correspondences, model)
    if grown.registered.sum() > model.registered.sum():
        log.debug("registered %s", ", ".join(names[grown.registered & ~model.registered]))
        model = _adjust(correspondences, grown, 3 * MAX_ERROR_SIGMAS, predicted, calibrate)
    parts = _consistent_parts(correspondences, model, predicted)
    if np.array_equal(parts == 0, model.registered):
        return model

    log.debug("at odds with their pairs: %s", ", ".join(names[model.registered & (parts < 0)]) or "no single view")
    cores = [parts == label for label in range(2) if (parts == label).sum() > 2]
    starts = [model.replace(cam_from_world=np.where(c[:, None, None], model.cam_from_world, np.nan)) for c in cores]
    if (parts == 0).sum() < model.registered.sum() / 2 and not len(predicted):
        starts += filter(None, [reconstruct_incrementally(correspondences, model.cameras, model.camera, starts=1)])
    for start in starts:
        trial = grow(start)
        gain = score_model(trial) / max(score_model(model), 1)
        outcome = "kept" if gain > _MIN_GAIN else "dropped"
        log.debug("regrowing from %d views gives %.3f times the score: %s", start.registered.sum(), gain, outcome)
        if gain > _MIN_GAIN:
            model = trial
    return model


def _count_parts(correspondences: Correspondences, model: Bundle) -> int:
    consistent = correspondences.pairs[correspondences.agreement(model) > _MIN_AGREEMENT]
    return int(label_components(len(model.camera), consistent).max()) + 1


def _consistent_parts(correspondences: Correspondences, model: Bundle, predicted: Array) -> Array:
    """Label the parts that consistent pairs hold together, largest first; -1 for a view at odds with its pairs."""
    pairs, lengths, count = correspondences.pairs, correspondences.lengths, len(model.camera)
    inside = model.registered[pairs].all(1)
    agreement = correspondences.agreement(model)
    consistent = agreement > _MIN_AGREEMENT
    contradicted, total = (
        np.bincount(pairs.ravel(), np.repeat(lengths * mask, 2), count) for mask in (inside & ~consistent, inside)
    )
    sound = (model.observation_counts >= MIN_POINTS) & (contradicted <= MAX_CONTRADICTED * total)
    sound[predicted] |= total[predicted] == 0
    links = np.vstack([pairs[agreement > _FIRM_AGREEMENT], predicted])
    return np.where(
        sound & model.registered, label_components(count, links[(sound & model.registered)[links].all(1)]), -1
    )


def _predicted_edges(scene: Scene) -> Array:
    """The (n, 2) edges that rest on dense depth, as from a network, and so need no matches."""
    dense = [index for index, model in enumerate(scene.locals) if not model.triangulated]
    return scene.edges.pairs[np.isin(scene.edges.local, dense)]


def _drop_overruled_models(scene: Scene) -> Scene:
    """Drop the triangulated local models whose rotations differ from the global ones, and their edges."""
    kept = np.array([not model.triangulated or _agrees(model, scene.poses) for model in scene.locals], bool)
    if kept.all():
        return scene
    log.debug("dropped %d of %d local models, which the global model overrules", (~kept).sum(), len(kept))
    edges = scene.edges.select(np.append(kept, True)[scene.edges.local])
    edges = edges.replace(local=np.append(np.cumsum(kept) - 1, -1)[edges.local])
    return scene.replace(locals=tuple(compress(scene.locals, kept)), edges=edges)


def _agrees(model: LocalModel, poses: Poses) -> bool:
    component = poses.component[model.view]
    together = (component == component.max()) & (component >= 0)
    if together.sum() < 2:
        return False
    error = rotation_disagreement(model.cam_from_local[together], poses.cam_from_world[model.view[together]])
    return error < _MAX_LOCAL_ERROR_DEG


def _add_consistent_edges(scene: Scene, correspondences: Correspondences) -> Scene:
    """Make an edge of each pair that fits the poses. Views in no local model get one, for its depth."""
    pairs, component = correspondences.pairs, scene.poses.component[correspondences.pairs[:, 0]]
    weights = correspondences.lengths / (correspondences.lengths + 100)
    new = find_pair_rows(scene.edges.pairs, pairs) < 0
    new[new] = correspondences.select(new).agreement(scene.bundle) > _MIN_AGREEMENT
    uncovered = ~np.isin(pairs, scene.edges.pairs[scene.edges.local >= 0]).all(1)

    models, edges = list(scene.locals), [scene.edges]
    for label in np.unique(component[new & uncovered]):
        own = new & (component == label)
        bundle = correspondences.select(np.any(np.isin(pairs, pairs[own]), axis=1)).triangulate(scene.bundle)[0]
        own &= (bundle.observation_counts > 0)[pairs].all(1)
        if own.any():
            edges.append(Edges.of(pairs[own], weights[own], len(models)))
            models.append(local_model_from_bundle(bundle, "geometric"))
            new &= ~own
    return scene.replace(locals=tuple(models), edges=Edges.concatenate([*edges, Edges.of(pairs[new], weights[new])]))
