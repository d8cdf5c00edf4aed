"""Problems of any size, with known truth and no images."""

import numpy as np

from recon.core import Cameras, Edges, LocalModel, Scene, Tracks, Views
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import pairs_apart
from recon.geometry.poses import centres_of, exp_rotation, invert, move_cameras, pose, pose_at, transform

SIZE = 1000, 750
CAMERA = Cameras.known(SIZE, [900, 900, 500, 375], "SIMPLE_PINHOLE", 0.1)
HEIGHT = 4.0


def survey(count, points=60, seed=0):
    """A flight in rows over rough ground. Each view starts `points` tracks, with half a pixel of noise."""
    rng, side = np.random.default_rng(seed), int(np.ceil(count**0.5))
    row, column = np.divmod(np.arange(count), side)
    places = np.column_stack([np.where(row % 2, side - 1 - column, column), row])
    centres = np.column_stack([places * 1.2, np.zeros(count)]) + rng.normal(0, 0.15, (count, 3))
    poses = pose_at(exp_rotation(rng.normal(0, 0.1, (count, 3))), centres)
    home = np.repeat(np.arange(count), points)
    rays = CAMERA.rays(0, rng.random((len(home), 2)) * SIZE)
    xyz = transform(invert(poses)[home], rays * rng.uniform(0.7, 1.3, (len(home), 1)) * HEIGHT)

    grid, parts = np.full((side + 4, side + 4), -1), []
    grid[tuple(places.T + 2)] = np.arange(count)
    for step in np.ndindex(5, 5):
        view = grid[tuple((places[home] + step).T)]
        pixels = CAMERA.project(0, transform(poses[view], xyz))
        seen = np.flatnonzero(
            (view >= 0) & CAMERA.contains(0, pixels) & ((view == home) | (rng.random(len(home)) < 0.5))
        )
        parts.append((seen, view[seen], pixels[seen] + rng.normal(0, 0.5, (len(seen), 2)), np.full(len(seen), 2.0)))
    tracks = Tracks.from_parts(parts).replace(xyz=xyz)
    return Bundle(poses, np.zeros(count, np.int64), CAMERA, tracks.select(tracks.lengths > 1))


def shaken(bundle, amount=0.01, seed=1):
    rng, poses = np.random.default_rng(seed), bundle.cam_from_world
    turns, shifts = rng.normal(0, amount, (2, len(poses), 3))
    tracks = bundle.tracks.replace(xyz=bundle.tracks.xyz + rng.normal(0, amount, bundle.tracks.xyz.shape))
    return bundle.replace(
        cam_from_world=pose_at(exp_rotation(turns / 4) @ poses[:, :, :3], centres_of(poses) + shifts), tracks=tracks
    )


def in_pieces(bundle):
    """The survey as overlapping local models of up to 25 views, each a little wrong in a frame of its own."""
    count, rng, models, edges = len(bundle.camera), np.random.default_rng(2), [], []
    places = np.rint(centres_of(bundle.cam_from_world)[:, :2] / 1.2)
    for x, y in np.ndindex(*(places.max(0) // 4 + 1).astype(int)):
        views = np.flatnonzero((np.abs(places - [4 * x + 2, 4 * y + 2]) <= 2).all(1))
        if len(views) < 2:
            continue
        scale, poses = np.exp(rng.normal()), bundle.cam_from_world[views]
        poses = pose_at(
            exp_rotation(rng.normal(0, 0.001, (len(views), 3))) @ poses[:, :, :3],
            centres_of(poses) + rng.normal(0, 0.003, (len(views), 3)),
        )
        poses = move_cameras(scale * pose(exp_rotation(rng.normal(size=3)), rng.normal(size=3)), poses)
        depth = np.full((len(views), 8, 8), scale * HEIGHT, np.float32)
        pairs = pairs_apart(len(views), (1, 2, 4, 5))
        edges.append(Edges.of(views[pairs], np.ones(len(pairs)), len(models)))
        models.append(LocalModel(views, poses, CAMERA.select(0 * views), depth, np.ones_like(depth), "synthetic"))
    names = np.arange(count).astype(str)
    views = Views.listed(names, names, names, np.tile(SIZE, (count, 1)), bundle.camera)
    return Scene(views, CAMERA, locals=tuple(models), edges=Edges.concatenate(edges))
