"""Triangulation, robust estimation, the solvers, averaging and the graph routines."""

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares
from support import random_poses, rotation_errors, shaken, synthetic_bundle

from recon.core import Cameras, Tracks
from recon.geometry import solver
from recon.geometry.adjustment import adjust
from recon.geometry.arrays import unit
from recon.geometry.averaging import Motions, ScaleRatios, average_motions
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import fit_relative_poses
from recon.geometry.graphs import best_path_products, find_pair_rows, label_components, min_on_path, spanning_tree
from recon.geometry.intrinsics import FOCAL, free_intrinsics
from recon.geometry.linear import conjugate_gradients
from recon.geometry.metrics import trajectory_error
from recon.geometry.poses import compose, exp_rotation, invert, pose_at, rotation_angle, transform, vector_angle
from recon.geometry.problem import Adjustment
from recon.geometry.tracks import join_matches
from recon.plugins.common.descriptors.matching import mutual_nearest, quantized
from recon.plugins.refine.ceres import adjust_with_ceres

seeds = st.integers(0, 2**32)


@given(seeds)
def test_triangulation_finds_the_points_and_drops_a_wrong_ray(seed):
    truth = synthetic_bundle(seed, points=20)
    pixels = truth.tracks.pixels.copy()
    pixels[3] += 60
    found = truth.replace(tracks=truth.tracks.replace(pixels=pixels)).triangulate(2.0).tracks
    assert np.allclose(found.xyz, truth.tracks.xyz)
    assert len(found.view) == len(pixels) - 1


@given(seeds)
def test_a_step_along_a_wall_is_among_the_poses_that_explain_it(seed):
    rng = np.random.default_rng(seed)
    wall = np.column_stack([rng.uniform([0.6, -1], [1.6, 1], (200, 2)), np.full(200, 3)])
    truth = pose_at(exp_rotation(rng.normal(size=3) * 0.05), np.array([1.5, 0, 0]) + rng.normal(size=3) * 0.1)
    noise = rng.normal(size=(2, 200, 3)) * 2e-4
    first = unit(unit(wall) + noise[0])
    in_second = transform(truth, wall)
    second = unit(unit(in_second) + noise[1])
    found = np.array(fit_relative_poses(first, second, 1.5e-3))
    errors = np.maximum(rotation_angle(found[:, :, :3], truth[:, :3]), vector_angle(found[:, :, 3], truth[:, 3]))
    assert errors.min() < 3


@given(seeds, st.sampled_from(["squared", "huber", "cauchy"]))
def test_the_solver_agrees_with_scipy(seed, loss):
    x = np.linspace(0, 2, 40)
    y = 2 * np.exp(-0.7 * x) + np.random.default_rng(seed).standard_t(3, 40) * 0.05

    def residuals(p):
        return p[0] * np.exp(p[1] * x) - y

    def terms(p):
        jacobian = np.stack([np.exp(p[1] * x), p[0] * x * np.exp(p[1] * x)], axis=1)[:, None]
        return [solver.Term(residuals(p)[:, None], jacobian, np.tile([0, 1], (40, 1)), loss=solver.Loss(loss, 0.1))]

    found = solver.minimize_terms(np.array([1.5, -0.5]), terms, lambda p, step: p + step[:2], 2, 200, 1e-14)
    expected = least_squares(residuals, [1.5, -0.5], loss={"squared": "linear"}.get(loss, loss), f_scale=0.1)
    assert np.allclose(found, expected.x, atol=1e-3)


@pytest.mark.parametrize("solve", [adjust, adjust_with_ceres])
@pytest.mark.parametrize("model", ["OPENCV", "OPENCV_FISHEYE"])
def test_adjustment_recovers_poses_and_every_intrinsic(solve, model):
    truth = synthetic_bundle(1, 12, 400, (500, 502, 324, 237, -0.1, 0.02, 0.001, -0.001), model)
    truth = truth.replace(tracks=truth.tracks.replace(weight=1000 * truth.tracks.weight))
    start = shaken(truth, 2).replace(cameras=Cameras.known((640, 480), (520, 520, 320, 240), model, 0.5))
    found = solve(start, Adjustment(free_intrinsics(start.cameras, *range(8)), iterations=100, tolerance=1e-10))
    assert np.allclose(found.cameras.params, truth.cameras.params, atol=0.02)
    assert rotation_errors(found.cam_from_world, truth.cam_from_world).max() < 0.005


def test_adjustment_of_a_long_walk_does_not_stop_early():
    rng = np.random.default_rng(0)
    count = 1000
    cameras = Cameras.known((640, 480), (500, 500, 320, 240))
    centres = np.arange(count)[:, None] * np.array([0.5, 0, 0])
    # Each view starts 20 tracks, and each track has five consecutive views.
    first_view = np.repeat(np.arange(count - 4), 20)
    xyz = centres[first_view] + rng.uniform([-1, -2, 4], [3, 2, 8], (len(first_view), 3))
    point, step = np.indices((len(xyz), 5)).reshape(2, -1)
    view = first_view[point] + step
    pixels = cameras.project(0, xyz[point] - centres[view]) + rng.normal(0, 0.1, (len(view), 2))
    tracks = Tracks.from_labels(point, view, pixels, np.ones(len(view))).replace(xyz=xyz)
    rotations = np.tile(np.eye(3), (count, 1, 1))
    start = Bundle(pose_at(rotations, centres), np.zeros(count, np.int64), cameras, tracks)
    free = free_intrinsics(cameras)
    found = adjust(start, Adjustment(free, tolerance=1e-4))
    best = adjust(start, Adjustment(free, tolerance=1e-12))
    assert (found.errors**2).sum() - (best.errors**2).sum() < 4 * 0.1**2  # what four residuals are worth


