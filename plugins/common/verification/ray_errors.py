"""Ray verification: checking a pair's matches against a model's poses and depth, by reprojection and transfer error."""

import logging

import numpy as np

from recon.core import Array, Context, LocalModel, PairStatus, Scene
from recon.geometry.arrays import spaced_indices
from recon.geometry.poses import centres_of, rotate, transposed
from recon.geometry.triangulation import triangulate_pairs
from recon.plugins.common.local_models.covisibility import MIN_DEPTH_CONFIDENCE
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry
from recon.plugins.common.pairs.view_graph import fetch_matches

log = logging.getLogger(__name__)

MAX_RAY_ERROR = 0.05
"""The largest median error of a true pair's matches under rough poses, as a fraction of the image diagonal."""
NOISE_RAY_ERROR = 0.001
"""The median error, as a fraction of the image diagonal, that is keypoint noise: no new model would improve on it."""
_MATCHES_PER_PAIR = 48  # that are sampled
_FAR_DISTANCE = 1e9  # stands for infinity, in a model's units


def measure_ray_errors(model: LocalModel, pairs: Array, geometries: list[TwoViewGeometry]) -> Array:
    """Measure how well the matches of (m, 2) pairs of rows fit a model. `geometries` has each pair's matches.

    Returns (2, m) median errors, as fractions of the image diagonal. The first row is the ray error: the reprojection
    error of the midpoint of a match's rays. A repeated facade can pass that test, as its false matches lie along
    epipolar lines. So the second row is the transfer error through the model's depth, where it has any.
    """
    if not geometries:
        return np.empty((2, 0))
    pixels = np.stack([_sample_matches(geometry) for geometry in geometries]).astype(float)  # (m, matches, 2, 2)
    rows = np.broadcast_to(pairs[:, None, :], pixels.shape[:3])
    ray_errors = _midpoint_errors(model, rows, pixels)
    transfer_errors = _transfer_errors(model, rows, pixels)
    transfer_errors = np.where(np.isfinite(transfer_errors), transfer_errors, ray_errors)
    return np.median([ray_errors, transfer_errors], axis=2)


def confirm_suspected_pairs(scene: Scene, context: Context, world: LocalModel) -> Scene:
    """Mark as verified the suspected doppelgangers whose matches fit `world`, the scene's `build_world_model`."""
    candidates = scene.candidates
    rows = np.flatnonzero((candidates.status == PairStatus.SUSPECTED) & scene.poses.together(candidates.pairs))
    suspected = candidates.select(rows)
    errors = measure_ray_errors(world, suspected.pairs, fetch_matches(scene, context, suspected))
    confirmed = rows[errors.max(0) <= MAX_RAY_ERROR]
    if len(rows):
        log.debug("the poses confirm %d of %d suspected doppelgangers as true pairs", len(confirmed), len(rows))
    return scene.replace(candidates=candidates.assign(confirmed, status=PairStatus.VERIFIED))


def _sample_matches(geometry: TwoViewGeometry) -> Array:
    """The pixels of a fixed number of matches, repeated if the pair has fewer."""
    sample = spaced_indices(len(geometry), _MATCHES_PER_PAIR)
    return geometry.pixels[np.resize(sample, _MATCHES_PER_PAIR)]


def _midpoint_errors(model: LocalModel, rows: Array, pixels: Array) -> Array:
    """Each match's reprojection error in the worse of its views, for a point between its rays or at infinity."""
    local_from_cam = transposed(model.cam_from_local[rows, :, :3])
    rays = rotate(local_from_cam, model.cameras.rays(rows, pixels))
    origins = centres_of(model.cam_from_local)[rows]
    midpoints = triangulate_pairs(origins.reshape(-1, 2, 3), rays.reshape(-1, 2, 3)).reshape(len(rows), -1, 1, 3)
    far_points = origins + _FAR_DISTANCE * rays[:, :, ::-1]  # rays that are parallel, or nearly so, meet there
    midpoint_errors = model.reprojection_error(rows, midpoints, pixels)
    far_errors = model.reprojection_error(rows, far_points, pixels)
    return np.minimum(midpoint_errors, far_errors).max(2)


def _transfer_errors(model: LocalModel, rows: Array, pixels: Array) -> Array:
    """Each match's transfer error in the better direction; infinite if neither view has a confident depth for it."""
    points, confidence = model.lift(rows, pixels)
    errors = model.reprojection_error(rows[..., ::-1], points, pixels[:, :, ::-1])
    return np.where(confidence >= MIN_DEPTH_CONFIDENCE, errors, np.inf).min(2)
