"""Problems of any size, with known truth and no images."""

import numpy as np

from recon.core import Cameras, Edges, LocalModel, Scene, Tracks, Views
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import pairs_apart
from recon.geometry.poses import centres_of, exp_rotation, invert, move_cameras, pose, pose_at, transform

SIZE = 1000, 750
CAMERA = Cameras.known(SIZE, [900, 900, 500, 375], "SIMPLE_PINHOLE", 0.1)
HEIGHT = 4.0  # of the flight above the ground
SPACING = 1.2  # of the grid on which the cameras stand
REACH_CELLS = 2  # how far a track or a local model extends from its central view
NOISE_PX = 0.5


def make_survey(count, points=60, seed=0):
    """Return the true bundle of a flight in rows over rough ground. Each of `count` views starts `points` tracks."""
    rng = np.random.default_rng(seed)
    side = int(np.ceil(count**0.5))
    row, column = np.divmod(np.arange(count), side)
    column = np.where(row % 2, side - 1 - column, column)  # every other row is flown backward
    cells = np.column_stack([column, row])
    centres = np.column_stack([cells * SPACING, np.zeros(count)]) + rng.normal(0, 0.15, (count, 3))
    rotations = exp_rotation(rng.normal(0, 0.1, (count, 3)))
    poses = pose_at(rotations, centres)

    first_view = np.repeat(np.arange(count), points)
    rays = CAMERA.rays(0, rng.random((len(first_view), 2)) * SIZE)
    xyz = transform(invert(poses)[first_view], rays * rng.uniform(0.7, 1.3, (len(first_view), 1)) * HEIGHT)

    view_at = np.full((side + 2 * REACH_CELLS, side + 2 * REACH_CELLS), -1)
    view_at[column + REACH_CELLS, row + REACH_CELLS] = np.arange(count)
    parts = []
    for dx, dy in np.ndindex(2 * REACH_CELLS + 1, 2 * REACH_CELLS + 1):
        view = view_at[column[first_view] + dx, row[first_view] + dy]
        pixels = CAMERA.project(0, transform(poses[view], xyz))
        matched = (view == first_view) | (rng.random(len(first_view)) < 0.5)
        seen = np.flatnonzero((view >= 0) & CAMERA.contains(0, pixels) & matched)
        noisy = pixels[seen] + rng.normal(0, NOISE_PX, (len(seen), 2))
        parts.append((seen, view[seen], noisy, np.full(len(seen), 1 / NOISE_PX)))
    tracks = Tracks.from_parts(parts).replace(xyz=xyz)
    return Bundle(poses, np.zeros(count, np.int64), CAMERA, tracks.select(tracks.lengths > 1))


def perturb(bundle, std=0.01, seed=1):
    """Add noise of `std` to a bundle's points and centres, and of `std / HEIGHT` radians to its rotations."""
    rng = np.random.default_rng(seed)
    poses = bundle.cam_from_world
    rotation_noise, centre_noise = rng.normal(0, std, (2, len(poses), 3))
    xyz = bundle.tracks.xyz + rng.normal(0, std, bundle.tracks.xyz.shape)
    poses = _perturb_poses(poses, rotation_noise / HEIGHT, centre_noise)
    return bundle.replace(cam_from_world=poses, tracks=bundle.tracks.replace(xyz=xyz))


def split_into_local_models(bundle):
    """Return a survey as a Scene of overlapping local models of up to 25 views, each noisy and in its own frame."""
    rng = np.random.default_rng(2)
    cells = np.rint(centres_of(bundle.cam_from_world)[:, :2] / SPACING)
    stride = 2 * REACH_CELLS
    blocks = (cells.max(0) // stride + 1).astype(int)
    models = []
    edges = []
    for block in np.ndindex(*blocks):
        middle = stride * np.array(block) + REACH_CELLS
        views = np.flatnonzero((np.abs(cells - middle) <= REACH_CELLS).all(1))
        if len(views) < 2:
            continue
        pairs = pairs_apart(len(views), (1, 2, 4, 5))
        edges.append(Edges.of(views[pairs], np.ones(len(pairs)), len(models)))
        models.append(_make_local_model(views, bundle.cam_from_world[views], rng))
    count = len(bundle.camera)
    names = np.arange(count).astype(str)
    views = Views.listed(names, names, names, np.tile(SIZE, (count, 1)), bundle.camera)
    return Scene(views, CAMERA, locals=tuple(models), edges=Edges.concatenate(edges))


def _make_local_model(views, poses, rng):
    scale = np.exp(rng.normal())
    rotation_noise = rng.normal(0, 0.001, (len(views), 3))
    centre_noise = rng.normal(0, 0.003, (len(views), 3))
    rotation = exp_rotation(rng.normal(size=3))
    local_from_world = scale * pose(rotation, rng.normal(size=3))
    poses = move_cameras(local_from_world, _perturb_poses(poses, rotation_noise, centre_noise))
    depth = np.full((len(views), 8, 8), scale * HEIGHT, np.float32)
    cameras = CAMERA.select(np.zeros_like(views))
    return LocalModel(views, poses, cameras, depth, np.ones_like(depth), "synthetic")


def _perturb_poses(poses, rotation_noise, centre_noise):
    return pose_at(exp_rotation(rotation_noise) @ poses[:, :, :3], centres_of(poses) + centre_noise)
