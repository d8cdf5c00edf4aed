"""Bundle adjustment by Ceres, through pycolmap."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Refiner, Scene, Tracks
from recon.geometry.bundle import Bundle
from recon.geometry.cameras import LAYOUTS, expand_params
from recon.geometry.intrinsics import ASPECT, CX, CY, D3, D4, FOCAL, K1, K2, intrinsics_sigma
from recon.geometry.problem import Adjustment, PosePriors
from recon.plugins.common.adjustment.rounds import run_bundle_adjustment
from recon.plugins.common.formats.colmap_reading import quiet_pycolmap
from recon.plugins.common.formats.colmap_writing import write_model

_MIN_REAL_OBSERVATIONS = 100  # a view that has virtual tracks and fewer real observations keeps its pose
_INTRINSIC_OF_PARAM = [FOCAL, FOCAL, CX, CY, K1, K2, D3, D4]  # for each column of `Cameras.params`


@dataclass(frozen=True)
class Ceres(Refiner):
    """Bundle adjustment by Ceres, through pycolmap. It gives all observations the same weight and cannot use virtual
    tracks, so the views that rely on those keep their poses."""

    iterations: Annotated[int, Ge(1)] = 30
    """The maximum number of iterations in each round of adjustment."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return run_bundle_adjustment(scene, adjust_with_ceres, self.iterations)


def adjust_with_ceres(bundle: Bundle, adjustment: Adjustment) -> Bundle:
    """Run one bundle adjustment in Ceres, as `recon.geometry.adjustment.adjust` does. Virtual tracks pass through."""
    virtual = bundle.tracks.select(bundle.tracks.normalized)
    real = bundle.replace(tracks=bundle.tracks.select(~bundle.tracks.normalized))
    if not len(real.tracks):
        return bundle
    has_virtual = np.isin(np.arange(len(bundle.camera)), virtual.view)
    fixed_views = has_virtual & (real.observation_counts < _MIN_REAL_OBSERVATIONS)
    real = _solve(real, adjustment, fixed_views)
    return real.replace(tracks=Tracks.concatenate([real.tracks, virtual]))


def _solve(bundle: Bundle, adjustment: Adjustment, fixed_views: Array) -> Bundle:
    """Adjust in pycolmap, whose ids count from 1: images in the order of `views`, and cameras and points by row."""
    pycolmap = quiet_pycolmap()
    views = np.flatnonzero(bundle.observation_counts)
    reconstruction = _to_reconstruction(pycolmap, bundle, adjustment, views)
    config = _configure(pycolmap, reconstruction, bundle, adjustment, views, fixed_views)
    # Ceres's residuals are in pixels, so one typical weight converts the loss and the priors from sigmas.
    weight = float(np.median(bundle.tracks.weight))
    options = _solver_options(pycolmap, adjustment, weight)
    adjuster = pycolmap.create_default_ceres_bundle_adjuster(options, config, reconstruction)
    problem = adjuster.problem  # this name keeps alive what is added through it
    _add_intrinsics_priors(problem, reconstruction, bundle, adjustment, views, weight)
    if adjustment.priors:
        _add_pose_priors(problem, reconstruction, adjustment.priors, views, weight)
    adjuster.solve()
    return _from_reconstruction(reconstruction, bundle, views)


def _to_reconstruction(pycolmap: Any, bundle: Bundle, adjustment: Adjustment, views: Array) -> Any:
    """Convert the views that have observations, and all points, to a pycolmap `Reconstruction`."""
    cameras = bundle.cameras.replace(model=_select_colmap_models(bundle, adjustment))
    tracks = bundle.tracks.replace(view=np.searchsorted(views, bundle.tracks.view))
    observed = Bundle(bundle.cam_from_world[views], bundle.camera[views], cameras, tracks)
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), observed, views.astype(str))
        return pycolmap.Reconstruction(folder)


def _from_reconstruction(reconstruction: Any, bundle: Bundle, views: Array) -> Bundle:
    """Copy the adjusted poses, intrinsics and points back."""
    poses = bundle.cam_from_world.copy()
    for image_id, view in enumerate(views.tolist(), 1):
        poses[view] = reconstruction.image(image_id).cam_from_world().matrix()
    params = bundle.cameras.params.copy()
    for row in _used_cameras(bundle, views):
        camera = reconstruction.camera(row + 1)
        params[row] = expand_params(camera.model.name, camera.params)
    xyz = np.array([reconstruction.point3D(point + 1).xyz for point in range(len(bundle.tracks))])
    return Bundle(poses, bundle.camera, bundle.cameras.replace(params=params), bundle.tracks.replace(xyz=xyz))


