"""Each export, checked by its geometry against the images and the model."""

import json

import numpy as np
import pycolmap
import pytest
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from recon import pipelines
from recon.core import Cameras
from recon.geometry.poses import invert
from recon.plugins.common.formats.ply import read_points
from recon.plugins.source.rendered import Rendered
from recon.plugins.source.rendered.drawing import draw, simulate_sensor

EXPORTS = ["splat", "nerfstudio", "openmvs", "ply", "tum", "kitti", "colmap-text"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Every export of sideways photos with awkward names, from a distorting, off-centre camera."""
    folder = tmp_path_factory.mktemp("exports")
    room, poses = Rendered(views=8).layout()
    for index, pose in enumerate(poses):
        image = draw(room, Cameras.known((480, 360), [430, 430, 247, 174, -0.1]), pose)[0]
        image = Image.fromarray(np.rot90(simulate_sensor(image, 1, 0.6, 0, np.random.default_rng(index))))
        exif = Image.Exif()
        exif[274] = 6
        (folder / f"día {index // 4}").mkdir(exist_ok=True)
        image.save(folder / f"día {index // 4}/my photo.v{index % 4}.jpg", quality=95, exif=exif)
    pipelines.run("gluemap-fast", folder, export=EXPORTS)
    return folder / "recon"


def disagreement(xyz, views):
    """How much the grey under each point's projections varies between views, given as (file, function to pixels)."""
    samples = []
    for path, project in views:
        x, y = project(xyz).T - 0.5
        samples.append(map_coordinates(np.asarray(Image.open(path).convert("L"), float), [y, x], order=1, cval=np.nan))
    samples = np.array(samples)[:, np.isfinite(samples).sum(0) > 2]
    assert samples.shape[1] > 300
    return np.median(np.nanstd(samples, axis=0))


def colmap_disagreement(model, images, shift=0):
    views = [
        (
            images / image.name,
            lambda xyz, i=image: i.camera.img_from_cam(i.cam_from_world() * xyz) + shift * (i.image_id % 2),
        )
        for image in model.images.values()
    ]
    return disagreement(np.array([point.xyz for point in model.points3D.values()]), views)


@pytest.mark.parametrize(
    ("model", "images"), [("sparse/0", ".."), ("splat/sparse/0", "splat/images"), ("openmvs/sparse", "openmvs/images")]
)
def test_points_land_on_the_same_content(out, model, images):
    model = pycolmap.Reconstruction(out / model)
    assert colmap_disagreement(model, out / images) < min(2.5, colmap_disagreement(model, out / images, 0.5))
    assert model.compute_mean_track_length() > 3
    assert np.std([point.color for point in model.points3D.values()]) > 20


def test_the_splat_folder_suits_every_trainer(out):
    assert sorted(path.name for path in (out / "splat").iterdir()) == ["images", "images_4", "sparse"]
    assert not list((out / "splat").rglob("*.ply"))
    originals = json.loads((out / "splat-names.json").read_text())
    for image in pycolmap.Reconstruction(out / "splat/sparse/0").images.values():
        camera, (width, height) = image.camera, Image.open(out / "splat/images" / image.name).size
        assert image.name.isascii()
        assert not set(image.name) & set(" /")
        assert (camera.model.name, camera.width, camera.height) == ("PINHOLE", width, height)
        assert camera.params[2:].tolist() == [width / 2, height / 2]
        assert width > height
        assert Image.open(out / "splat/images_4" / image.name).size == (width / 4, height / 4)
        assert (out.parent / originals[image.name]).exists()


def test_nerfstudio_cameras_have_opengl_axes(out):
    def projector(frame):
        def project(xyz):
            x, y, z, _ = np.linalg.solve(frame["transform_matrix"], np.column_stack([xyz, np.ones(len(xyz))]).T)
            return np.column_stack([frame["cx"] - frame["fl_x"] * x / z, frame["cy"] + frame["fl_y"] * y / z])

        return out / "nerfstudio" / frame["file_path"], project

    content = json.loads((out / "nerfstudio/transforms.json").read_text())
    assert (
        disagreement(read_points(out / "nerfstudio" / content["ply_file_path"]), map(projector, content["frames"])) < 2
    )


def test_points_and_trajectories_are_the_models(out):
    scene, tum = pipelines.load(out), np.loadtxt(out / "tum/0.txt")
    poses = invert(scene.poses.cam_from_world)
    assert np.allclose(read_points(out / "ply/0.ply"), scene.tracks.xyz, atol=1e-4)
    assert np.allclose(np.loadtxt(out / "kitti/0.txt").reshape(-1, 3, 4), poses)
    assert np.allclose(tum[:, 1:4], poses[:, :, 3])
    assert np.allclose(Rotation.from_quat(tum[:, 4:]).as_matrix(), poses[:, :, :3], atol=1e-6)


def test_the_text_model_is_the_binary_one(out):
    text, binary = (pycolmap.Reconstruction(out / name) for name in ("text/0", "sparse/0"))
    assert text.compute_num_observations() == binary.compute_num_observations()
    originals = json.loads((out / "text-names.json").read_text())
    assert originals[text.image(3).name] == binary.image(3).name
    assert colmap_disagreement(text, out / "text/images") < 2.5
    assert np.allclose(text.image(3).cam_from_world().matrix(), binary.image(3).cam_from_world().matrix())
