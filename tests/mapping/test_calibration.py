"""The focal length, the camera model, and which views share a camera."""

import numpy as np
import pytest
from bundles import observe
from PIL import Image
from support import render, synthetic_bundle

from recon.core import Cameras
from recon.geometry.adjustment import CX, FOCAL, K1, Adjustment, adjust, free_intrinsics
from recon.geometry.solver import Loss
from recon.pipelines.testing import after, running_on
from recon.plugins.common.calibration.camera_models import select_camera_model
from recon.plugins.common.calibration.sharing import review_sharing

LOSS = Loss("cauchy", 1.0)


def converge(truth, camera):
    """The bundle as a pinhole model with these cameras explains it."""
    start = truth.replace(camera=camera, cameras=Cameras.guessed((640, 480)).select(np.zeros(camera.max() + 1, int)))
    count = len(start.cameras)
    start = start.replace(cameras=start.cameras.with_focal(np.full(count, 500.0)).replace(assumed=np.ones(count, bool)))
    return adjust(start, Adjustment(free_intrinsics(start.cameras, FOCAL), LOSS))


def with_cameras(bundle, camera, column, values, seed):
    cameras = bundle.cameras.select(np.zeros(len(values), int))
    params = cameras.params.copy()
    params[:, column] = np.array(values)[:, None]
    return observe(bundle.replace(camera=camera, cameras=cameras.replace(params=params)), seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("k1", [0, -0.15])
def test_distortion_is_chosen_where_it_is_and_only_there(seed, k1):
    one = np.zeros(8, int)
    free = select_camera_model(converge(with_cameras(synthetic_bundle(seed), one, [4], [k1], seed), one), LOSS)[1]
    assert free[0, FOCAL] and free[0, K1] == bool(k1) and not free[0, CX:].any()


def test_every_camera_of_a_large_scene_gets_the_distortion_that_it_needs():
    camera, k1 = np.arange(360) % 30, np.tile([0, -0.15], 15)
    truth = with_cameras(synthetic_bundle(0, views=360, points=600), camera, [4], k1, 0)
    seen = np.random.default_rng(0).random(len(truth.tracks.view)) < 0.15
    free = select_camera_model(converge(truth.replace(tracks=truth.tracks.observed(seen)), camera), LOSS)[1]
    assert free[k1 < 0, K1].all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("focals", "cameras"),
    [([500] * 12, 1), ([500] * 6 + [520] * 6, 2), ([500] * 11 + [650], 2), (np.linspace(420, 620, 12), 12)],
    ids=["one camera", "a camera a folder", "one zoomed photo", "all zoomed"],
)
def test_views_share_a_camera_unless_they_differ(seed, focals, cameras):
    truth = with_cameras(synthetic_bundle(seed, views=12), np.arange(12), [0, 1], focals, seed)
    folder = np.arange(12) // 6 if focals[-1] == 520 else np.zeros(12, int)
    found = review_sharing(converge(truth, np.zeros(12, int)), folder, LOSS)
    assert len(found.cameras) == cameras
    assert found.cameras.focal[found.camera] == pytest.approx(focals, rel=0.015)


def test_a_long_lens_is_calibrated_before_any_local_model(tmp_path):
    walk = render(tmp_path, views=10, width=800, overlap=0.9, heading=30)
    for path in (walk / "images").iterdir():
        Image.open(path).crop((220, 165, 580, 435)).save(path, quality=95)
    with running_on(walk) as context:
        cameras = after(context, "source.folder", "retrieve.auto", "graph.auto", "calibrate.auto").cameras
    assert cameras.calibrated.tolist() == [True]
    assert cameras.focal[0] == pytest.approx(720, rel=0.1)  # the image size suggests half
