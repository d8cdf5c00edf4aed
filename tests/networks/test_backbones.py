"""The adapters on the authors' code with random weights, and their conventions with the truth in place of a network."""

import contextlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tiny
from PIL import Image

from recon.core import Cameras, InputError
from recon.geometry.poses import invert, rotation_angle, transform
from recon.pipelines.catalogue import installed
from recon.pipelines.testing import after, check_stage, running_on
from recon.plugins.common.images.reading import pixel_grid
from recon.plugins.common.networks.catalogue import MODELS
from recon.plugins.common.networks.feed_forward import FeedForward
from recon.plugins.common.networks.running import IMAGENET
from recon.plugins.source.rendered import Rendered
from recon.plugins.source.rendered.drawing import draw

torch = pytest.importorskip("torch")

# The upright size, the stored image's rotation in right angles, and the EXIF orientation that undoes it.
SHOTS = [((400, 300), 0, 1), ((240, 360), 0, 1), ((300, 420), 1, 6), ((480, 270), 2, 3), ((330, 250), 3, 8)]


def backbone_for(name):
    model = MODELS[name]
    return installed().build(model.kind, model.stage_name, {"model": name})


@pytest.fixture(scope="module")
def shots(tmp_path_factory):
    """Mixed sizes and orientations: the folder, and for each file the upright image, pose, focal length and depth."""
    folder = tmp_path_factory.mktemp("shots")
    room, poses = Rendered(views=len(SHOTS)).layout()
    truth = []
    for index, ((size, right_angles, exif_orientation), pose) in enumerate(zip(SHOTS, poses, strict=True)):
        focal = 350 + 20 * index
        camera = Cameras.known(size, [focal, focal, size[0] / 2, size[1] / 2])
        image, depth = draw(room, camera, pose)
        image = (200 * image.clip(0, 1)).astype(np.uint8)  # darker than the canvas's white padding
        rays = camera.rays(0, pixel_grid(size))
        exif = Image.Exif()
        exif[0x0112] = exif_orientation
        Image.fromarray(np.rot90(image, right_angles)).save(folder / f"{index}.png", exif=exif)
        points = transform(invert(pose), rays / rays[..., 2:] * depth[..., None])
        stored_points = np.rot90(points, right_angles)
        truth.append(SimpleNamespace(image=image, pose=pose, focal=focal, depth=depth, points=stored_points))
    return folder, truth


def look_up_truth(images, truth):
    """The true poses, calibration matrices and local points of a batch from 0 to 1, found by its pixels alone."""
    height, width = images.shape[-2:]
    found = []
    for image in images.reshape(-1, 3, height, width).permute(0, 2, 3, 1).numpy():
        x, y, w, h = cv2.boundingRect((image.min(2) < 0.95).astype(np.uint8))
        differences = [
            np.abs(cv2.resize(each.image, (w, h)) / 255 - image[y : y + h, x : x + w]).mean() for each in truth
        ]
        assert min(differences) < 0.015  # so the network saw it upright, and with its own normalisation
        shot = truth[np.argmin(differences)]
        depth = np.ones((height, width))
        depth[y : y + h, x : x + w] = cv2.resize(shot.depth, (w, h), interpolation=cv2.INTER_NEAREST_EXACT)
        fx, fy = shot.focal * np.divide((w, h), shot.depth.shape[::-1])
        matrix = np.array([[fx, 0, x + w / 2], [0, fy, y + h / 2], [0, 0, 1]])
        rays = np.dstack([pixel_grid((width, height)), np.ones((height, width))]) @ np.linalg.inv(matrix).T
        found.append((np.vstack([shot.pose, [0, 0, 0, 1]]), matrix, rays * depth[..., None]))
    return [torch.tensor(np.stack(each)).float()[None] for each in zip(*found, strict=True)]


def undo_imagenet(images):
    return images * torch.tensor(IMAGENET.std)[:, None, None] + torch.tensor(IMAGENET.mean)[:, None, None]


class Oracle(torch.nn.Linear):
    """A module that calls a function. It has parameters only so that it has a device."""

    def __init__(self, forward):
        super().__init__(1, 1)
        self.forward = self.infer = forward


