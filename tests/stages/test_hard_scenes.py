"""Repeated structure and weak links, on rendered scenes."""

import numpy as np
import pytest
from support import render, report, rotation_errors, run_steps, score, shuffled, true_poses

from recon import pipelines
from recon.geometry.poses import align_cameras, scale_of
from recon.pipelines.testing import after, running_on

TO_POSES = "source.folder retrieve.auto cluster.mst merge.hierarchical"


def flags_of_wrong_views(scene, folder):
    """What the report says of each view of the first model that is over 5 degrees off."""
    views, flags = scene.poses.models[0], {view["name"]: view["flag"] for view in report(folder / "recon")["views"]}
    wrong = views[rotation_errors(scene.poses.cam_from_world[views], true_poses(scene.views, folder)[views]) > 5]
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
def strung(tmp_path_factory):
    """A walk on which three views seldom see one point."""
    return render(tmp_path_factory.mktemp("strung"), views=12, width=480, overlap=0.4, heading=45, seed=2)


def test_rescue_places_more_views(strung, tmp_path):
    before, after = (
        run_steps(TO_POSES + more, strung, tmp_path) for more in ("", " link.rescue tracks.geosift refine.schur")
    )
    views = after.poses.models[0]
    assert len(views) > len(before.poses.models[0]) and after.poses.posed.sum() >= before.poses.posed.sum() + 3
    assert rotation_errors(after.poses.cam_from_world[views], true_poses(after.views, strung)[views]).max() < 1


def test_measured_depth_gives_poses_and_scale(tmp_path):
    walk = render(tmp_path, views=10, width=480, overlap=0.45)
    scene = pipelines.run("gluemap-fast", walk, depth=walk / "depth")
    assert score(scene, walk) > 85
    assert scale_of(align_cameras(scene.poses.cam_from_world, true_poses(scene.views, walk))) == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize(
    ("name", "width", "repeat", "seed"), [("gluemap", 400, 0.3, 201), ("gluemap-fast", 800, 0.6, 1085)]
)
def test_views_that_repeated_tiles_misplace_are_flagged(tmp_path, name, width, repeat, seed):
    tiled = render(tmp_path, views=12, width=width, overlap=0.7, heading=20, repeat=repeat, seed=seed)
    scene = pipelines.run(name, tiled)
    assert len(scene.poses.models[0]) > 6 and all(flags_of_wrong_views(scene, tiled))


@pytest.mark.parametrize(
    "options",
    [
        {"views": 8, "width": 800, "blank": 0.3, "seed": 1414},
        {"views": 12, "width": 480, "heading": 20, "repeat": 0.3, "seed": 1369},
    ],
    ids=["a lone panel", "false points on tiles"],
)
def test_a_view_that_sees_few_known_points_is_placed_right(tmp_path, options):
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
        errors = [
            after(context, *f"{TO_POSES} tracks.sift {more} refine.schur".split()).bundle.errors
            for more in ("", "refine.patches")
        ]
    assert np.median(errors[1]) < np.median(errors[0]) / 2
