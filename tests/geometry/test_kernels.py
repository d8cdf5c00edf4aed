"""The compiled loops, each against the plain NumPy that it stands for."""

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from support import shaken, synthetic_bundle

from recon.core import Cameras, Tracks
from recon.geometry import simd, solver
from recon.geometry.adjustment import adjust
from recon.geometry.arrays import offsets_of, rank_within
from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import intrinsics_sigma, move_intrinsics
from recon.geometry.jit import kernel
from recon.geometry.labels import compact_labels, group_by_label, mask_best_in_runs
from recon.geometry.metrics import trajectory_error
from recon.geometry.patches import align_patches, cut_patches, upright_warps
from recon.geometry.poses import centres_of, exp_rotation, pose_at, transform
from recon.geometry.problem import Adjustment, Problem
from recon.geometry.sampling import allocate_sampling, sample_patch
from recon.geometry.simd import broadcast, greater, load, maximum, minimum, store, sum_lanes
from recon.geometry.solver import NormalEquations

seeds = st.integers(0, 10_000)


def use_every_operation(values, out):
    first, second = load(values, (0, 1)), load(values, (1, 3))
    mixed = maximum(first * second - 2.0, minimum(first, second) + broadcast(values[0, 0]))
    store(out, 1, mixed)
    return greater(first, second), sum_lanes(mixed)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_vectors_do_what_their_numpy_forms_say(dtype):
    values = np.random.default_rng(0).normal(size=(2, 20)).astype(dtype)
    expected, found = np.zeros((2, 20), dtype)
    bits, total = use_every_operation(values, expected)
    assert kernel(use_every_operation)(values, found) == (bits, pytest.approx(total, rel=1e-5))
    assert np.allclose(found, expected, atol=1e-6) and np.count_nonzero(found) == simd.VECTOR_BYTES // values.itemsize


@given(seeds)
def test_labels_are_grouped_and_compacted_as_by_sorting(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 30, rng.integers(0, 60))
    assert all(map(np.array_equal, compact_labels(labels, 30), np.unique(labels, return_inverse=True)))
    sizes = np.bincount(labels)
    by_label = np.argsort(labels, kind="stable")
    order, offsets = group_by_label(labels, 2)
    assert np.array_equal(order, by_label[sizes[labels[by_label]] >= 2])
    assert np.array_equal(np.diff(offsets), sizes[sizes >= 2])


@given(seeds, st.integers(1, 5))
def test_the_best_of_each_run_are_those_of_the_first_ranks(seed, count):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 9, 12)
    scores = rng.integers(0, 6, lengths.sum())
    expected = rank_within(np.repeat(np.arange(12), lengths), scores) < count
    assert np.array_equal(mask_best_in_runs(offsets_of(lengths), scores, count), expected)


@given(seeds)
def test_samples_are_bilinear_and_stop_at_the_border(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (20, 30), np.uint8)
    warp = np.column_stack([rng.normal(size=(2, 2)), rng.uniform(0, 25, 2)])
    samples = np.empty(7 * 9, np.float32)
    sample_patch(image, warp, 7, 9, allocate_sampling(7 * 9), samples)
    rows, columns = np.indices((7, 9)).reshape(2, -1) - 3
    x, y = warp @ [columns, rows, np.ones(7 * 9)] - 0.5
    expected = scipy.ndimage.map_coordinates(image.astype(float), [y.clip(0, 18.99), x.clip(0, 28.99)], order=1)
    assert np.allclose(samples, expected, atol=0.01)


def test_a_patch_is_found_again_under_other_light():
    rng = np.random.default_rng(0)
    texture = scipy.ndimage.gaussian_filter(rng.normal(size=(120, 120)), 2)
    texture /= np.abs(texture).max()
    moved = scipy.ndimage.shift(texture, (0.6, -0.8))
    warps = upright_warps(rng.uniform(20, 100, (50, 2)))
    patches = cut_patches((128 + 120 * texture).astype(np.uint8), warps)
    found, correlation, _ = align_patches((100 + 80 * moved).astype(np.uint8), patches, warps)
    assert np.abs(found[:, :, 2] - warps[:, :, 2] - [-0.8, 0.6]).max() < 0.1 and correlation.min() > 0.99


