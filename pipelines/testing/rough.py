"""The truth made as rough as a network's answer. Figures that rest on it are simulated."""

from pathlib import Path

import numpy as np

from recon.core import Array, Tracks
from recon.geometry.arrays import norm, unit
from recon.geometry.poses import centres_of, exp_rotation, pose_at
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.formats.colmap_writing import write_model
from recon.plugins.common.images.reading import open_image, pixel_grid

FOCAL_ERROR = 0.03
_DEPTH_ERROR = 0.05


def rough_poses(cam_from_world: Array, rng: np.random.Generator) -> Array:
    """Poses whose relative rotations, and directions between neighbours, are off by 1 to 2 degrees."""
    count, centres = len(cam_from_world), centres_of(cam_from_world)
    turn, shift = unit(rng.normal(size=(2, count, 3))) * np.radians(rng.uniform(1, 2, (2, count, 1))) / np.sqrt(2)
    spacing = np.median(np.sort(norm(centres[:, None] - centres), axis=1)[:, 1:3])
    return pose_at(exp_rotation(turn) @ cam_from_world[:, :, :3], centres + shift * spacing)


def rough_depth(depth: Array, rng: np.random.Generator) -> Array:
    """A depth map under a smooth warp of up to 5%."""
    waves = np.sin(pixel_grid((1, 1), depth.shape[::-1]) @ rng.uniform(-4, 4, (2, 2)) + rng.uniform(0, 7, 2))
    return (depth * (1 + _DEPTH_ERROR * waves.mean(-1))).astype(np.float32)


def true_depth(folder: Path, name: str) -> Array:
    """An image's depth in metres, from a scene folder's depth/."""
    with open_image((folder / "depth" / name).with_suffix(".png")) as image:
        return np.asarray(image, np.float32) / 1000


def write_rough_model(folder: Path, out: Path, seed: int = 0) -> Path:
    """Write a start for `--from out --depth out/depth` from a scene folder's truth/ and depth/."""
    truth, rng = read_model(folder / "truth"), np.random.default_rng(seed)
    cameras = truth.cameras.with_focal(truth.cameras.focal * (1 + FOCAL_ERROR * rng.choice([-1, 1])))
    poses = rough_poses(truth.poses.cam_from_world, rng)
    write_model(
        out, truth.bundle.replace(cam_from_world=poses, cameras=cameras, tracks=Tracks.empty()), truth.views.name
    )
    (out / "depth").mkdir(exist_ok=True)
    for name in truth.views.name.tolist():
        np.save((out / "depth" / name).with_suffix(".npy"), rough_depth(true_depth(folder, name), rng))
    return out
