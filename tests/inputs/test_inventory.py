"""Every file in the input is used as something, or passed over for a reason."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from evo.tools.file_interface import read_tum_trajectory_file
from PIL import ExifTags, Image
from support import recon, report, resave, score, true_poses

from recon import pipelines
from recon.core import InputError, NothingReconstructed, Scene
from recon.geometry.poses import centres_of
from recon.pipelines.testing.scenes import running_on
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.formats.colmap_writing import write_model
from recon.plugins.common.images.reading import open_image, read_grey
from recon.plugins.source.auto import Auto

RIGHT_SIDE = Image.fromarray(np.tile(np.arange(480) > 120, (360, 1))).convert("L")


def run_source(folder, out=None, **options):
    """Run the source alone on a folder."""
    with running_on(folder) as context:
        context.out = out or context.out
        return Auto(**options).run(Scene.empty(), context)


def with_parent(path):
    """Create the folder that `path` lies in, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def reasons(scene):
    """Return why each unused file was passed over, by its name."""
    passed = scene.inputs.select(scene.inputs.role == "")
    return dict(zip(passed.name.tolist(), passed.reason.tolist(), strict=True))


@pytest.mark.parametrize(
    "pattern",
    ["masks/{}.jpg.PNG", "masks/{}_mask.png", "masks/{}.mask.png", "Masks/{}.png", "mask/mask_{}.tif", "{}_mask.png"],
)
def test_masks_are_found_as_people_name_them(photos, pattern):
    for index in range(11):
        RIGHT_SIDE.save(with_parent(photos / pattern.format(f"{index:06d}")))
    scene = run_source(photos)
    assert scene.views.mask.tolist() == [str(photos / pattern.format(f"{index:06d}")) for index in range(10)]
    assert list(reasons(scene)) == [pattern.format("000010")]


def test_a_photo_of_a_mask_is_a_view(photos):
    Image.open(photos / "000000.jpg").save(photos / "gas_mask.png")
    assert "gas_mask.png" in run_source(photos).views.name


def test_the_summary_and_the_report_account_for_every_file(room, photos, tmp_path):
    for index in range(10):
        RIGHT_SIDE.save(with_parent(photos / f"Masks/{index:06d}_mask.png"))
        depth = np.asarray(Image.open(room / f"depth/{index:06d}.png")) / 1000
        np.save(with_parent(tmp_path / f"maps/{index:06d}_depth.npy"), depth)
    RIGHT_SIDE.save(photos / "Masks/stray.png")
    np.save(tmp_path / "maps/lost.npy", depth)
    (photos / "raw.cr2").write_text("a raw file")
    printed = recon("pipeline", "gluemap-fast", photos, "--depth", tmp_path / "maps").stdout
    assert "Read 10 images, 10 masks, 10 depth files, and passed over 3 files." in printed
    assert all(name in printed for name in ("Masks/stray.png", "lost.npy", "raw.cr2"))
    files = report(photos / "recon")["files"]
    assert len(files) == 33 and all(bool(file["role"]) != bool(file["reason"]) for file in files)
    assert tmp_path.name not in str(files)
    scene = pipelines.load(photos / "recon")
    assert scene.tracks.pixels[:, 0].min() > 119
    steps = [
        np.diff(centres_of(poses), axis=0) for poses in (scene.poses.cam_from_world, true_poses(scene.views, room))
    ]
    assert np.linalg.norm(steps[0], axis=1) == pytest.approx(np.linalg.norm(steps[1], axis=1), rel=0.02)


