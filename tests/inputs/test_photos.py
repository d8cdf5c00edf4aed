"""Folders of photos: formats, orientations, EXIF data, masks and limits."""

import shutil

import numpy as np
import pycolmap
import pytest
from PIL import ExifTags, Image
from support import render, report, resave, score

from recon import pipelines
from recon.core import InputError, NothingReconstructed
from recon.geometry.orientation import invert_orientation, orient_image
from recon.geometry.poses import exp_rotation
from recon.plugins.common.images.reading import open_image
from recon.plugins.source import supported
from recon.plugins.source.rendered import Rendered


def exif_with(**tags):
    exif = Image.Exif()
    for name, value in tags.items():
        exif[ExifTags.Base[name]] = value
    return exif


def every_format(image, index, path):
    grey = image.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    forms = [(grey, ".PNG"), (deep, ".png"), (image.convert("RGBA"), ".png"), (image, ".tif"), (deep, ".TIFF")]
    forms += [(image, ".webp"), (image, ".HEIC"), (image.convert("CMYK"), ".JPEG"), (grey, ".jpg"), (image, ".bmp")]
    converted, suffix = forms[index]
    options = {"quality": 95} if index > 4 else {}
    converted.save(path.with_suffix(suffix), **options)


def every_orientation(image, index, path):
    code = index % 9
    stored = Image.fromarray(orient_image(np.asarray(image), invert_orientation(code or 1)))
    stored.save(path, quality=95, exif=exif_with(Orientation=code, FocalLength=0, FocalLengthIn35mmFilm=0))


def mixed_sizes(image, index, path):
    image.resize((600, 450) if index % 2 else image.size, Image.Resampling.LANCZOS).save(path, quality=95)


def awkward_names(image, index, path):
    folder = path.parent / ("día 1", "Tag 2/tiefer")[index % 2]
    folder.mkdir(parents=True, exist_ok=True)
    image.save(folder / path.name, quality=95)


@pytest.mark.parametrize("change", [every_format, every_orientation, mixed_sizes, awkward_names])
def test_photos_as_people_save_them(room, photos, change):
    open_image(room / "images/000000.jpg").close()  # lets Pillow write HEIC
    resave(photos, change)
    scene = pipelines.run("gluemap-fast", photos)
    assert score(scene, room) > 97
    assert len(scene.cameras) == (2 if change is mixed_sizes else 1)
    model = pycolmap.Reconstruction(photos / "recon/sparse/0")
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() < 0.5
    for image in model.images.values():
        assert open_image(photos / image.name).size == (image.camera.width, image.camera.height)


def test_only_the_views_are_taken_and_broken_ones_are_named(photos):
    first = photos / "000000.jpg"
    for name in ("._000000.jpg", ".hidden/a.jpg", "depth/a.png", "images_4/a.jpg", "masks/a.png"):
        (photos / name).parent.mkdir(exist_ok=True)
        shutil.copy(first, photos / name)
    (photos / "cut.jpg").write_bytes(first.read_bytes()[:9000])
    (photos / "empty.png").touch()
    (photos / "other").mkdir()
    (photos / "000009.jpg").rename(photos / "other/000000.jpg")
    pipelines.run("gluemap-fast", photos, export=["splat"])
    scene = pipelines.run("gluemap-fast", photos, photos / "second")
    assert scene.poses.posed.tolist() == [True] * 10
    assert [view["name"] for view in report(photos / "second")["left_out"]] == ["cut.jpg", "empty.png"]


def test_exif_groups_cameras_and_gives_a_prior(photos):
    def save_with_exif(image, index, path):
        image.save(path, exif=exif_with(Model=f"c{index % 2}", FocalLengthIn35mmFilm=31))

    resave(photos, save_with_exif)
    scene = pipelines.run("gluemap-fast", photos)
    assert scene.views.camera.tolist() == [0, 1] * 5
    assert scene.cameras.prior[:, 0] == pytest.approx(430, abs=1)
    assert len(pipelines.run("gluemap-fast", photos, options={"source.auto.cameras": "shared"}).cameras) == 1


def test_unrelated_photos_of_one_size_get_their_own_cameras(room, photos):
    focal_ratios = [1, 1.3, 1.1, 1.45, 1, 1.2, 1.4, 1, 1.25, 1.1]

    def crop_and_enlarge(image, index, path):
        x, y = np.multiply(image.size, (1 - 1 / focal_ratios[index]) / 2)
        image.resize(image.size, Image.Resampling.BICUBIC, (x, y, 480 - x, 360 - y)).save(path, quality=95)

    resave(photos, crop_and_enlarge)
    scene = pipelines.run("gluemap-fast", photos)
    assert scene.cameras.focal[scene.views.camera] == pytest.approx(np.multiply(focal_ratios, 432), rel=0.02)
    assert score(scene, room) > 93


@pytest.mark.parametrize("by_alpha", [False, True])
def test_masked_pixels_give_no_points(room, photos, by_alpha):
    mask = Image.fromarray(np.tile(np.arange(480) > 120, (360, 1))).convert("L")
    if by_alpha:
        resave(
            photos, lambda image, _, path: Image.merge("RGBA", [*image.split(), mask]).save(path.with_suffix(".png"))
        )
    else:
        (photos / "masks").mkdir()
        for index in range(10):
            suffix = ".jpg.png" if index % 2 else ".png"
            mask.save(photos / f"masks/{index:06d}{suffix}")
    scene = pipelines.run("gluemap-fast", photos, export=["splat"])
    assert scene.tracks.pixels[:, 0].min() > 119
    assert score(scene, room) > 97
    exported = np.asarray(Image.open(photos / "recon/splat/masks/000003.png"))
    assert not exported[:, :110].any()
    assert exported[:, 130:].all()


def test_two_places_give_two_models(room, photos, tmp_path):
    other = render(tmp_path / "other", views=6, width=480, seed=5)
    for path in (other / "images").iterdir():
        shutil.copy(path, photos / f"b{path.name}")
    scene = pipelines.run("gluemap-fast", photos)
    assert scene.poses.component.tolist() == [0] * 10 + [1] * 6
    assert pipelines.evaluate(photos / "recon/sparse/0", room / "truth")["auc@5"] > 97
    assert pycolmap.Reconstruction(photos / "recon/sparse/1").num_reg_images() == 6


def test_pure_rotation_is_diagnosed(tmp_path):
    source = Rendered(width=480)
    room, poses = source.layout()
    for index in range(8):
        pose = exp_rotation(np.array([0.02 * (index % 3), 0.08 * index, 0])) @ poses[3]
        Image.fromarray(source.photograph(room, pose, index)[0]).save(tmp_path / f"{index}.jpg", quality=95)
    with pytest.raises(NothingReconstructed, match="only rotates"):
        pipelines.run("gluemap-fast", tmp_path)


@pytest.mark.parametrize(("limit", "value", "message"), [("MAX_PIXELS", 1e5, "pixels"), ("MAX_VIEWS", 9, "views")])
def test_limits_are_refused_by_name(photos, monkeypatch, limit, value, message):
    monkeypatch.setattr(supported, limit, value)
    with pytest.raises(InputError, match=message):
        pipelines.run("gluemap-fast", photos)
