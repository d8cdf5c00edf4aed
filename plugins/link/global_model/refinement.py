"""Adjusting each component to its verified matches, repairing it, and registering more views."""

import logging

import numpy as np

from recon.core import Candidates, Context, Poses, Scene, Tracks
from recon.geometry.bundle import Bundle
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.mapping.incremental import MATCHES_PER_PAIR
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS, fetch_matches
from recon.plugins.common.tracks import triangulated
from recon.plugins.common.verification.ray_errors import confirm_suspected_pairs
from recon.plugins.link.global_model.adjustment import Constraints, find_dense_edges, triangulate_and_adjust
from recon.plugins.link.global_model.edge_updates import add_consistent_edges, drop_overruled_models
from recon.plugins.link.global_model.repair import absorb_components, repair_model, try_suspected_pairs

log = logging.getLogger(__name__)

_MAX_MERGED_ERROR_SIGMAS = 40.0  # how far merged poses may be from fitting a true match


def refine_globally(scene: Scene, context: Context) -> Scene:
    """Adjust each component to its verified matches, repair it where they contradict it, and register more views.

    The local models, edges and tracks are then brought into line with the new poses. A scene without any verified
    pair is returned as it is.
    """
    if not scene.candidates.verified.any():
        return scene
    scene = confirm_suspected_pairs(scene, context, build_world_model(scene))
    matched = scene.candidates.select(scene.candidates.inliers > 0)
    correspondences = Correspondences.from_geometries(matched.pairs, fetch_matches(scene, context, matched))

    scene = _refine_components(scene, matched, correspondences.subsample(MATCHES_PER_PAIR))
    scene = drop_overruled_models(scene)
    within_components = matched.verified & scene.poses.together(matched.pairs)
    scene = add_consistent_edges(scene, correspondences.select(within_components))
    scene = confirm_suspected_pairs(scene, context, build_world_model(scene))
    return _retriangulate(scene)


def _refine_components(scene: Scene, matched: Candidates, correspondences: Correspondences) -> Scene:
    """Refine the components in turn, the largest first. Each may register the views that are in none.

    The largest may also take in whole smaller ones.
    """
    dense_edges = find_dense_edges(scene)
    # Blank walls give a few false matches, which must not move the views that a network has registered.
    usable = (matched.inliers >= STRONG_INLIERS) | ~np.isin(matched.pairs, dense_edges).all(1)

    cam_from_world = scene.poses.cam_from_world.copy()
    component = scene.poses.component.copy()
    cameras = scene.cameras
    for label in range(len(scene.poses.models)):
        inside = component == label
        available = inside | (component < 0)
        reachable = usable & available[matched.pairs].all(1)
        verified = correspondences.select(reachable & matched.verified)
        if not inside[verified.pairs].any():
            continue

        own_poses = np.where(inside[:, None, None], cam_from_world, np.nan)
        model = Bundle(own_poses, scene.views.camera, cameras, Tracks.empty())
        constraints = Constraints(dense_edges, refine_shared_cameras=label == 0)
        model = triangulate_and_adjust(model, verified, constraints, _MAX_MERGED_ERROR_SIGMAS)
        model = repair_model(model, verified, constraints, scene.views.name)
        if label == 0 and not len(dense_edges):
            model = absorb_components(model, correspondences.select(matched.verified), component, constraints)
            available |= model.registered
            reachable = usable & available[matched.pairs].all(1)
            verified = correspondences.select(reachable & matched.verified)
        if (reachable & ~matched.verified).any():
            with_suspected = correspondences.select(reachable)
            model = try_suspected_pairs(model, verified, with_suspected, constraints, scene.views.name)
        log.debug("model %d has %d views, and had %d", label, model.registered.sum(), inside.sum())

        component[inside] = -1
        component[model.registered] = label
        cam_from_world[model.registered] = model.cam_from_world[model.registered]
        cameras = model.cameras
    return scene.replace(poses=Poses.of(cam_from_world, component), cameras=cameras)


def _retriangulate(scene: Scene) -> Scene:
    """Triangulate any tracks that the scene has again, from the views that are still registered."""
    tracks = scene.tracks.observed(scene.poses.posed[scene.tracks.view])
    return scene.replace(tracks=triangulated(scene, tracks))
