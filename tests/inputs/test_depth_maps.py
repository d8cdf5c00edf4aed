"""Depth maps that are not depth are refused with the cause, and true ones pass."""

import numpy as np
import pytest
from support import report, score

from recon import pipelines
from recon.core import InputError, Scene
from recon.pipelines.testing.rough import true_depth, write_rough_model
from recon.pipelines.testing.scenes import running_on
from recon.plugins.depth.files import Files
from recon.plugins.source.auto import Auto


def write_maps(room, folder, change):
    """Write `change(true depth, index)` for each view of the room."""
    folder.mkdir()
    for index in range(10):
        depth = true_depth(room, f"{index:06d}.jpg")
        np.save(folder / f"{index:06d}.npy", change(np.where(depth > 0, depth, np.nan), index))
    return folder


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda depth, _: 1 / depth, "inverse depth"),
        (lambda depth, _: np.nanmax(depth) / depth - 1, "inverse depth"),
        (lambda depth, _: np.full_like(depth, 2), "one value all over"),
        (lambda depth, index: np.random.default_rng(index).normal(2, 0.01, depth.shape), "nearly constant"),
        (lambda depth, _: np.full_like(depth, np.nan), "not finite"),
        (lambda depth, index: depth if index else np.empty((0, 0)), r"000000\.npy is an empty array"),
    ],
    ids=["inverse", "disparity", "constant", "noisy constant", "NaN", "empty"],
)
def test_maps_that_are_not_depth_are_refused(room, tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        pipelines.run("gluemap-fast", room, tmp_path / "out", depth=write_maps(room, tmp_path / "maps", change))


@pytest.mark.parametrize(("pipeline", "start"), [("grf", None), ("glomap", None), ("epo", "points"), ("epo", "poses")])
def test_every_pipeline_refuses_inverse_depth(room, finished, tmp_path, pipeline, start):
    maps = write_maps(room, tmp_path / "maps", lambda depth, _: 1 / depth)
    model = write_rough_model(room, tmp_path / "rough") if start == "poses" else start and finished
    with pytest.raises(InputError, match="inverse depth"):
        pipelines.run(pipeline, room, tmp_path / "out", start=model, depth=maps)


def test_maps_that_match_no_image_are_refused(room, tmp_path):
    np.save(tmp_path / "other.npy", true_depth(room, "000000.jpg"))
    with pytest.raises(InputError, match="no depth map for any image"):
        pipelines.run("gluemap-fast", room, tmp_path / "out", depth=tmp_path)


def test_one_map_without_depth_is_passed_over(room, tmp_path):
    maps = write_maps(room, tmp_path / "maps", lambda depth, index: depth * (np.nan if index == 4 else 1))
    assert score(pipelines.run("gluemap-fast", room, tmp_path / "out", depth=maps), room) > 97
    assert "1 of 10 images have no depth, such as 000004.jpg." in report(tmp_path / "out")["notes"]


def test_a_real_sensors_depth_passes(scenes):
    with running_on(scenes / "hololens", depth=Files(scenes / "hololens/depth")) as context:
        scene = Auto().run(Scene.empty(), context)
    assert not scene.notes
    assert np.sum(scene.inputs.role == "depth") == len(scene.views)
