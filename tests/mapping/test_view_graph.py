"""The view graph's index, and what a pair's matches are taken for."""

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
def test_the_index_finds_what_a_search_does(seed, size):
    rng = np.random.default_rng(seed)
    every = np.column_stack(np.triu_indices(12, 1))
    edges, views = rng.permutation(every)[: seed % 40], rng.permutation(12)[:size]
    graph, inside = Candidates.untried(edges, np.ones(len(edges))), np.isin(edges, views)
    assert graph.rows_around(views).tolist() == np.flatnonzero(inside.any(1)).tolist()
    assert graph.rows_within(views).tolist() == np.flatnonzero(inside.all(1)).tolist()
    listed = edges.tolist()
    assert graph.rows_of(every[:, ::-1]).tolist() == [listed.index(p) if p in listed else -1 for p in every.tolist()]


@given(seeds, st.integers(2, 15))
def test_an_edge_is_on_a_path_if_the_ends_fall_apart_without_it(seed, count):
    rng = np.random.default_rng(seed)
    tree = np.array([(rng.integers(node), node) for node in range(1, count)])
    ends = rng.integers(count, size=(2, 2))
    cut = [np.ptp(label_components(count, np.delete(tree, edge, 0))[ends], axis=1).any() for edge in range(len(tree))]
    assert on_paths(count, tree, ends).tolist() == cut


@given(seeds)
def test_epipolar_errors_tell_true_matches_from_false_ones(seed):
    truth = observe(synthetic_bundle(seed, views=2), seed, noise=1)
    assert np.median(match(truth).errors(truth)) == pytest.approx(0.67, rel=0.3)  # of a unit Gaussian's magnitude
    assert match(truth, seed, lost=[1]).agreement(truth)[0] < 0.2


@pytest.mark.parametrize("expected", [PairConfiguration.GENERAL, PairConfiguration.PLANAR, PairConfiguration.ROTATION])
@pytest.mark.parametrize("seed", range(3))
def test_a_pair_is_general_planar_or_a_rotation(expected, seed):
    bundle = synthetic_bundle(seed, views=2)
    first, xyz = np.column_stack([np.eye(3), [0, 0, 5]]), bundle.tracks.xyz.copy()
    second = exp_rotation(np.array([0.05, 0.2, 0])) @ first
    if expected != PairConfiguration.ROTATION:
        second[:, 3] -= [1.5, 0, 0]
    if expected == PairConfiguration.PLANAR:
        xyz[:, 2] = 0
    bundle = bundle.replace(cam_from_world=np.array([first, second]), tracks=bundle.tracks.replace(xyz=xyz))
    pixels = observe(bundle, seed).tracks.pixels.reshape(-1, 2, 2)
    geometry = TwoViewGeometry(np.zeros((len(xyz), 2), int), pixels, np.ones((len(xyz), 2)), np.eye(3))
    assert classify_pair(geometry, bundle.cameras.select([0, 0])) == expected


def test_each_pair_is_verified_once_and_its_status_says_how_that_went(room, monkeypatch):
    calls, verify = [], two_view_geometry.verify_matches
    monkeypatch.setattr(two_view_geometry, "verify_matches", lambda *given: calls.append(given) or verify(*given))
    steps = "source.folder retrieve.auto graph.auto calibrate.auto cluster.mst merge.hierarchical link.global"
    with running_on(room) as context:
        graph = after(context, *steps.split()).candidates
    assert not graph.effort.any() and len(calls) == (graph.status != PairStatus.UNTRIED).sum()
    assert graph.verified[np.diff(graph.pairs)[:, 0] == 1].all()
    assert ((graph.inliers > 0) == (graph.status >= PairStatus.VERIFIED)).all()
    assert ((graph.inliers > 0) == graph.fundamental.any((1, 2))).all()