def _used_cameras(bundle: Bundle, views: Array) -> list[int]:
    return np.unique(bundle.camera[views]).tolist()


def _select_colmap_models(bundle: Bundle, adjustment: Adjustment) -> Array:
    """For each camera, the simplest COLMAP model that has all its free or non-zero intrinsics."""
    params = bundle.cameras.params
    free = adjustment.intrinsics
    aspect = free[:, ASPECT] | (params[:, 0] != params[:, 1])
    needed = free[:, _INTRINSIC_OF_PARAM] | (params != 0)
    k1, k2, d3, d4 = needed.T[4:]
    conditions = {
        "OPENCV_FISHEYE": bundle.cameras.fisheye,
        "OPENCV": d3 | d4 | (aspect & (k1 | k2)),
        "RADIAL": k2,
        "SIMPLE_RADIAL": k1,
        "PINHOLE": aspect,
    }
    return np.select(list(conditions.values()), list(conditions), "SIMPLE_PINHOLE")


def _configure(
    pycolmap: Any, reconstruction: Any, bundle: Bundle, adjustment: Adjustment, views: Array, fixed_views: Array
) -> Any:
    """Tell pycolmap which images to adjust, and which poses and cameras are constant."""
    priors = adjustment.priors
    config = pycolmap.BundleAdjustmentConfig()
    for image_id, view in enumerate(views.tolist(), 1):
        config.add_image(image_id)
        fixed_by_prior = priors and not priors.sigma[view].any()
        if fixed_views[view] or fixed_by_prior:
            config.set_constant_rig_from_world_pose(reconstruction.image(image_id).frame_id)
    if not priors:
        config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    for row in _used_cameras(bundle, views):
        if not adjustment.intrinsics[row].any():
            config.set_constant_cam_intrinsics(row + 1)
    return config


def _solver_options(pycolmap: Any, adjustment: Adjustment, weight: float) -> Any:
    loss = adjustment.loss
    options = pycolmap.BundleAdjustmentOptions(refine_principal_point=True, print_summary=False)
    options.ceres.loss_function_type = "TRIVIAL" if loss.name == "squared" else loss.name.upper()
    options.ceres.loss_function_scale = loss.scale / weight
    options.ceres.solver_options.max_num_iterations = adjustment.iterations
    options.ceres.solver_options.function_tolerance = adjustment.tolerance
    return options


def _add_intrinsics_priors(
    problem: Any, reconstruction: Any, bundle: Bundle, adjustment: Adjustment, views: Array, weight: float
) -> None:
    """Fix the intrinsics that are not free, and pull the others toward their priors."""
    import pyceres

    cameras = bundle.cameras
    sigma = intrinsics_sigma(cameras)[:, _INTRINSIC_OF_PARAM] * weight
    sigma[:, :2] *= cameras.prior[:, :2]  # from log focal lengths to pixels
    for row in _used_cameras(bundle, views):
        camera = reconstruction.camera(row + 1)
        columns = [param_columns[0] for param_columns in LAYOUTS[camera.model.name]]
        free = adjustment.intrinsics[row, _INTRINSIC_OF_PARAM][columns]
        if free.any():
            fixed = np.flatnonzero(~free).tolist()
            problem.set_manifold(camera.params, pyceres.SubsetManifold(len(columns), fixed))
            covariance = np.diag(sigma[row, columns] ** 2)
            prior = pyceres.factors.NormalPrior(cameras.prior[row, columns], covariance)
            problem.add_residual_block(prior, None, [camera.params])


def _add_pose_priors(problem: Any, reconstruction: Any, priors: PosePriors, views: Array, weight: float) -> None:
    """Pull the poses toward their priors, unless they are fixed or have none."""
    import pycolmap.cost_functions

    for image_id, view in enumerate(views.tolist(), 1):
        if 0 < priors.sigma[view, 0] < np.inf:
            covariance = np.diag((priors.sigma[view] * weight) ** 2)
            expected = pycolmap.Rigid3d(priors.cam_from_world[view])
            cost = pycolmap.cost_functions.AbsolutePosePriorCost(covariance, expected)
            problem.add_residual_block(cost, None, [reconstruction.image(image_id).frame.rig_from_world.params])
