"""Repeated structure and weak links, on rendered scenes."""

import numpy as np
import pytest
from support import render, report, rotation_errors, run_steps, score, shuffled, true_poses

from recon import pipelines
from recon.geometry.poses import align_cameras, scale_of
from recon.pipelines.testing import after, running_on

pytestmark = pytest.mark.slow

TO_POSES = "source.folder retrieve.auto cluster.mst merge.hierarchical"


def largest_model_errors(scene, folder):
    """The rotation error of each view of the largest model, in degrees."""
    views = scene.poses.models[0]
    return rotation_errors(scene.poses.cam_from_world[views], true_poses(scene.views, folder)[views])


def flags_of_wrong_views(scene, folder):
    """The report's flag for each view of the largest model that is over 5 degrees off."""
    flags = {view["name"]: view["flag"] for view in report(folder / "recon")["views"]}
    wrong = scene.poses.models[0][largest_model_errors(scene, folder) > 5]
    return [flags[name] for name in scene.views.name[wrong]]


def test_the_judge_tells_twins_apart_without_their_order(tmp_path):
    twins = shuffled(render(tmp_path, views=40, width=480, twins=True, seed=4))
    assert score(pipelines.run("gluemap-fast", twins), twins) > 98
    assert report(twins / "recon")["verdict"] == "sound"


def test_capture_order_settles_what_the_matches_cannot_and_else_the_report_says_so(tmp_path):
    twins = render(tmp_path, views=30, width=480, overlap=0.7, heading=20, twins=True, seed=5)
    assert score(pipelines.run("gluemap-fast", twins), twins) > 98
    scene = pipelines.run("gluemap-fast", shuffled(twins))
    assert all("repeated structure" in flag for flag in flags_of_wrong_views(scene, twins))
    assert (report(twins / "recon")["verdict"] == "sound") == (score(scene, twins) > 98)


@pytest.fixture(scope="module")
def sparse_walk(tmp_path_factory):
    """A walk on which three views seldom see one point."""
    return render(tmp_path_factory.mktemp("sparse"), views=12, width=480, overlap=0.4, heading=45, seed=2)


def test_rescue_registers_more_views(sparse_walk, tmp_path):
    merged = run_steps(TO_POSES, sparse_walk, tmp_path)
    rescued = run_steps(f"{TO_POSES} link.rescue tracks.geosift refine.schur", sparse_walk, tmp_path)
    assert len(rescued.poses.models[0]) > len(merged.poses.models[0])
    assert rescued.poses.posed.sum() >= merged.poses.posed.sum() + 3
    assert largest_model_errors(rescued, sparse_walk).max() < 1


def test_measured_depth_gives_poses_and_scale(tmp_path):
    walk = render(tmp_path, views=10, width=480, overlap=0.45)
    scene = pipelines.run("gluemap-fast", walk, depth=walk / "depth")
    assert score(scene, walk) > 85
    truth_from_world = align_cameras(scene.poses.cam_from_world, true_poses(scene.views, walk))
    assert scale_of(truth_from_world) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("name", "width", "repeat", "seed"), [("gluemap", 400, 0.3, 201), ("gluemap-fast", 800, 0.6, 1085)]
)
def test_views_that_repeated_tiles_misplace_are_flagged(tmp_path, name, width, repeat, seed):
    tiled = render(tmp_path, views=12, width=width, overlap=0.7, heading=20, repeat=repeat, seed=seed)
    scene = pipelines.run(name, tiled)
    assert len(scene.poses.models[0]) > 6
    assert all(flags_of_wrong_views(scene, tiled))


@pytest.mark.parametrize(
    "options",
    [
        {"views": 8, "width": 800, "blank": 0.3, "seed": 1414},
        {"views": 12, "width": 480, "heading": 20, "repeat": 0.3, "seed": 1369},
    ],
    ids=["a lone panel", "false points on tiles"],
)
def test_a_view_that_sees_few_known_points_is_registered_correctly(tmp_path, options):
    walk = render(tmp_path, overlap=0.7, **options)
    assert score(pipelines.run("gluemap-fast", walk), walk) > 98


def test_no_walk_past_blank_or_tiled_walls_is_silently_wrong(tmp_path):
    for seed in range(10):
        walls = {"blank": 0.3} if seed % 2 else {"repeat": 0.3, "heading": 20}
        walk = render(tmp_path / str(seed), views=10, width=480, overlap=0.7, seed=seed, **walls)
        scene = pipelines.run("gluemap-fast", walk)
        assert len(scene.poses.models[0]) > 7
        assert scene.assessment.verdict == "unsound" or all(flags_of_wrong_views(scene, walk))


def test_a_walk_that_drifts_along_blank_walls_is_not_called_sound(tmp_path):
    walk = render(tmp_path, views=20, overlap=0.9, blank=0.6, seed=1020)
    scene = pipelines.run("gluemap-fast", walk)
    assert score(scene, walk) > 90 or report(walk / "recon")["verdict"] == "partial"
    assert not any(view["flag"] for view in report(walk / "recon")["views"][:10])


def test_patches_halve_the_error(room):
    with running_on(room) as context:
        plain = after(context, *TO_POSES.split(), "tracks.sift", "refine.schur")
        with_patches = after(context, *TO_POSES.split(), "tracks.sift", "refine.patches", "refine.schur")
    assert np.median(with_patches.bundle.errors) < np.median(plain.bundle.errors) / 2
