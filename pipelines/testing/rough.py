"""Adding a network's typical errors to a scene's truth. Call any figure that rests on this simulated."""

from pathlib import Path

import numpy as np

from recon.core import Array, Tracks
from recon.geometry.arrays import norm, unit
from recon.geometry.poses import centres_of, exp_rotation, pose_at
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.formats.colmap_writing import write_model
from recon.plugins.common.images.reading import open_image, pixel_grid

FOCAL_ERROR_FRACTION = 0.03
"""The largest error that all the focal lengths of a model have in common."""

_POSE_ERROR_RANGE_DEG = (1, 2)  # of the relative rotation of two views, and of the direction between neighbours
_MAX_DEPTH_ERROR_FRACTION = 0.05
_MAX_WARP_FREQUENCY_RAD = 4  # across the image, so that the depth's warp is smooth
_MAX_WARP_PHASE_RAD = 7  # a little over one period
_MILLIMETRES_PER_METRE = 1000


def perturb_poses(cam_from_world: Array, rng: np.random.Generator) -> Array:
    """Return (n, 3, 4) poses whose relative rotations, and directions between neighbours, are off by 1 to 2 degrees."""
    count = len(cam_from_world)
    directions = unit(rng.normal(size=(2, count, 3)))
    angles = np.radians(rng.uniform(*_POSE_ERROR_RANGE_DEG, (2, count, 1)))
    rotation_errors, position_errors = directions * angles / np.sqrt(2)  # a pair has the errors of two views

    centres = centres_of(cam_from_world)
    distances = np.sort(norm(centres[:, None] - centres), axis=1)
    spacing = np.median(distances[:, 1:3])  # to each view's two nearest neighbours
    rotations = exp_rotation(rotation_errors) @ cam_from_world[:, :, :3]
    return pose_at(rotations, centres + position_errors * spacing)


def perturb_depth(depth: Array, rng: np.random.Generator) -> Array:
    """Return a (rows, columns) depth map as float32, scaled by a smooth random warp of up to 5%."""
    frequencies = rng.uniform(-_MAX_WARP_FREQUENCY_RAD, _MAX_WARP_FREQUENCY_RAD, (2, 2))
    phases = rng.uniform(0, _MAX_WARP_PHASE_RAD, 2)
    positions = pixel_grid((1, 1), depth.shape[::-1])
    warp = np.sin(positions @ frequencies + phases).mean(-1)
    return (depth * (1 + _MAX_DEPTH_ERROR_FRACTION * warp)).astype(np.float32)


def true_depth(folder: Path, name: str) -> Array:
    """Read the (height, width) float32 depth in metres of the image `name` from a scene folder's depth/."""
    with open_image((folder / "depth" / name).with_suffix(".png")) as image:
        return np.asarray(image, np.float32) / _MILLIMETRES_PER_METRE


def write_rough_model(folder: Path, out: Path, seed: int = 0) -> Path:
    """Write a scene folder's truth/ and depth/ with a network's errors, for `--from out --depth out/depth`.

    The model has no points. Returns `out`.
    """
    truth = read_model(folder / "truth")
    rng = np.random.default_rng(seed)
    focal_ratio = 1 + FOCAL_ERROR_FRACTION * rng.choice([-1, 1])
    cameras = truth.cameras.with_focal(truth.cameras.focal * focal_ratio)
    poses = perturb_poses(truth.poses.cam_from_world, rng)
    bundle = truth.bundle.replace(cam_from_world=poses, cameras=cameras, tracks=Tracks.empty())
    write_model(out, bundle, truth.views.name)

    (out / "depth").mkdir(exist_ok=True)
    for name in truth.views.name.tolist():
        depth = perturb_depth(true_depth(folder, name), rng)
        np.save((out / "depth" / name).with_suffix(".npy"), depth)
    return out
