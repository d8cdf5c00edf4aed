"""Which way is up, and GPS positions that drift, stick or jump."""

import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import report, resave, true_poses

from recon import pipelines
from recon.geometry.poses import centres_of, vector_angle
from recon.pipelines.runner import prepare

DOWN = np.array([0, 0, -1.0])


def add_gps(photos, metres):
    """Give each photo the GPS position that is so many metres east, north and up from a point near the equator."""

    def save(image, index, path):
        east, north, up = metres[index]
        tag = ExifTags.GPS
        gps = {tag.GPSLatitudeRef: "N", tag.GPSLongitudeRef: "E", tag.GPSAltitude: 100 + up}
        for key, value in ((tag.GPSLatitude, 1 + north / 110_577), (tag.GPSLongitude, 30 + east / 111_303)):
            gps[key] = (value // 1, value % 1 * 60 // 1, round(value * 3600 % 60, 5))
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = gps
        image.save(path, quality=95, exif=exif)

    resave(photos, save)
    return photos


@pytest.fixture(scope="module")
def truth(room, finished):
    return true_poses(pipelines.load(finished).views, room)


def max_tilt_deg(scene, truth):
    """The largest angle between the estimated and the true up direction, as a camera sees them."""
    return vector_angle(scene.poses.cam_from_world[:, :, 2], truth[:, :, 2]).max()


@pytest.mark.parametrize(("first", "metadata"), [(0, "exif xmp"), (6, "exif xmp"), (12, "exif"), (0, "")])
def test_one_flight_line_is_level(scenes, tmp_path, first, metadata):
    for path in sorted((scenes / "beach/images").iterdir())[first : first + 6]:
        with Image.open(path) as image:
            image.save(tmp_path / path.name, quality=95, **{key: image.info[key] for key in metadata.split()})
    scene = pipelines.run("gluemap-fast", tmp_path)
    assert np.median(vector_angle(scene.poses.cam_from_world[:, 2, :3], DOWN)) < 5
    assert np.median(scene.tracks.xyz[:, 2]) < centres_of(scene.poses.cam_from_world)[:, 2].min()
    assert report(tmp_path / "recon")["models"][0]["frame"] == ("east-north-up" if metadata else "level")


def test_downward_photos_without_gps_are_level(scenes, tmp_path):
    for path in sorted((scenes / "dunes/images").iterdir())[:8]:
        shutil.copyfile(path, tmp_path / path.name)
    scene = pipelines.run("gluemap-fast", tmp_path)
    normal = np.linalg.eigh(np.cov(scene.tracks.xyz[~scene.tracks.virtual].T))[1][:, 0]
    assert abs(normal[2]) > np.cos(np.radians(10))
    assert np.median(scene.tracks.xyz[:, 2]) < np.nanmin(centres_of(scene.poses.cam_from_world)[:, 2])


def test_ground_that_could_be_a_wall_leaves_the_tilt_open(scenes, tmp_path):
    for path in sorted((scenes / "beach/images").iterdir())[:6]:
        with Image.open(path) as image:  # the flight now runs along the images' x axis, as a walk along a wall does
            Image.fromarray(np.rot90(np.asarray(image))).save(tmp_path / path.name, quality=95)
    pipelines.run("gluemap-fast", tmp_path)
    assert "tilt of model 0 is open" in " ".join(report(tmp_path / "recon")["notes"])


def test_drifting_gps_does_not_tilt_the_model(photos, truth):
    drift = np.random.default_rng(1).normal(size=(len(truth), 3)).cumsum(0) * [0.3, 0.3, 0.6]
    scene = pipelines.run("gluemap-fast", add_gps(photos, 10 * centres_of(truth) + drift))
    assert report(photos / "recon")["models"][0]["frame"] == "east-north-up"
    assert max_tilt_deg(scene, truth) < 2


def test_stale_and_distant_positions_are_named_and_the_rest_are_used(photos, truth):
    metres = 40 * centres_of(truth)
    measured = metres.copy()
    measured[2:5] = metres[1]  # stale
    measured[8] += [1000, 0, 0]
    scene = pipelines.run("gluemap-fast", add_gps(photos, measured))
    summary = report(photos / "recon")
    assert np.ptp(centres_of(scene.poses.cam_from_world) - metres, axis=0).max() < 0.5
    assert summary["models"][0]["gps_rms"] < 0.3
    assert summary["models"][0]["gps_outliers"] == [f"00000{index}.jpg" for index in (2, 3, 4, 8)]
    assert "000008.jpg" in " ".join(summary["notes"])


def test_another_adjuster_leaves_the_frame_alone(photos, truth):
    metres = 20 * centres_of(truth)
    scene = pipelines.run("gluemap-fast", add_gps(photos, metres), use={"refine": "ceres"})
    assert np.ptp(centres_of(scene.poses.cam_from_world) - metres, axis=0).max() < 0.5


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("ceres,level", "ceres level"),
        ("schur", "schur level"),
        ("level,schur", "level schur"),
        ("level", "level"),
        ("", ""),
    ],
)
def test_the_frame_step_runs_once_unless_all_refinement_is_removed(use, expected):
    steps = prepare("gluemap-fast", use={"refine": use}).steps
    assert [spec.name for spec, _ in steps if spec.kind == "refine"] == expected.split()


def test_without_gps_no_position_is_stored(photos, truth):
    pipelines.run("gluemap-fast", add_gps(photos, 20 * centres_of(truth)), options={"refine.level.gps": False})
    assert np.isnan(pipelines.load(photos / "recon").views.gps).all()
    assert report(photos / "recon")["models"][0]["frame"] == "level"
