"""Poses, camera models, EXIF orientations and the accuracy metrics."""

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
    cameras = random_poses(rng, 6)
    similarity = random_poses(rng, 1)[0] * rng.uniform(0.1, 10)
    moved = poses.move_cameras(similarity, cameras)
    assert np.allclose(poses.align_cameras(cameras, moved), similarity)
    assert np.allclose(poses.compose(cameras, poses.invert(cameras)), np.eye(3, 4))
    assert auc(pair_errors(moved, cameras), 1) == pytest.approx(100)
    assert trajectory_error(moved, cameras) < 1e-9


@given(rngs)
def test_similarity_between_keeps_the_linear_part_and_maps_the_centroid(rng):
    linear = 3 * random_poses(rng, 1)[0, :, :3]
    source, target = rng.normal(size=(5, 3)), rng.normal(size=(7, 3))
    similarity = poses.similarity_between(linear, source, target)
    assert np.array_equal(similarity[:, :3], linear)
    assert np.allclose(poses.transform(similarity, source).mean(0), target.mean(0))


@pytest.mark.parametrize("leading", [(), (0,), (4,), (2, 0), (2, 5)])
@pytest.mark.parametrize("value", [0.3, np.nan])
def test_rotation_conversions_take_any_leading_axes_and_pass_nan_through(leading, value):
    vectors = np.broadcast_to(value, (*leading, 3))  # read-only
    matrices = poses.exp_rotation(vectors)
    assert matrices.shape == (*leading, 3, 3)
    assert poses.to_quaternion(matrices).shape == (*leading, 4)
    assert np.allclose(poses.log_rotation(matrices), vectors, equal_nan=True)


def test_an_unregistered_view_costs_its_pairs():
    truth = random_poses(np.random.default_rng(0), 4)
    estimate = truth.copy()
    estimate[3] = np.nan
    assert auc(pair_errors(estimate, truth), 5) == pytest.approx(50)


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
def test_images_pixels_and_cameras_agree_under_an_exif_orientation(rng, code):
    image = rng.integers(0, 1000, (48, 64))
    x, y = rng.integers(0, 48, 2)
    oriented = orientation.orient_image(image, code)
    u, v = orientation.orient_pixels(np.array([x, y]) + 0.5, (64, 48), code).astype(int)
    assert oriented[v, u] == image[y, x]
    assert (orientation.orient_image(oriented, orientation.invert_orientation(code)) == image).all()
    camera = Cameras.known((640, 480), CAMERAS["OPENCV"])
    point = rng.uniform([-1, -1, 3], [1, 1, 5])
    seen = orientation.orient_camera(camera, code).project(0, orientation.orientation_rotation(code) @ point)
    assert np.allclose(seen, orientation.orient_pixels(camera.project(0, point), (640, 480), code))


def test_degrees_become_metres():
    found = to_east_north_up(np.array([[0.001, 0, 0], [0, 0.001, 0], [0, 0, 7]]), np.zeros(3))
    assert np.allclose(found, [[0, 110.574, 0], [111.319, 0, 0], [0, 0, 7]], atol=0.01)
