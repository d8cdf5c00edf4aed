import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import render, run_steps, score, true_poses, worst_step

from recon import pipelines
from recon.geometry.graphs import label_components
from recon.geometry.poses import invert, transform
from recon.plugins.common.pairs.partition import partition_forest
from recon.plugins.source.rendered import Rendered

TO_POSES = "source.folder retrieve.auto cluster.mst"


def test_the_room_is_accurate(room, finished):
    scene = pipelines.load(finished)
    assert score(scene, room, 1) > 95
    assert scene.cameras.focal[0] == pytest.approx(432, rel=0.003)


@pytest.mark.parametrize("name", ["colmap", "glomap"])
def test_colmaps_mappers(room, tmp_path, name):
    assert score(pipelines.run(name, room, tmp_path), room) > 95


@given(st.integers(0, 2**32), st.integers(2, 120), st.integers(4, 24))
def test_groups_cover_any_tree_and_are_tied_together(seed, count, size):
    rng = np.random.default_rng(seed)
    tree = np.array([(rng.integers(max(0, view - 1 - seed % 9), view), view) for view in range(1, count)])
    groups = partition_forest(count, tree, rng.random(count - 1), size, 5)
    assert max(map(len, groups)) <= size
    assert not label_components(count, np.array([(group[0], view) for group in groups for view in group])).any()


def test_hierarchical_closes_the_loop_that_averaging_leaves_open(tmp_path):
    loop = render(tmp_path / "loop", views=200, width=256, loop=True, noise=4)
    errors = {}
    for merge in ("averaging", "hierarchical"):
        scene = run_steps(f"{TO_POSES} merge.{merge}", loop, tmp_path / "out", options={"cluster.mst.local_size": 12})
        assert not scene.poses.component.any()
        errors[merge] = worst_step(scene, loop)
    assert errors["hierarchical"] < min(0.05, errors["averaging"] / 5)


def correct_matches(scene, folder):
    """The observations that see the same true point as the one before them in their track."""
    tracks, poses = scene.tracks, true_poses(scene.views, folder)
    depths = np.array([np.asarray(Image.open(path)) for path in sorted((folder / "depth").iterdir())]) / 1000
    rays = Rendered(width=480).camera.rays(0, tracks.pixels)
    depth = depths[tracks.view, tracks.pixels[:, 1].astype(int), tracks.pixels[:, 0].astype(int)]
    xyz = transform(invert(poses)[tracks.view], rays * (depth / rays[:, 2])[:, None])
    return ((np.linalg.norm(np.diff(xyz, axis=0), axis=1) < 0.03) & (np.diff(tracks.point) == 0)).sum()


def test_geosift_finds_more_on_repeated_texture(tmp_path):
    tiled = render(tmp_path / "tiled", views=12, width=480, repeat=0.6, seed=1)
    counts = [
        correct_matches(run_steps(f"{TO_POSES} merge.hierarchical tracks.{name}", tiled, tmp_path / "out"), tiled)
        for name in ("sift", "geosift")
    ]
    assert counts[1] > 1.3 * counts[0] > 1000
