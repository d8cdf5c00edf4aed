"""Real scenes, from the folder that RECON_SCENES names."""

import shutil

import numpy as np
import pytest
from support import report, rotation_errors, score, true_poses

from recon import pipelines
from recon.geometry.geodesy import to_east_north_up
from recon.geometry.poses import centres_of
from recon.pipelines.testing.simulated import Simulated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("fountain", {"auc@1": 90, "auc@5": 97.2}),
        ("fountain-full", {"auc@1": 91.5}),
        ("castle", {"auc@1": 87, "auc@5": 97.2}),
        ("castle-sparse", {"auc@5": 94.5}),
        ("kitchen", {"auc@5": 97.4}),
        ("reichstag", {"auc@5": 68.8}),
    ],
)
def test_accuracy(scenes, tmp_path, name, least):
    pipelines.run("gluemap-fast", scenes / name, tmp_path)
    figures = pipelines.evaluate(tmp_path, scenes / name / "truth")
    assert figures["registered"] == figures["images"]
    assert all(figures[figure] >= value for figure, value in least.items()), figures


def test_small_local_graphs_cost_little(scenes, tmp_path):
    pipelines.run("gluemap-fast", scenes / "castle", tmp_path, options={"cluster.mst.local_size": 8})
    assert pipelines.evaluate(tmp_path, scenes / "castle/truth")["auc@5"] > 96.5


def test_drone_photos_lie_at_their_gps_positions(scenes, tmp_path):
    scene = pipelines.run("gluemap-fast", scenes / "beach", tmp_path)
    origin = np.array(list(report(tmp_path)["models"][0]["origin"].values()))
    misses = centres_of(scene.poses.cam_from_world) - to_east_north_up(scene.views.gps, origin)
    assert np.sqrt((misses**2).sum(1).mean()) < 2
    assert report(tmp_path)["verdict"] == "sound"


def test_two_places_in_one_folder(scenes, tmp_path):
    for name in ("beach", "fountain"):
        shutil.copytree(scenes / name / "images", tmp_path / name)
    assert [len(views) for views in pipelines.run("gluemap-fast", tmp_path).poses.models] == [18, 11]
    assert pipelines.evaluate(tmp_path / "recon/sparse/1", scenes / "fountain/truth")["auc@5"] > 96


def test_a_turning_camera_is_not_passed_off_as_sound(scenes, tmp_path):
    pipelines.run("gluemap-fast", scenes / "turning", tmp_path)
    assert report(tmp_path)["verdict"] == "unsound"
    assert "only rotates" in report(tmp_path)["summary"]


@pytest.mark.parametrize("name", ["fountain", "castle", "kitchen"])
def test_gluemap_without_weights(scenes, tmp_path, name):
    pipelines.run("gluemap", scenes / name, tmp_path)
    assert pipelines.evaluate(tmp_path, scenes / name / "truth")["auc@5"] > 97


@pytest.mark.parametrize(("name", "least"), [("epo", 92), ("gluemap-fast", 94)])
def test_from_vggts_output(scenes, tmp_path, name, least):
    pipelines.run(name, scenes / "kitchen", tmp_path, start=scenes / "kitchen/vggt")
    assert pipelines.evaluate(tmp_path, scenes / "kitchen/truth")["auc@5"] >= least


@pytest.mark.parametrize("name", ["gluemap", "gluemap-fast"])
@pytest.mark.parametrize("backbone", ["simulated", "auto"])
def test_a_simulated_network_indoors(scenes, tmp_path, name, backbone):
    folder, options = scenes / "hololens", {"backbone.auto.network": "simulated"} if backbone == "auto" else {}
    before, after = (
        pipelines.run(name, folder, tmp_path, use={"backbone": backbone} | more, options=options)
        for more in ({"refine": ""}, {})
    )
    assert len(after.poses.models[0]) >= 60 and score(after, folder, 20) >= score(before, folder, 20)


@pytest.mark.parametrize("name", ["gluemap", "gluemap-fast"])
def test_auto_calls_no_network_on_fountain(scenes, tmp_path, monkeypatch, name):
    monkeypatch.setattr(Simulated, "reconstruct", lambda *_: pytest.fail("the network was called"))
    scene = pipelines.run(name, scenes / "fountain", tmp_path, options={"backbone.auto.network": "simulated"})
    assert not scene.poses.component.any()


@pytest.mark.parametrize(
    ("name", "depth", "views"), [("castle-sparse", None, 10), ("hololens", None, 60), ("hololens", "depth", 60)]
)
def test_weak_links(scenes, tmp_path, name, depth, views):
    scene = pipelines.run("gluemap-fast", scenes / name, tmp_path, depth=depth and scenes / name / depth)
    rows, flags = scene.poses.models[0], {view["name"]: view["flag"] for view in report(tmp_path)["views"]}
    errors = rotation_errors(scene.poses.cam_from_world[rows], true_poses(scene.views, scenes / name)[rows])
    flagged = np.array([bool(flags[image]) for image in scene.views.name[rows]])
    assert len(rows) >= views and flagged[errors > 5].all()
    assert flagged[errors < 1].mean() <= (0.2 if name == "hololens" else 0)
    assert name == "hololens" or score(scene, scenes / name) > 85


def test_two_identical_boxes_stay_apart_in_any_order(scenes, tmp_path):
    paths = sorted((scenes / "cereal/images").iterdir())
    place = np.random.default_rng(0).permutation(len(paths))
    for path, index in zip(paths, place, strict=True):
        shutil.copyfile(path, tmp_path / f"{index}.jpg")
    scene = pipelines.run("gluemap-fast", tmp_path)
    tracks = scene.tracks.select(~scene.tracks.virtual)
    first, last = (tracks.total(np.isin(tracks.view, views)) > 0 for views in (place[:2], place[-2:]))
    assert not scene.poses.component.any() and (first & last).sum() <= 0.02 * min(first.sum(), last.sum())


def test_a_fold_is_noticed_whichever_stages_made_it(scenes, tmp_path):
    scene = pipelines.run("glomap", scenes / "cereal", tmp_path)
    first, last = (scene.tracks.total(np.isin(scene.tracks.view, views)) > 0 for views in ([0, 1], [23, 24]))
    assert (first & last).sum() > 0.02 * min(first.sum(), last.sum())
    again = pipelines.run("gluemap-fast", scenes / "cereal", tmp_path / "again", start=tmp_path / "sparse/0")
    for found in (scene.assessment, again.assessment):
        assert found.verdict == "unsound" and sum("repeated structure" in flag for flag in found.flags) > 12
