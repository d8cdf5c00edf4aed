"""Dropping the local models that the refined poses contradict, and adding edges for the pairs that fit them."""

import logging
from itertools import compress

import numpy as np

from recon.core import Edges, LocalModel, Poses, Scene
from recon.geometry.graphs import find_pair_rows
from recon.plugins.common.local_models.alignment import rotation_disagreement
from recon.plugins.common.local_models.covisibility import covisibility_from_matches
from recon.plugins.common.local_models.depth_grids import local_model_from_bundle
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.link.global_model.consistency import find_consistent_pairs

log = logging.getLogger(__name__)

_MAX_LOCAL_ROTATION_ERROR_DEG = 3.0  # against the global poses, of a local model that is kept


def drop_overruled_models(scene: Scene) -> Scene:
    """Drop the triangulated local models whose rotations differ from the global ones, and their edges."""
    kept = np.array([not model.triangulated or _agrees_with_poses(model, scene.poses) for model in scene.locals], bool)
    if kept.all():
        return scene
    log.debug("dropped %d of %d local models, which the global model overrules", (~kept).sum(), len(kept))
    # An edge without a local model has the index -1, which picks the appended value.
    edges = scene.edges.select(np.append(kept, True)[scene.edges.local])
    new_index = np.append(np.cumsum(kept) - 1, -1)
    edges = edges.replace(local=new_index[edges.local])
    return scene.replace(locals=tuple(compress(scene.locals, kept)), edges=edges)


def add_consistent_edges(scene: Scene, correspondences: Correspondences) -> Scene:
    """Add an edge for each pair that fits the poses and has none. Each pair must lie within one component.

    A component with views in no local model also gets a new model of those edges, which gives the views depth.
    """
    pairs = correspondences.pairs
    weights = covisibility_from_matches(correspondences.lengths)
    component = scene.poses.component[pairs[:, 0]]
    pending = find_pair_rows(scene.edges.pairs, pairs) < 0
    pending[pending] = find_consistent_pairs(scene.bundle, correspondences.select(pending))
    views_in_models = scene.edges.pairs[scene.edges.local >= 0]
    lacks_model = ~np.isin(pairs, views_in_models).all(1)

    models = list(scene.locals)
    edges = [scene.edges]
    for label in np.unique(component[pending & lacks_model]):
        inside = pending & (component == label)
        adjacent = np.any(np.isin(pairs, pairs[inside]), axis=1)
        bundle, _ = correspondences.select(adjacent).triangulate(scene.bundle)
        inside &= (bundle.observation_counts[pairs] > 0).all(1)
        if inside.any():
            edges.append(Edges.of(pairs[inside], weights[inside], local=len(models)))
            models.append(local_model_from_bundle(bundle, "geometric"))
            pending &= ~inside
    edges.append(Edges.of(pairs[pending], weights[pending]))
    return scene.replace(locals=tuple(models), edges=Edges.concatenate(edges))


def _agrees_with_poses(model: LocalModel, poses: Poses) -> bool:
    """Whether a local model's rotations match the global ones, in the smallest component that has views of it."""
    component = poses.component[model.view]
    compared = (component == component.max()) & (component >= 0)
    if compared.sum() < 2:
        return False
    error = rotation_disagreement(model.cam_from_local[compared], poses.cam_from_world[model.view[compared]])
    return error < _MAX_LOCAL_ROTATION_ERROR_DEG