def oracle(name, truth):
    """A network that is always right, in the raw format of one of the real ones."""

    def vggt(images):
        poses, matrices, points = look_up_truth(images, truth)
        encoding = encoder.extri_intri_to_pose_encoding(poses[:, :, :3], matrices, images.shape[-2:])
        return {"pose_enc": encoding, "depth": points[..., 2:], "depth_conf": torch.full_like(points[..., 2], 3)}

    def pi3(images):
        poses, _, points = look_up_truth(images, truth)
        return {"camera_poses": poses.inverse(), "local_points": points, "conf": torch.zeros_like(points[..., 2:])}

    def mapanything(views, **_):
        poses, _, points = look_up_truth(undo_imagenet(torch.cat([view["img"] for view in views])), truth)
        ones = torch.ones_like(points[:, 0, ..., 2])
        pairs = zip(poses.unbind(1), points.unbind(1), strict=True)
        return [
            {"camera_poses": pose.inverse(), "pts3d_cam": own, "conf": 3 * ones, "non_ambiguous_mask": ones}
            for pose, own in pairs
        ]

    if name.startswith("vggt"):
        encoder = pytest.importorskip(f"{name.replace('-', '_')}.utils.pose_enc")
    if name != "da3":
        return Oracle({"pi3": pi3, "mapanything": mapanything}.get(name, vggt))

    # DA3's own code converts the rays into poses and intrinsics.
    module = pytest.importorskip("depth_anything_3.model.da3")
    addict = pytest.importorskip("addict")

    def head(images, height, width, **_):
        poses, _, points = look_up_truth(undo_imagenet(images), truth)
        world_from_cam = poses.inverse()[:, :, None, None, :3]
        rays = (points / points[..., 2:])[0].numpy()
        rays = torch.tensor(np.stack([cv2.resize(each, (width * 8 // 14, height * 8 // 14)) for each in rays]))[None]
        directions = (world_from_cam[..., :3] @ rays[..., None])[..., 0]
        origins = world_from_cam[..., 3].expand_as(directions)
        rays = torch.cat([directions, origins], -1)
        depth = points[..., 2]
        ray_conf = torch.full_like(rays[..., 0], 3)
        return addict.Dict(depth=depth, depth_conf=torch.full_like(depth, 3), ray=rays, ray_conf=ray_conf)

    return module.DepthAnything3Net(Oracle(lambda images, **_: (images, [])), Oracle(head))


def reconstruct_folder(backbone, folder):
    with running_on(folder) as context:
        scene = after(context, "source.folder")
        return backbone.reconstruct(scene.group(np.arange(len(scene.views))), context)


def assert_matches_truth(model, truth):
    """Each stored pixel's point is the true one, in the frame of the first view."""
    assert model.view.tolist() == list(range(len(truth)))
    for row, shot in enumerate(truth):
        points = model.lift(row, pixel_grid(shot.points.shape[1::-1]))[0]
        errors = transform(model.cam_from_local[0], points) - transform(truth[0].pose, shot.points)
        assert np.median(np.linalg.norm(errors, axis=2)) < 0.003  # a third of a pixel
        assert model.cameras.focal[row] == pytest.approx(shot.focal, rel=0.002)


@pytest.mark.parametrize("name", ["vggt", "vggt-omega", "pi3", "mapanything", "da3"])
def test_the_truth_comes_back_in_stored_pixels(name, shots, monkeypatch):
    network = oracle(name, shots[1])
    monkeypatch.setattr(FeedForward, "open_network", lambda _: contextlib.nullcontext(network))
    model = reconstruct_folder(backbone_for(name), shots[0])
    assert_matches_truth(model, shots[1])
    if name == "da3":
        for row, size in enumerate(model.cameras.size):
            expected = model.cameras.rays(row, pixel_grid(size, model.rays.shape[2:0:-1]))
            assert np.abs(model.rays[row, ..., :3] - expected).max() < 0.004


def test_a_group_is_split_when_memory_runs_out(shots, monkeypatch):
    predict = oracle("pi3", shots[1]).forward
    sizes = []

    def predict_in_little_memory(images):
        sizes.append(images.shape[1])
        if sizes[-1] > 3:
            raise torch.OutOfMemoryError
        output = predict(images)
        output["local_points"] *= len(sizes) - 1  # each batch in a scale of its own
        output["camera_poses"][..., :3, 3] *= len(sizes) - 1
        return output

    monkeypatch.setattr(FeedForward, "open_network", lambda _: contextlib.nullcontext(Oracle(predict_in_little_memory)))
    assert_matches_truth(reconstruct_folder(backbone_for("pi3"), shots[0]), shots[1])
    assert sizes == [5, 3, 3, 3]


def test_saved_predictions(shots, tmp_path):
    for index, shot in enumerate(shots[1]):
        np.savez(tmp_path / f"{index}.npz", extrinsic=shot.pose, depth=shot.depth, intrinsic=np.eye(3) * shot.focal)
    saved = installed().build("backbone", "saved", {"folder": tmp_path})
    assert_matches_truth(reconstruct_folder(saved, shots[0]), shots[1])
    np.savez(tmp_path / "1.npz", depth=np.array([print], object))
    with pytest.raises(InputError, match=r"1\.npz"):
        reconstruct_folder(saved, shots[0])


@pytest.mark.parametrize("name", ["vggt", "vggt-omega", "pi3", "pi3x", "mapanything", "da3-small"])
def test_on_the_authors_code(name, install, home, monkeypatch):
    install(name, getattr(tiny, name.replace("-", "_"))(monkeypatch, home / "models" / name))
    backbone = backbone_for(name)
    height, width = 6 * backbone.patch, 8 * backbone.patch
    with backbone.open_network() as network:
        found = backbone.predict(network, np.random.default_rng(0).integers(0, 255, (2, height, width, 3), np.uint8))
    rotations = found.cam_from_local[:, :3, :3]
    assert rotation_angle(rotations @ rotations.swapaxes(1, 2), np.eye(3)).max() < 0.1
    assert found.depth.shape == found.confidence.shape == (2, height, width)
    assert (found.depth > 0).all() and (found.confidence >= 0).all() and found.focal.shape == (2, 2)
    monkeypatch.setattr(type(backbone), "side", width)
    check_stage(backbone, accurate=False)
