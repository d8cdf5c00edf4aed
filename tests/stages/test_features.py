"""SIFT's two engines, and the two ways to find nearest descriptors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import score

from recon import pipelines
from recon.geometry.arrays import unit
from recon.pipelines.testing import after, running_on
from recon.plugins.common.descriptors.matching import DESCRIPTOR_NORM, mutual_nearest, quantized
from recon.plugins.matcher.nearest import Nearest


@pytest.mark.parametrize("device", ["", "cpu"])
@given(st.integers(0, 2**32), st.integers(2, 150), st.integers(2, 150))
def test_matches_are_those_of_a_plain_search(device, seed, rows, columns):
    if device:
        pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    first = rng.normal(size=(rows, 128))
    second = first[rng.integers(rows, size=columns)] + rng.normal(size=(columns, 128)) * rng.random((columns, 1))
    first, second = quantized(unit(first)), quantized(unit(second))
    apart = np.sqrt((2 - 2 * (first.astype(int) @ second.T.astype(int)).clip(0) / DESCRIPTOR_NORM**2).clip(0))
    rival = np.minimum(np.sort(apart, axis=1)[:, 1:2], np.sort(apart, axis=0)[1])
    expected = np.argwhere((apart < 0.8 * rival) & (apart <= 0.7))
    assert sorted(mutual_nearest(first, second, device=device).tolist()) == expected.tolist()


def test_pycolmaps_sift(room, tmp_path):
    scene = pipelines.run("gluemap-fast", room, tmp_path, options={"features.sift.engine": "pycolmap"})
    assert score(scene, room, 1) > 93


def test_only_the_largest_features_are_matched_where_they_are_enough(room):
    with running_on(room) as context:
        views = after(context, "source.folder").views
        every, coarse, unmet = (Nearest(enough=count).match(views[0], views[1], 0, context) for count in (0, 90, 5000))
    assert coarse.max() < 1024 < every.max() and np.array_equal(every, unmet)
    assert np.mean(np.isin(coarse @ [1, 10_000], every @ [1, 10_000])) > 0.95
