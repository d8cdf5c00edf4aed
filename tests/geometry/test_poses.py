import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support import random_poses

from recon.geometry import orientation, poses
from recon.geometry.cameras import Cameras, compact_params, expand_params
from recon.geometry.geodesy import to_east_north_up
from recon.geometry.metrics import auc, pair_errors, trajectory_error

rngs = st.integers(0, 2**32).map(np.random.default_rng)
CAMERAS = {
    "SIMPLE_PINHOLE": [500, 320, 240],
    "PINHOLE": [500, 510, 315, 245],
    "SIMPLE_RADIAL": [500, 320, 240, -0.1],
    "RADIAL": [500, 320, 240, -0.1, 0.03],
    "OPENCV": [500, 510, 315, 245, -0.1, 0.03, 0.002, -0.001],
    "OPENCV_FISHEYE": [300, 305, 315, 245, -0.02, 0.01, 0.002, -0.001],
}


@given(rngs, st.sampled_from([0, 1e-9, 0.3, 2, np.pi - 1e-7]))
def test_rotations_agree_with_scipy(rng, angle):
    vector = Rotation.random(rng=rng).apply([angle, 0, 0])
    matrix = poses.exp_rotation(vector)
    assert np.allclose(matrix, Rotation.from_rotvec(vector).as_matrix())
    assert np.allclose(poses.log_rotation(matrix), vector, atol=1e-6)


@given(rngs)
def test_a_similarity_is_recovered_and_leaves_the_errors_at_zero(rng):
    cameras, similarity = random_poses(rng, 6), random_poses(rng, 1)[0] * rng.uniform(0.1, 10)
    moved = poses.move_cameras(similarity, cameras)
    assert np.allclose(poses.align_cameras(cameras, moved), similarity)
    assert np.allclose(poses.compose(cameras, poses.invert(cameras)), np.eye(3, 4))
    assert auc(pair_errors(moved, cameras), 1) == pytest.approx(100)
    assert trajectory_error(moved, cameras) < 1e-9


def test_a_missing_view_costs_its_pairs():
    truth = random_poses(np.random.default_rng(0), 4)
    assert auc(pair_errors(np.concatenate([truth[:3], truth[3:] * np.nan]), truth), 5) == pytest.approx(50)


@given(rngs, st.sampled_from(sorted(CAMERAS)))
def test_cameras_agree_with_colmap(rng, model):
    camera = Cameras.known((640, 480), expand_params(model, CAMERAS[model]), model)
    pixels = rng.uniform(0, [640, 480], (50, 2))
    rays = camera.rays(0, pixels)
    theirs = pycolmap.Camera(model=model, width=640, height=480, params=CAMERAS[model])
    assert np.allclose(theirs.img_from_cam(rays), pixels, atol=1e-5)
    assert np.allclose(camera.project(0, 3 * rays), pixels, atol=1e-5)
    assert compact_params(camera.params[0], model)[1].tolist() == CAMERAS[model]


@given(rngs, st.integers(1, 8))
def test_turned_images_pixels_and_cameras_agree(rng, code):
    image, (x, y) = rng.integers(0, 1000, (48, 64)), rng.integers(0, 48, 2)
    turned = orientation.turn_image(image, code)
    u, v = orientation.turn_pixels(np.array([x, y]) + 0.5, (64, 48), code).astype(int)
    assert turned[v, u] == image[y, x]
    assert (orientation.turn_image(turned, orientation.undo(code)) == image).all()
    camera, point = Cameras.known((640, 480), CAMERAS["OPENCV"]), rng.uniform([-1, -1, 3], [1, 1, 5])
    seen = orientation.turn_camera(camera, code).project(0, orientation.roll(code) @ point)
    assert np.allclose(seen, orientation.turn_pixels(camera.project(0, point), (640, 480), code))


def test_degrees_become_metres():
    found = to_east_north_up(np.array([[0.001, 0, 0], [0, 0.001, 0], [0, 0, 7]]), np.zeros(3))
    assert np.allclose(found, [[0, 110.574, 0], [111.319, 0, 0], [0, 0, 7]], atol=0.01)
