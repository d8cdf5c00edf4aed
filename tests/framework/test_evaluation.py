"""Scoring a model against true poses."""

import tracemalloc

import numpy as np
import pytest
from support import random_poses

from recon import pipelines
from recon.core import Cameras, Tracks
from recon.geometry.bundle import Bundle
from recon.plugins.common.formats.colmap_writing import write_model


@pytest.mark.parametrize("count", [10_000, 50_000])
def test_evaluating_many_views_takes_little_memory(tmp_path, count):
    poses = random_poses(np.random.default_rng(0), count)
    names = np.array([f"{i}.jpg" for i in range(count)])
    for name, kept in (("truth", count), ("model", count // 2)):
        bundle = Bundle(poses[:kept], np.zeros(kept, int), Cameras.guessed((640, 480)), Tracks.empty())
        write_model(tmp_path / name, bundle, names[:kept])
    tracemalloc.start()
    try:
        score = pipelines.evaluate(tmp_path / "model", tmp_path / "truth")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400_000_000
    assert score["auc@5"] == pytest.approx(25, abs=0.3) and score["ate"] == 0  # a quarter of the pairs have both poses