@pytest.mark.parametrize("model", ["OPENCV", "OPENCV_FISHEYE"])
def test_the_reduced_system_is_the_schur_complement_of_a_numerical_jacobian(model):
    params = (500, 505, 322, 238, 0.05, -0.02, 0.002, -0.001)
    bundle = shaken(synthetic_bundle(0, views=4, points=12, params=params, model=model), 1, 0.002)
    bundle = bundle.split_cameras(np.array([True]), np.array([0, 1, 0, 1]))
    size = 4 * 6 + 2 * 8

    def residuals(step):
        by_view, poses = step[:24].reshape(4, 6), bundle.cam_from_world
        poses = pose_at(exp_rotation(by_view[:, :3]) @ poses[:, :, :3], centres_of(poses) + by_view[:, 3:])
        cameras = bundle.cameras.replace(params=move_intrinsics(bundle.cameras.params, step[24:size].reshape(2, 8)))
        tracks = bundle.tracks.replace(xyz=bundle.tracks.xyz + step[size:].reshape(-1, 3))
        pixels = Bundle(poses, bundle.camera, cameras, tracks).residuals.ravel()
        return np.append(pixels, step[24:size] / intrinsics_sigma(cameras).ravel())

    steps = 1e-6 * np.eye(size + 3 * 12)
    jacobian = np.column_stack([(residuals(step) - residuals(-step)) / 2e-6 for step in steps])
    full, gradient = jacobian.T @ jacobian, jacobian.T @ residuals(0 * steps[0])
    absorbed = full[:size, size:] @ np.linalg.inv(full[size:, size:])
    reduced = full[:size, :size] - absorbed @ full[size:, :size]

    equations = Problem(bundle, Adjustment(np.ones((2, 8), bool))).reduce(bundle.parameters, 0.0)
    assert np.allclose(equations.gradient, gradient[:size] - absorbed @ gradient[size:], rtol=1e-3, atol=1e-2)
    damped = reduced + 1e-3 * np.diag(reduced.diagonal())
    assert np.allclose(equations.solve(damped, 1e-3), np.eye(size), atol=2e-2)


@given(seeds, st.integers(0, 9))
def test_a_band_with_a_border_solves_as_the_dense_matrix_does(seed, shared):
    rng = np.random.default_rng(seed)
    ring = rng.permutation(70)[:, None] * 6 + np.arange(6)
    columns = np.hstack([ring, np.roll(ring, 1, axis=0), np.tile(420 + np.arange(shared), (70, 1))])
    equations = NormalEquations(420 + shared)
    equations.add(solver.Term(np.zeros((70, 30)), rng.normal(size=(70, 30, 12 + shared)), columns))
    right = rng.normal(size=(420 + shared, 2))
    expected = equations.solve(right, 1e-3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solver, "DENSE_UNKNOWNS", 0)
        patch.setattr(solver, "solve_sparse", None)
        assert np.allclose(equations.solve(right, 1e-3), expected)


def test_a_long_bent_path_is_straightened_in_a_few_steps():
    rng = np.random.default_rng(0)
    count, camera = 400, Cameras.known((640, 480), (500, 500, 320, 240))
    along = np.arange(count, dtype=float)
    truth = pose_at(np.tile(np.eye(3), (count, 1, 1)), np.column_stack([along, 0 * along, 0 * along]))
    first = np.repeat(np.arange(count - 3), 30)
    xyz = rng.uniform([0, -2, 4], [3, 2, 8], (len(first), 3)) + first[:, None] * [1, 0, 0]
    point, view = np.repeat(np.arange(len(xyz)), 4), (first[:, None] + np.arange(4)).ravel()
    tracks = Tracks.from_labels(point, view, camera.project(0, transform(truth[view], xyz[point])), np.ones(len(view)))

    angle = np.radians(20) * along / count
    arc = np.cumsum(np.column_stack([np.cos(angle), 0 * angle, np.sin(angle)]), axis=0)
    bent = pose_at(exp_rotation(angle[:, None] * [0, 1, 0]), arc)
    start = Bundle(bent, np.zeros(count, np.int64), camera, tracks).triangulate(np.inf)
    result = adjust(start, Adjustment(np.zeros((1, 8), bool), iterations=8))
    assert trajectory_error(result.cam_from_world, truth) < 0.01 < 1 < trajectory_error(bent, truth)