def test_photos_are_read_wherever_they_lie(photos):
    open_image(photos / "000000.jpg").close()  # lets Pillow write HEIF
    Image.open(photos / "000000.jpg").save(photos / "0.hif", "HEIF")
    (photos / "000000.jpg").unlink()
    names = ["1.jfif", "images_1/2.jpg", "images_2/3.jpg", "$day1/4.jpg", "out/5.jpg"]
    for index, name in enumerate(names, 1):
        (photos / f"{index:06d}.jpg").rename(with_parent(photos / name))
    Image.open(photos / "000009.jpg").reduce(4).save(with_parent(photos / "images_4/image009.png"))
    first = pipelines.run("gluemap-fast", photos, photos / "out", export=["splat", "ply"])
    assert {"0.hif", *names} < set(first.views.name.tolist())
    assert first.poses.posed.tolist() == [True] * 10
    assert list(reasons(first)) == ["images_4/image009.png"]
    for out in (photos / "out", photos / "elsewhere"):
        again = run_source(photos, out).inputs
        assert all(np.array_equal(column, first.inputs.fields()[name]) for name, column in again.fields().items())


def test_what_lies_in_an_output_folder_is_counted_but_is_no_view(photos, finished):
    shutil.copytree(finished, photos / "recon", symlinks=True)
    shutil.copy(photos / "000000.jpg", with_parent(photos / "recon/training/render.jpg"))
    scene = run_source(photos)
    assert len(scene.views) == 10
    assert reasons(scene) == {"recon/training/render.jpg": "it is in an output folder"}


