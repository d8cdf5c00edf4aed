"""Calibration: the focal length, the camera model, and which views share a camera."""

import numpy as np
import pytest
from bundles import observe
from PIL import Image
from support import render, synthetic_bundle

from recon.core import Cameras
from recon.geometry.adjustment import adjust
from recon.geometry.intrinsics import CX, FOCAL, K1, free_intrinsics
from recon.geometry.losses import Loss
from recon.geometry.problem import Adjustment
from recon.pipelines.testing import after, running_on
from recon.plugins.common.calibration.camera_models import select_camera_model
from recon.plugins.common.calibration.sharing import review_sharing

LOSS = Loss("cauchy", 1.0)
FOCAL_PARAMS = [0, 1]  # columns of `Cameras.params`
K1_PARAMS = [4]


def fit_pinhole_cameras(truth, camera):
    """Adjust the bundle to convergence with assumed pinhole cameras, of which `camera` gives each view's."""
    count = camera.max() + 1
    cameras = Cameras.guessed((640, 480)).select(np.zeros(count, int))
    cameras = cameras.with_focal(np.full(count, 500.0)).replace(assumed=np.ones(count, bool))
    start = truth.replace(camera=camera, cameras=cameras)
    return adjust(start, Adjustment(free_intrinsics(cameras, FOCAL), LOSS))


def observe_with_cameras(bundle, camera, columns, values, seed):
    """Observe the bundle's points through one camera for each of `values`, which are set in these parameter columns."""
    cameras = bundle.cameras.select(np.zeros(len(values), int))
    params = cameras.params.copy()
    params[:, columns] = np.array(values)[:, None]
    return observe(bundle.replace(camera=camera, cameras=cameras.replace(params=params)), seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("k1", [0, -0.15])
def test_k1_is_selected_only_for_a_camera_with_distortion(seed, k1):
    camera = np.zeros(8, int)
    truth = observe_with_cameras(synthetic_bundle(seed), camera, K1_PARAMS, [k1], seed)
    _, chosen = select_camera_model(fit_pinhole_cameras(truth, camera), LOSS)
    assert chosen[0, FOCAL]
    assert chosen[0, K1] == bool(k1)
    assert not chosen[0, CX:].any()


def test_every_camera_of_a_large_scene_gets_the_distortion_that_it_needs():
    camera = np.arange(360) % 30
    k1 = np.tile([0, -0.15], 15)
    truth = observe_with_cameras(synthetic_bundle(0, views=360, points=600), camera, K1_PARAMS, k1, 0)
    kept = np.random.default_rng(0).random(len(truth.tracks.view)) < 0.15
    truth = truth.replace(tracks=truth.tracks.observed(kept))
    _, chosen = select_camera_model(fit_pinhole_cameras(truth, camera), LOSS)
    assert chosen[k1 < 0, K1].all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("focals", "folders", "cameras"),
    [
        pytest.param([500] * 12, 1, 1, id="one camera"),
        pytest.param([500] * 6 + [520] * 6, 2, 2, id="a camera for each folder"),
        pytest.param([500] * 11 + [650], 1, 2, id="one photo at another focal length"),
        pytest.param(np.linspace(420, 620, 12), 1, 12, id="every photo at its own focal length"),
    ],
)
def test_views_share_a_camera_unless_their_intrinsics_differ(seed, focals, folders, cameras):
    truth = observe_with_cameras(synthetic_bundle(seed, views=12), np.arange(12), FOCAL_PARAMS, focals, seed)
    folder = np.repeat(np.arange(folders), 12 // folders)
    shared = fit_pinhole_cameras(truth, np.zeros(12, int))
    reviewed = review_sharing(shared, folder, LOSS)
    assert len(reviewed.cameras) == cameras
    assert reviewed.cameras.focal[reviewed.camera] == pytest.approx(focals, rel=0.015)


def test_a_long_focal_length_is_calibrated_before_any_local_model(tmp_path):
    walk = render(tmp_path, views=10, width=800, overlap=0.9, heading=30)
    for path in (walk / "images").iterdir():
        Image.open(path).crop((220, 165, 580, 435)).save(path, quality=95)
    with running_on(walk) as context:
        cameras = after(context, "source.folder", "retrieve.auto", "graph.auto", "calibrate.auto").cameras
    assert cameras.calibrated.tolist() == [True]
    assert cameras.focal[0] == pytest.approx(720, rel=0.1)  # the image size suggests half
