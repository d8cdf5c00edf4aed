"""Bundle adjustment by Ceres, through pycolmap."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Refiner, Scene, Tracks
from recon.geometry.adjustment import ASPECT, CX, CY, D3, D4, FOCAL, K1, K2, Adjustment, intrinsics_sigma
from recon.geometry.bundle import Bundle
from recon.geometry.cameras import LAYOUTS, expand_params
from recon.plugins.common.adjustment.rounds import run_bundle_adjustment
from recon.plugins.common.formats.colmap_reading import quiet_pycolmap
from recon.plugins.common.formats.colmap_writing import write_model

_WELL_HELD = 100  # observations
_BY_PARAM = [FOCAL, FOCAL, CX, CY, K1, K2, D3, D4]


@dataclass(frozen=True)
class Ceres(Refiner):
    """Bundle adjustment by pycolmap's Ceres. It weighs all observations alike, and cannot use virtual
    tracks: the views that rely on them stay where they are."""

    iterations: Annotated[int, Ge(1)] = 30
    """The most in each round."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return run_bundle_adjustment(scene, adjust_with_ceres, self.iterations)


def adjust_with_ceres(bundle: Bundle, adjustment: Adjustment) -> Bundle:
    """As `recon.geometry.adjustment.adjust`."""
    imagined = bundle.tracks.select(bundle.tracks.normalized)
    real = bundle.replace(tracks=bundle.tracks.select(~bundle.tracks.normalized))
    if not len(real.tracks):
        return bundle
    held = np.isin(np.arange(len(bundle.camera)), imagined.view) & (real.observation_counts < _WELL_HELD)
    real = _solved(real, adjustment, held)
    return real.replace(tracks=Tracks.concatenate([real.tracks, imagined]))


def _solved(bundle: Bundle, adjustment: Adjustment, held: Array) -> Bundle:
    pycolmap, views = quiet_pycolmap(), np.flatnonzero(bundle.observation_counts)
    models = _models(bundle, adjustment)
    tracks = bundle.tracks.replace(view=np.searchsorted(views, bundle.tracks.view))
    seen = Bundle(bundle.cam_from_world[views], bundle.camera[views], bundle.cameras.replace(model=models), tracks)
    with tempfile.TemporaryDirectory() as work:
        write_model(Path(work), seen, views.astype(str))
        model = pycolmap.Reconstruction(work)

    config, priors = pycolmap.BundleAdjustmentConfig(), adjustment.priors
    for image, view in enumerate(views.tolist(), 1):
        config.add_image(image)
        if held[view] or (priors and not priors.sigma[view].any()):
            config.set_constant_rig_from_world_pose(model.image(image).frame_id)
    if not priors:
        config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    used = np.unique(seen.camera).tolist()
    for row in used:
        if not adjustment.intrinsics[row].any():
            config.set_constant_cam_intrinsics(row + 1)
    weight = float(np.median(tracks.weight))
    adjuster = pycolmap.create_default_ceres_bundle_adjuster(_options(pycolmap, adjustment, weight), config, model)
    problem = adjuster.problem  # this name keeps alive what is added through it
    _add_priors(problem, model, seen, views, adjustment, weight)
    adjuster.solve()

    poses, params = bundle.cam_from_world.copy(), bundle.cameras.params.copy()
    poses[views] = [model.image(image + 1).cam_from_world().matrix() for image in range(len(views))]
    params[used] = [expand_params(model.camera(row + 1).model.name, model.camera(row + 1).params) for row in used]
    tracks = bundle.tracks.replace(xyz=np.array([model.point3D(point + 1).xyz for point in range(len(tracks))]))
    return Bundle(poses, bundle.camera, bundle.cameras.replace(params=params), tracks)


def _models(bundle: Bundle, adjustment: Adjustment) -> Any:
    """The simplest of COLMAP's models that has each camera's free intrinsics."""
    params, free = bundle.cameras.params, adjustment.intrinsics
    aspect, (k1, k2, d3, d4) = (
        free[:, ASPECT] | (params[:, 0] != params[:, 1]),
        (free[:, _BY_PARAM] | (params != 0)).T[4:],
    )
    cases = [bundle.cameras.fisheye, d3 | d4 | (aspect & (k1 | k2)), k2, k1, aspect]
    return np.select(cases, ["OPENCV_FISHEYE", "OPENCV", "RADIAL", "SIMPLE_RADIAL", "PINHOLE"], "SIMPLE_PINHOLE")


def _options(pycolmap: Any, adjustment: Adjustment, weight: float) -> Any:
    options = pycolmap.BundleAdjustmentOptions(refine_principal_point=True, print_summary=False)
    options.ceres.loss_function_type = {"squared": "TRIVIAL"}.get(adjustment.loss.name, adjustment.loss.name.upper())
    options.ceres.loss_function_scale = adjustment.loss.scale / weight
    options.ceres.solver_options.max_num_iterations = adjustment.iterations
    options.ceres.solver_options.function_tolerance = adjustment.tolerance
    return options


def _add_priors(problem: Any, model: Any, seen: Bundle, views: Any, adjustment: Adjustment, weight: float) -> None:
    """Hold the intrinsics that are not free, and pull the others and the poses toward their priors."""
    import pyceres
    import pycolmap.cost_functions

    cameras, priors = seen.cameras, adjustment.priors
    sigma = intrinsics_sigma(cameras)[:, _BY_PARAM] * weight
    sigma[:, :2] *= cameras.prior[:, :2]
    for row in np.unique(seen.camera).tolist():
        camera = model.camera(row + 1)
        columns = [each[0] for each in LAYOUTS[camera.model.name]]
        held = np.flatnonzero(~adjustment.intrinsics[row, _BY_PARAM][columns])
        if len(held) < len(columns):
            problem.set_manifold(camera.params, pyceres.SubsetManifold(len(columns), held.tolist()))
            prior = pyceres.factors.NormalPrior(cameras.prior[row, columns], np.diag(sigma[row, columns] ** 2))
            problem.add_residual_block(prior, None, [camera.params])
    for image, view in enumerate(views.tolist(), 1):
        if priors and 0 < priors.sigma[view, 0] < np.inf:
            covariance, given = (
                np.diag((priors.sigma[view] * weight) ** 2),
                pycolmap.Rigid3d(priors.cam_from_world[view]),
            )
            cost = pycolmap.cost_functions.AbsolutePosePriorCost(covariance, given)
            problem.add_residual_block(cost, None, [model.image(image).frame.rig_from_world.params])
