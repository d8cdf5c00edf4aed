"""The stages of gluemap-fast on rendered scenes: MST clustering, hierarchical merging and GEOSIFT."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from support import render, run_steps, score, true_poses, worst_step

from recon import pipelines
from recon.geometry.graphs import label_components
from recon.geometry.poses import invert, transform
from recon.plugins.common.pairs.partition import partition_forest
from recon.plugins.source.rendered import Rendered

TO_LOCAL_MODELS = "source.folder retrieve.auto cluster.mst"


def test_the_room_is_accurate(room, finished):
    scene = pipelines.load(finished)
    assert score(scene, room, 1) > 95
    assert scene.cameras.focal[0] == pytest.approx(432, rel=0.003)


@pytest.mark.parametrize("name", ["colmap", "glomap"])
def test_colmaps_mappers(room, tmp_path, name):
    assert score(pipelines.run(name, room, tmp_path), room) > 95


@given(st.integers(0, 2**32), st.integers(2, 120), st.integers(4, 24))
@example(seed=4, count=31, size=4)  # two parts with more cuts than room meet here
def test_groups_cover_any_tree_and_are_connected(seed, count, size):
    rng = np.random.default_rng(seed)
    max_parent_gap = 1 + seed % 9
    parents = [rng.integers(max(0, view - max_parent_gap), view) for view in range(1, count)]
    tree = np.column_stack([parents, range(1, count)])
    groups = partition_forest(count, tree, rng.random(count - 1), size, 5)
    assert max(map(len, groups)) <= size
    links = np.array([(group[0], view) for group in groups for view in group])
    assert not label_components(count, links).any()


def test_hierarchical_closes_the_loop_that_averaging_leaves_open(tmp_path):
    loop = render(tmp_path / "loop", views=200, width=256, loop=True, noise=4)
    errors = {}
    for merge in ("averaging", "hierarchical"):
        scene = run_steps(
            f"{TO_LOCAL_MODELS} merge.{merge}", loop, tmp_path / "out", options={"cluster.mst.local_size": 12}
        )
        assert not scene.poses.component.any()
        errors[merge] = worst_step(scene, loop)
    assert errors["hierarchical"] < min(0.05, errors["averaging"] / 5)


def count_correct_matches(scene, folder):
    """Count the observations that see the same true point as the one before them in their track."""
    tracks = scene.tracks
    poses = true_poses(scene.views, folder)
    depth_files = sorted((folder / "depth").iterdir())
    depths = np.array([np.asarray(Image.open(path)) for path in depth_files]) / 1000
    rays = Rendered(width=480).camera.rays(0, tracks.pixels)
    depth = depths[tracks.view, tracks.pixels[:, 1].astype(int), tracks.pixels[:, 0].astype(int)]
    xyz = transform(invert(poses)[tracks.view], rays * (depth / rays[:, 2])[:, None])
    same_place = np.linalg.norm(np.diff(xyz, axis=0), axis=1) < 0.03
    same_track = np.diff(tracks.point) == 0
    return (same_place & same_track).sum()


def test_geosift_finds_more_on_repeated_texture(tmp_path):
    tiled = render(tmp_path / "tiled", views=12, width=480, repeat=0.6, seed=1)
    counts = {}
    for name in ("sift", "geosift"):
        scene = run_steps(f"{TO_LOCAL_MODELS} merge.hierarchical tracks.{name}", tiled, tmp_path / "out")
        counts[name] = count_correct_matches(scene, tiled)
    assert counts["geosift"] > 1.3 * counts["sift"] > 1000
