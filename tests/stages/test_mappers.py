"""The intrinsics that COLMAP's and GLOMAP's mappers leave."""

import shutil

import pytest
from PIL import Image
from support import render, report

from recon import pipelines
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.formats.colmap_writing import write_model


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    return render(tmp_path_factory.mktemp("walk"), views=6, width=400, overlap=0.8)


@pytest.mark.parametrize("name", ["colmap", "glomap"])
def test_fixed_intrinsics_stay_fixed(walk, tmp_path, name):
    scene = pipelines.run(name, walk, tmp_path, options={"source.auto.intrinsics": "380"})
    assert scene.cameras.params.tolist() == [[380, 380, 200, 150, 0, 0, 0, 0]]


def test_a_fixed_camera_stays_fixed_beside_a_free_one(walk, tmp_path):
    truth = read_model(walk / "truth")
    first_three = truth.bundle.replace(cam_from_world=truth.poses.cam_from_world[:3], camera=truth.views.camera[:3])
    write_model(tmp_path / "known", first_three, truth.views.name[:3])
    options = {
        "source.auto.known": tmp_path / "known",
        "source.auto.trust_poses": "ignore",
        "source.auto.cameras": "each",
    }
    scene = pipelines.run("glomap", walk, tmp_path / "out", options=options)
    assert (scene.cameras.params[scene.views.camera[:3]] == truth.cameras.params).all()
    assert report(tmp_path / "out")["error"] < 0.5


@pytest.mark.parametrize("name", ["colmap", "glomap"])
def test_each_model_fits_its_own_points(walk, tmp_path, name):
    shutil.copytree(walk / "images", tmp_path / "photos/first")
    other = render(tmp_path / "other", views=5, width=480, seed=7)
    for path in (other / "images").iterdir():  # cropped to the same size, and so with a longer focal length
        Image.open(path).crop((40, 30, 440, 330)).save(tmp_path / "photos" / path.name, quality=95)
    pipelines.run(name, tmp_path / "photos", tmp_path / "out", options={"source.auto.cameras": "shared"})
    for index in range(2):
        model = read_model(tmp_path / f"out/sparse/{index}")
        assert model.bundle.errors.mean() < 0.5