def test_files_that_are_no_views_are_named_with_the_cause(photos):
    Image.open(photos / "000003.jpg").convert("LAB").save(photos / "000003.tif")
    (photos / "000003.jpg").unlink()
    Image.open(photos / "000000.jpg").resize((20000, 32)).save(photos / "strip.jpg")
    Image.new("RGB", (480, 360), (2, 2, 2)).save(photos / "cap.jpg")
    (photos / "gone.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "pipe.jpg")
    done = recon("pipeline", "gluemap-fast", photos, timeout=300)
    assert done.returncode == 0, done.stderr
    unregistered = {view["name"]: view["reason"] for view in report(photos / "recon")["left_out"]}
    causes = {"strip.jpg": "20000 x 32", "cap.jpg": "black", "gone.jpg": "link", "pipe.jpg": "regular file"}
    assert unregistered.keys() == causes.keys()
    assert all(causes[name] in unregistered[name] for name in causes)


def test_a_lab_tiff_has_its_photos_grey_levels(photos):
    Image.open(photos / "000000.jpg").convert("LAB").save(photos / "000000.tif")
    views = run_source(photos).views
    assert np.abs(read_grey(views[0]).astype(float) - read_grey(views[1])).mean() < 1.5


@pytest.mark.parametrize("tagged", [True, False])
def test_panoramas_are_refused_as_such(scenes, tmp_path, tagged):
    for path in sorted((scenes / "flat360/images").iterdir())[:4]:
        with Image.open(path) as image:
            image.reduce(4).save(tmp_path / path.name, xmp=image.info["xmp"] if tagged else b"")
    with pytest.raises(InputError, match="equirectangular"):
        pipelines.run("gluemap-fast", tmp_path)


def test_wide_photos_are_no_panoramas(photos):
    resave(photos, lambda image, _, path: image.crop((0, 60, 480, 300)).save(path))
    assert len(run_source(photos).views) == 10


def test_black_masks_are_named_as_the_cause(photos):
    for index in range(10):
        Image.new("L", (480, 360)).save(with_parent(photos / f"masks/{index:06d}.png"))
    with pytest.raises(InputError, match="all black"):
        pipelines.run("gluemap-fast", photos)
    for index in range(9):
        (photos / f"masks/{index:06d}.png").unlink()
    pipelines.run("gluemap-fast", photos)
    (view,) = report(photos / "recon")["left_out"]
    assert view["name"] == "000009.jpg" and "mask is all black" in view["reason"]


def test_black_photos_are_named_as_the_cause(tmp_path):
    for index in range(4):
        Image.new("L", (160, 120), index).save(tmp_path / f"{index}.png")
    with pytest.raises(NothingReconstructed, match="it is black"):
        pipelines.run("gluemap-fast", tmp_path)


def test_an_untried_network_is_not_advised_as_proven(tmp_path):
    for index, noise in enumerate(np.random.default_rng(0).integers(0, 255, (3, 120, 160), np.uint8)):
        Image.fromarray(noise).save(tmp_path / f"{index}.png")
    with pytest.raises(NothingReconstructed, match=r"da3.*never been run"):
        pipelines.run("gluemap-fast", tmp_path)


def test_timestamps_in_names_reach_the_trajectory(photos):
    stamps = 1403715280562142976 + 50_000_128 * np.arange(10)
    resave(photos, lambda image, index, path: image.save(path.with_stem(str(stamps[index])), quality=95))
    pipelines.run("gluemap-fast", photos, export=["tum"])
    times = read_tum_trajectory_file(photos / "recon/tum/0.txt").timestamps
    assert times == pytest.approx(stamps / 1e9, rel=0, abs=1e-6)


@pytest.mark.parametrize(
    ("stems", "times"),
    [
        (["1305031229.25", "1305031229.5", "1305031229.528748"], [1305031229.25, 1305031229.5, 1305031229.528748]),
        (["left_1700000000100", "left_1700000000200"], [1700000000.1, 1700000000.2]),
        (["9.966667", "10.000000"], [9.966667, 10]),
        (["20240101_120000", "20240101_120001"], [np.nan] * 2),
        (["1700000000100", "cover"], [np.nan] * 2),
    ],
)
def test_times_are_read_from_names(room, tmp_path, stems, times):
    for stem in stems:
        shutil.copy(room / "images/000000.jpg", tmp_path / f"{stem}.jpg")
    assert np.array_equal(run_source(tmp_path).views.time, times, equal_nan=True)


def write_half_model(room, folder, prefix=""):
    """Write the true model of the first five views to `folder`."""
    truth = read_model(room / "truth")
    half = truth.bundle.replace(cam_from_world=truth.poses.cam_from_world[:5], camera=truth.views.camera[:5])
    write_model(folder, half, np.strings.add(prefix, truth.views.name[:5]))
    return folder


def test_new_photos_share_the_known_calibration(room, tmp_path):
    options = {"source.auto.known": write_half_model(room, tmp_path / "known")}
    scene = pipelines.run("gluemap-fast", room, tmp_path / "out", options=options)
    assert scene.cameras.params[:, :4].tolist() == [[432, 432, 240, 180]]
    assert np.abs(centres_of(scene.poses.cam_from_world) - centres_of(true_poses(scene.views, room))).max() < 0.02
    assert score(scene, room) > 97


@pytest.mark.parametrize(("models", "cameras"), [(("a", "a"), 1), (("a", "b"), 2), (("", ""), 2)])
def test_photos_in_another_folder_share_it_by_their_exif_data(room, photos, tmp_path, models, cameras):
    def save_in_subfolder(image, index, path):
        exif = Image.Exif()
        exif[ExifTags.Base.Model] = models[index // 5]
        image.save(with_parent(photos / ("old", "new")[index // 5] / path.name), exif=exif)

    resave(photos, save_in_subfolder)
    assert len(run_source(photos, known=write_half_model(room, tmp_path / "known", "old/")).cameras) == cameras


def test_pillows_size_guard_is_left_to_the_host(tmp_path):
    for suffix in ("png", "tif"):
        Image.new("L", (64, 48), 7).save(tmp_path / f"a.{suffix}")
    code = """
from PIL import Image
Image.MAX_IMAGE_PIXELS = 100
from recon.plugins.common.images.reading import open_image
print(*(open_image(name).getpixel((63, 47)) for name in ("a.png", "a.tif")), Image.MAX_IMAGE_PIXELS)
"""
    done = subprocess.run([sys.executable, "-Werror", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["7", "7", "100"], done.stderr
