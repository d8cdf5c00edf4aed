"""One calibration for a whole video. Only turning shows a focal length, and an error in it scales each turn."""

import numpy as np

from recon.core import Array, Cameras, Context, LocalModel, Scene, Tracks
from recon.geometry.adjustment import Adjustment, adjust
from recon.geometry.arrays import offsets_of, spread, weighted_median
from recon.geometry.bundle import Bundle
from recon.geometry.poses import vector_angle
from recon.geometry.solver import Loss
from recon.plugins.common.calibration import evidenced_intrinsics, required_intrinsics
from recon.plugins.common.verification import infer

_AT_ONCE = 6  # chunks
_ENOUGH_TURNING = 180.0  # degrees
_MOST_TRIED, _MOST_ADJUSTED = 36, 4  # chunks
_FRAMES = 20  # of each, in the adjustment


def calibrated(scene: Scene, context: Context, chunks: list[Array]) -> Scene:
    """With each camera fixed at the estimate of chunks from all over the video."""
    cameras = scene.cameras.replace(assumed=np.zeros(len(scene.cameras), bool))
    scene, waiting, models = scene.replace(cameras=cameras), list(range(len(chunks))), list[LocalModel]()
    for _ in range(_MOST_TRIED // _AT_ONCE):
        if cameras.doubt.any() and sum(map(_turning, models)) < _ENOUGH_TURNING:
            batch = [chunks[waiting.pop(place)] for place in spread(len(waiting), _AT_ONCE)[::-1]]
            models += [each.model for each in infer(scene, context, batch, consecutive=True) if each]
    if not models:
        return scene
    camera = np.concatenate([scene.views.camera[model.view] for model in models])
    estimates = np.concatenate([model.cameras.params for model in models])
    weight = np.concatenate([np.full(len(model), _turning(model) ** 2 + 1e-6) for model in models])
    params, seen = cameras.params.copy(), np.isin(np.arange(len(cameras)), camera)
    for row in np.flatnonzero(seen & (cameras.doubt > 0)):
        params[row] = [weighted_median(column, weight[camera == row]) for column in estimates[camera == row].T]
    cameras = _adjusted(scene, cameras.replace(params=params), sorted(models, key=_turning)[-_MOST_ADJUSTED:])
    return scene.replace(cameras=cameras.replace(doubt=cameras.doubt * ~seen))


def _adjusted(scene: Scene, cameras: Cameras, models: list[LocalModel]) -> Cameras:
    """The cameras that best fit the tracks of all the models that have any."""
    sets = [
        (m, m.tracks.observed(np.isin(m.tracks.view, spread(len(m), _FRAMES)), 3))
        for m in models
        if m.tracks is not None
    ]
    if not sum(len(tracks) for _, tracks in sets):
        return cameras
    starts = offsets_of([len(model) for model, _ in sets])
    bundle = Bundle(
        np.concatenate([model.cam_from_local for model, _ in sets]),
        np.concatenate([scene.views.camera[model.view] for model, _ in sets]),
        cameras,
        Tracks.concatenate(
            [tracks.replace(view=tracks.view + start) for (_, tracks), start in zip(sets, starts, strict=False)]
        ),
    )
    loss = Loss("cauchy", 1.0)
    bundle = adjust(bundle, Adjustment(required_intrinsics(bundle), loss, 15, 1e-3))
    free = evidenced_intrinsics(bundle, loss) | required_intrinsics(bundle)
    return adjust(bundle, Adjustment(free, loss, 15, 1e-4)).cameras


def _turning(model: LocalModel) -> float:
    """The widest angle from the first camera's axis to another's, in degrees."""
    return float(vector_angle(model.cam_from_local[:1, 2, :3], model.cam_from_local[:, 2, :3]).max())
