"""Camera models, given intrinsics, known poses and GPS positions."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import report, resave, rotation_errors, score, true_poses

from recon import pipelines
from recon.core import Cameras, InputError
from recon.geometry.poses import centres_of, vector_angle
from recon.plugins.source.rendered import Rendered
from recon.plugins.source.rendered.drawing import draw, simulate_sensor

TRUE_PARAMS = {
    "auto": [430, 430, 240, 180, -0.12],
    "OPENCV": [430, 432, 240, 180, -0.15, 0.04, 0.002, -0.002],
    "OPENCV_FISHEYE": [230, 230, 240, 180, 0.02, -0.01],
}


def render_distorted(folder, model):
    """Render the room into `folder` through the camera that `TRUE_PARAMS` has for `model`."""
    room, poses = Rendered(views=10).layout()
    for index, pose in enumerate(poses):
        image = draw(room, Cameras.known((480, 360), TRUE_PARAMS[model], model), pose)[0]
        pixels = simulate_sensor(image, noise=2, blur=0.6, exposure=0, rng=np.random.default_rng(index))
        Image.fromarray(pixels).save(folder / f"{index:06d}.png")
    return folder


@pytest.mark.parametrize("model", TRUE_PARAMS)
def test_distortion_is_estimated(room, tmp_path, model):
    scene = pipelines.run(
        "gluemap-fast", render_distorted(tmp_path, model), options={"source.auto.camera_model": model}
    )
    assert score(scene, room) > 97
    assert scene.cameras.focal[0] == pytest.approx(TRUE_PARAMS[model][0], rel=0.01)
    assert scene.cameras.params[0, 4] == pytest.approx(TRUE_PARAMS[model][4], abs=0.02)


def test_an_unnamed_fisheye_is_pointed_out(tmp_path):
    pipelines.run("gluemap-fast", render_distorted(tmp_path, "OPENCV_FISHEYE"))
    assert "OPENCV_FISHEYE" in " ".join(report(tmp_path / "recon")["advice"])
    assert report(tmp_path / "recon")["verdict"] != "sound"


def test_given_intrinsics_are_fixed_or_a_prior(room, tmp_path):
    given = {"source.auto.intrinsics": "440, 440, 240, 180"}
    assert pipelines.run("gluemap-fast", room, tmp_path, options=given).cameras.focal.tolist() == [440]
    prior = pipelines.run("gluemap-fast", room, tmp_path, options=given | {"source.auto.trust_intrinsics": "prior"})
    assert prior.cameras.focal[0] == pytest.approx(432, abs=2)
    with pytest.raises(InputError, match="focal lengths in pixels"):
        pipelines.run("gluemap-fast", room, tmp_path, options={"source.auto.intrinsics": "0,9"})


@pytest.mark.parametrize("adjuster", ["schur", "ceres"])
@pytest.mark.parametrize(("treatment", "tolerance"), [("fixed", 1e-9), ("prior", 0.01)])
def test_known_poses_set_the_frame(room, tmp_path, adjuster, treatment, tolerance):
    options = {"source.auto.known": room / "truth", "source.auto.trust_poses": treatment}
    scene = pipelines.run("gluemap-fast", room, tmp_path, use={"refine": [adjuster, "level"]}, options=options)
    assert np.abs(scene.poses.cam_from_world - true_poses(scene.views, room)).max() < tolerance
    assert len(scene.tracks) > 500


def test_without_gps_the_model_is_level(room, finished):
    scene = pipelines.load(finished)
    ups = scene.poses.cam_from_world[:, :, 2], true_poses(scene.views, room)[:, :, 2]
    assert vector_angle(*ups).max() < 6


def test_gps_gives_metres_east_north_and_up(room, finished, photos):
    truth = true_poses(pipelines.load(finished).views, room)
    metres = 20 * centres_of(truth)

    def save_with_gps(image, index, path):
        east, north, up = metres[index]
        exif = Image.Exif()
        tag = ExifTags.GPS
        degrees = (1 - north / 110_577, 30 - east / 111_303) if index != 4 else (0, 0)
        gps = {tag.GPSLatitudeRef: "S", tag.GPSLongitudeRef: "W", tag.GPSAltitude: up}
        for key, value in zip((tag.GPSLatitude, tag.GPSLongitude), degrees, strict=True):
            gps[key] = (value // 1, value % 1 * 60 // 1, round(value * 3600 % 60, 5))
        exif[ExifTags.IFD.GPSInfo] = gps
        image.save(path, quality=95, exif=exif)

    resave(photos, save_with_gps)
    poses = pipelines.run("gluemap-fast", photos).poses.cam_from_world
    assert np.ptp(centres_of(poses) - metres, axis=0).max() < 0.3
    assert rotation_errors(poses, truth).max() < 0.1
    origin = report(photos / "recon")["models"][0]["origin"]
    assert (origin["latitude"], origin["longitude"]) == pytest.approx((-1, -30), abs=0.001)
