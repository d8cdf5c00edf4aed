"""The view graph's index, and the verification and classification of its pairs."""

import numpy as np
import pytest
from bundles import match, observe
from hypothesis import given
from hypothesis import strategies as st
from support import synthetic_bundle

from recon.core import Candidates, PairConfiguration, PairStatus
from recon.geometry.graphs import label_components, on_paths
from recon.geometry.poses import exp_rotation
from recon.pipelines.testing import after, running_on
from recon.plugins.common.pairs import two_view_geometry
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, classify_pair

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(0, 12))
def test_the_index_finds_the_same_rows_as_a_linear_search(seed, size):
    rng = np.random.default_rng(seed)
    all_pairs = np.column_stack(np.triu_indices(12, 1))
    edges = rng.permutation(all_pairs)[: seed % 40]
    views = rng.permutation(12)[:size]
    graph = Candidates.untried(edges, np.ones(len(edges)))

    inside = np.isin(edges, views)
    assert graph.rows_around(views).tolist() == np.flatnonzero(inside.any(1)).tolist()
    assert graph.rows_within(views).tolist() == np.flatnonzero(inside.all(1)).tolist()

    listed = edges.tolist()
    expected = [listed.index(pair) if pair in listed else -1 for pair in all_pairs.tolist()]
    assert graph.rows_of(all_pairs[:, ::-1]).tolist() == expected


@given(seeds, st.integers(2, 15))
def test_an_edge_is_on_a_path_if_the_ends_fall_apart_without_it(seed, count):
    rng = np.random.default_rng(seed)
    tree = np.array([(rng.integers(node), node) for node in range(1, count)])
    ends = rng.integers(count, size=(2, 2))
    separates = []
    for edge in range(len(tree)):
        component = label_components(count, np.delete(tree, edge, 0))
        separates.append((component[ends[:, 0]] != component[ends[:, 1]]).any())
    assert on_paths(count, tree, ends).tolist() == separates


@given(seeds)
def test_epipolar_errors_tell_true_matches_from_false_ones(seed):
    truth = observe(synthetic_bundle(seed, views=2), seed, noise=1)
    assert np.median(match(truth).errors(truth)) == pytest.approx(0.67, rel=0.3)  # of a unit Gaussian's magnitude
    assert match(truth, seed, lost=[1]).agreement(truth)[0] < 0.2


@pytest.mark.parametrize("expected", [PairConfiguration.GENERAL, PairConfiguration.PLANAR, PairConfiguration.ROTATION])
@pytest.mark.parametrize("seed", range(3))
def test_a_pair_is_general_planar_or_a_pure_rotation(expected, seed):
    bundle = synthetic_bundle(seed, views=2)
    xyz = bundle.tracks.xyz.copy()
    first = np.column_stack([np.eye(3), [0, 0, 5]])
    second = exp_rotation(np.array([0.05, 0.2, 0])) @ first
    if expected != PairConfiguration.ROTATION:
        second[:, 3] -= [1.5, 0, 0]
    if expected == PairConfiguration.PLANAR:
        xyz[:, 2] = 0
    bundle = bundle.replace(cam_from_world=np.array([first, second]), tracks=bundle.tracks.replace(xyz=xyz))
    pixels = observe(bundle, seed).tracks.pixels.reshape(-1, 2, 2)
    geometry = TwoViewGeometry(np.zeros((len(xyz), 2), int), pixels, np.ones((len(xyz), 2)), np.eye(3))
    assert classify_pair(geometry, bundle.cameras.select([0, 0])) == expected


def test_each_pair_is_verified_once_and_its_status_records_the_result(room, monkeypatch):
    calls = []
    verify_matches = two_view_geometry.verify_matches

    def record_call(*arguments):
        calls.append(arguments)
        return verify_matches(*arguments)

    monkeypatch.setattr(two_view_geometry, "verify_matches", record_call)
    steps = "source.folder retrieve.auto graph.auto calibrate.auto cluster.mst merge.hierarchical link.global"
    with running_on(room) as context:
        graph = after(context, *steps.split()).candidates
    assert not graph.effort.any()
    assert len(calls) == (graph.status != PairStatus.UNTRIED).sum()
    assert graph.verified[np.diff(graph.pairs)[:, 0] == 1].all()
    assert ((graph.inliers > 0) == (graph.status >= PairStatus.VERIFIED)).all()
    assert ((graph.inliers > 0) == graph.fundamental.any((1, 2))).all()