@given(seeds)
def test_averaging_joins_models_of_any_scale_despite_a_wrong_edge(seed):
    rng = np.random.default_rng(seed)
    truth = random_poses(rng, 9)
    scales = np.array([1, *rng.uniform(0.2, 5, 2)])
    model = np.repeat(np.arange(3), 10)
    pairs = np.column_stack(np.triu_indices(5, 1))
    pairs = np.concatenate([pairs, pairs + 2, pairs + 4])
    measured = compose(truth[pairs[:, 1]], invert(truth[pairs[:, 0]]))
    measured[:, :, 3] *= scales[model, None]
    wrong = 15
    measured[wrong] = random_poses(rng, 1)[0]
    weight = np.where(np.arange(30) == wrong, 0.9, 1)
    ratios = ScaleRatios(np.array([[0, 1], [1, 2]]), np.diff(np.log(scales)) + 0.01, np.full(2, 0.1))
    found = average_motions(9, Motions(pairs, measured, weight, model), ratios, 3 * scales)
    assert rotation_errors(found, truth).max() < 0.2
    assert trajectory_error(found, truth) < 0.02


@given(seeds)
def test_joined_tracks_never_contain_a_view_twice(seed):
    rng = np.random.default_rng(seed)
    view = rng.integers(0, 6, 60)
    matches = rng.integers(0, 60, (80, 2))
    label = join_matches(matches, view)
    assert len(np.unique(np.column_stack([label, view]), axis=0)) == 60
    first, second = matches[0]
    can_join = first == second or view[first] != view[second]
    assert (label[first] == label[second]) == can_join


def test_graph_routines():
    pairs = np.array([[0, 1], [1, 2], [0, 2], [3, 4]])
    assert label_components(6, pairs).tolist() == [0, 0, 0, 1, 1, 2]
    assert spanning_tree(6, pairs, np.array([3, 1, 2, 0.5])).tolist() == [0, 2, 3]
    assert best_path_products(np.array([[0, 0.5, 0.1], [0.5, 0, 0.8], [0.1, 0.8, 0]]))[0, 2] == pytest.approx(0.4)


@given(seeds, st.integers(2, 150), st.integers(2, 150))
def test_the_fused_matcher_agrees_with_plain_numpy(seed, rows, columns):
    rng = np.random.default_rng(seed)
    pool = rng.normal(size=(150, 128))

    def sample_descriptors(count):
        noisy = pool[rng.permutation(150)[:count]] + 0.3 * rng.normal(size=(count, 128))
        return quantized(noisy / np.linalg.norm(noisy, axis=1, keepdims=True))

    first, second = sample_descriptors(rows), sample_descriptors(columns)
    products = first.astype(int) @ second.T.astype(int)
    expected = {(i, j) for i, j in enumerate(products.argmax(1)) if products[i, j] > 0.8 * 360**2}
    assert set(map(tuple, mutual_nearest(first, second).tolist())) == expected


@given(seeds)
def test_conjugate_gradients(seed):
    rng = np.random.default_rng(seed)
    factor = scipy.sparse.random_array((50, 50), density=0.1, rng=rng)
    expected = rng.normal(size=(50, 2))
    matrix = (factor @ factor.T + scipy.sparse.eye_array(50)).tocsr()
    assert np.allclose(conjugate_gradients(matrix, matrix @ expected), expected, atol=0.02)


@pytest.mark.parametrize("band_operations", [0, 1e99])
def test_large_systems_give_what_dense_ones_do(band_operations, monkeypatch):
    start = shaken(synthetic_bundle(0, noise=0.5), 1)
    adjustment = Adjustment(free_intrinsics(start.cameras, FOCAL))
    dense = adjust(start, adjustment)
    monkeypatch.setattr("recon.geometry.solver.DENSE_UNKNOWNS", 0)
    monkeypatch.setattr("recon.geometry.solver._MAX_BAND_OPERATIONS", band_operations)
    assert adjust(start, adjustment).errors.mean() == pytest.approx(dense.errors.mean(), rel=1e-3)


def test_the_minimum_along_a_path():
    forest = np.array([[0, 1], [2, 1], [2, 3], [4, 5]])
    ends = np.array([[0, 2], [3, 1], [0, 3], [0, 4], [5, 4]])
    found = min_on_path(6, forest, np.array([3.0, 5, 4, 9]), ends, 2)
    assert np.array_equal(found, [3, 4, np.nan, np.nan, 9], equal_nan=True)


@given(seeds, st.integers(0, 20))
def test_pairs_are_found_in_either_order(seed, count):
    rng = np.random.default_rng(seed)
    known, wanted = rng.integers(0, 6, (count, 2)), rng.integers(0, 6, (30, 2))
    listed = np.sort(known).tolist()
    expected = [listed.index(pair) if pair in listed else -1 for pair in np.sort(wanted).tolist()]
    assert find_pair_rows(known, wanted).tolist() == expected
