"""What the next tool needs of an export: its masks, its sizes and its precision."""

import json

import numpy as np
import pytest
from PIL import Image

from recon import pipelines
from recon.core import InputError
from recon.geometry.poses import centres_of, move_cameras, pose
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.formats.colmap_writing import write_model
from recon.plugins.common.formats.ply import read_points

UTM = np.array([500_000.0, 5_400_000.0, 300.0])


def assert_masks_the_corner(mask):
    height, width = mask.shape
    assert not mask[: int(0.3 * height), : int(0.35 * width)].any()
    assert (mask[int(0.4 * height) :] == 255).all() and (mask[:, int(0.42 * width) :] == 255).all()


def test_splat_has_its_masks_as_alpha_too(scene):
    pipelines.export("splat", scene / "recon")
    splat = scene / "recon/splat"
    names = read_model(splat).views.name
    for folder in ("images", "images_4"):
        assert sorted(path.name for path in (splat / folder).iterdir()) == names.tolist()
        assert_masks_the_corner(np.asarray(Image.open(splat / folder / names[1]).convert("RGBA"))[..., 3])
    assert_masks_the_corner(np.asarray(Image.open(splat / "masks/000001.png")))
    exported, original = (np.asarray(Image.open(p)) for p in (splat / "images" / names[0], scene / "images/000000.jpg"))
    assert (exported[..., 3] == 255).all()
    assert np.allclose(exported[..., :3].mean((0, 1)), original.mean((0, 1)), atol=1)


def test_openmvs_has_each_mask_beside_its_image(scene):
    pipelines.export("openmvs", scene / "recon")
    assert_masks_the_corner(np.asarray(Image.open(scene / "recon/openmvs/images/000001.mask.png")))
    assert np.asarray(Image.open(scene / "recon/openmvs/images/000000.mask.png")).all()


def test_nerfstudio_has_reduced_images_and_masks(scene):
    pipelines.export("nerfstudio", scene / "recon")
    folder = scene / "recon/nerfstudio"
    frame = json.loads((folder / "transforms.json").read_text())["frames"][1]
    for factor in (2, 4, 8):
        image = Image.open(folder / frame["file_path"].replace("images", f"images_{factor}"))
        mask = Image.open(folder / frame["mask_path"].replace("masks", f"masks_{factor}"))
        assert image.size == mask.size == (frame["w"] // factor, frame["h"] // factor)
        assert_masks_the_corner(np.asarray(mask))


def test_dense_leaves_out_what_every_view_masks(scene):
    mask = np.full((240, 320), 255, np.uint8)
    mask[:100] = 0
    for index in range(6):
        Image.fromarray(mask).save(scene / f"masks/00000{index}.png")
    result = pipelines.run("gluemap-fast", scene, depth=scene / "depth", export=["dense"])
    xyz = read_points(scene / "recon/dense/0.ply")
    rows = [result.cameras.project(0, xyz @ each[:, :3].T + each[:, 3])[:, 1] for each in result.poses.cam_from_world]
    assert len(xyz) > 1000 and np.nanmax(rows, axis=0).min() > 99


def test_coordinates_as_large_as_utm_lose_nothing(scene):
    out = scene / "recon"
    truth = read_model(scene / "truth")
    poses = move_cameras(pose(np.eye(3), UTM), truth.poses.cam_from_world)
    write_model(scene.parent / "known", truth.bundle.replace(cam_from_world=poses), truth.views.name)
    options = {"source.auto.known": scene.parent / "known"}
    exports = ["ply", "dense", "nerfstudio", "splat"]
    result = pipelines.run("gluemap-fast", scene, options=options, depth=scene / "depth", export=exports)
    points = read_model(out).tracks.xyz
    assert np.abs(read_points(out / "ply/0.ply") - points).max() < 1e-6
    assert len(np.unique(read_points(out / "dense/0.ply")[:, 1].round(2))) > 100

    # Trainers compute in single precision.
    origin = json.loads((out / "nerfstudio-origin.json").read_text())["origin"]
    frames = json.loads((out / "nerfstudio/transforms.json").read_text())["frames"]
    centres = np.array([frame["transform_matrix"] for frame in frames], np.float32)[:, :3, 3]
    assert np.abs(centres.astype(float) + origin - centres_of(result.poses.cam_from_world)).max() < 1e-5
    assert np.abs(read_points(out / "nerfstudio/points.ply")[0] + origin - points).max(1).min() < 1e-5
    splat = read_model(out / "splat")
    assert np.abs(splat.tracks.xyz).max() < 100 and splat.bundle.errors.mean() < 0.5


@pytest.mark.parametrize("encoding", ["ascii", "binary_big_endian"])
def test_other_programs_ply_files_are_read_in_full_precision(tmp_path, encoding):
    rows = np.array([[0.5, *UTM + 0.001], [0.25, *UTM + 0.002]])
    header = f"ply\r\nformat {encoding} 1.0\r\nelement vertex 2\r\n"
    header += "".join(f"property float64 {name}\r\n" for name in ("nx", "x", "y", "z"))
    header += "element face 0\r\nproperty list uchar int vertex_indices\r\nend_header\r\n"
    text = "".join(" ".join(map(str, row)) + "\r\n" for row in rows.tolist()).encode()
    body = text if encoding == "ascii" else rows.astype(">f8").tobytes()
    (tmp_path / "points.ply").write_bytes(header.encode() + body)
    assert np.array_equal(read_points(tmp_path / "points.ply"), rows[:, 1:])
    (tmp_path / "points.ply").write_bytes(header.replace("vertex 2", "vertex 4000000000").encode() + body)
    with pytest.raises(InputError, match=r"points\.ply: it has 2 of its 4000000000 vertices"):
        read_points(tmp_path / "points.ply")
