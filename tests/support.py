"""Scenes with known truth, and ways to compare with it."""

import json
import subprocess
import sys

import av
import numpy as np
from PIL import Image

from recon import pipelines
from recon.core import Cameras, Tracks
from recon.geometry.bundle import Bundle
from recon.geometry.metrics import auc, pair_errors
from recon.geometry.poses import (
    align_cameras,
    centres_of,
    exp_rotation,
    move_cameras,
    nearest_rotation,
    pose_at,
    rotation_angle,
    transform,
)
from recon.pipelines.testing import render as render
from recon.pipelines.testing import true_poses
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.formats.colmap_writing import write_model

RECON = [sys.executable, "-c", "from recon.cli.main import main; main()"]


def recon(*arguments, **keywords):
    """The command line, in a process of its own."""
    return subprocess.run([*RECON, *map(str, arguments)], capture_output=True, text=True, check=False, **keywords)


def report(out):
    return json.loads((out / "report.json").read_text())


def score(scene, folder, degrees=5):
    """The AUC of a Scene's largest model against the truth of a scene folder."""
    poses = np.where((scene.poses.component == 0)[:, None, None], scene.poses.cam_from_world, np.nan)
    return auc(pair_errors(poses, true_poses(scene.views, folder)), degrees)


def rotation_errors(estimate, truth):
    """Degrees for each view, after aligning the half that agrees best."""
    turns = truth[:, :, :3].swapaxes(1, 2) @ estimate[:, :, :3]
    apart = rotation_angle(turns[:, None], turns)
    apart = apart[np.median(apart, axis=1).argmin()]
    return rotation_angle(turns, nearest_rotation(turns[apart <= np.median(apart)].sum(0)))


def worst_step(scene, folder):
    """Round a loop, the largest error in metres of the step from one view to the next."""
    truth = true_poses(scene.views, folder)
    aligned = move_cameras(align_cameras(scene.poses.cam_from_world, truth), scene.poses.cam_from_world)
    errors = centres_of(aligned) - centres_of(truth)
    return np.linalg.norm(errors - np.roll(errors, 1, axis=0), axis=1).max()


def assert_same_model(first, second):
    assert first.views.name.tolist() == second.views.name.tolist()
    assert (first.poses.component == second.poses.component).all()
    posed = first.poses.posed
    assert rotation_angle(*(s.poses.cam_from_world[posed, :, :3] for s in (first, second))).max() < 0.01


def run_steps(steps, folder, out, **keywords):
    """Run a pipeline of these steps."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "steps.toml").write_text(f"steps = {json.dumps(steps.split())}")
    return pipelines.run(out / "steps.toml", folder, out, **keywords)


def random_poses(rng, count):
    return pose_at(exp_rotation(rng.normal(size=(count, 3))), rng.normal(size=(count, 3)))


def synthetic_bundle(seed, views=8, points=200, params=(500, 500, 320, 240), model="auto", noise=0.0):
    """Cameras that all see a cloud of points."""
    rng = np.random.default_rng(seed)
    poses = pose_at(exp_rotation(rng.normal(size=(views, 3)) * 0.25), np.zeros((views, 3)))
    poses[:, :, 3] = rng.normal(size=(views, 3)) * 0.3 + [0, 0, 5]
    xyz, cameras = rng.uniform(-1.5, 1.5, (points, 3)), Cameras.known((640, 480), params, model, 0.5)
    point, view = np.repeat(np.arange(points), views), np.tile(np.arange(views), points)
    pixels = cameras.project(0, transform(poses[view], xyz[point])) + noise * rng.normal(size=(len(view), 2))
    tracks = Tracks.from_labels(point, view, pixels, np.ones(len(view))).replace(xyz=xyz)
    return Bundle(poses, np.zeros(views, np.int64), cameras, tracks)


def shaken(bundle, seed, amount=0.01):
    rng = np.random.default_rng(seed)
    poses = exp_rotation(rng.normal(size=(len(bundle.camera), 3)) * amount) @ bundle.cam_from_world
    tracks = bundle.tracks.replace(xyz=bundle.tracks.xyz + rng.normal(size=bundle.tracks.xyz.shape) * amount)
    return bundle.replace(cam_from_world=poses, tracks=tracks)


def resave(folder, change):
    """Replace each image by what `change(image, index, path)` saves."""
    for index, path in enumerate(sorted(folder.iterdir())):
        image = Image.open(path).copy()
        path.unlink()
        change(image, index, path)


def shuffled(folder):
    """A rendered scene with its images renamed in a random order."""
    truth = read_model(folder / "truth")
    names = np.array([f"s{index:02d}.jpg" for index in np.random.default_rng(0).permutation(len(truth.views))])
    for old, new in zip(truth.views.name.tolist(), names.tolist(), strict=True):
        for kind, suffix in (("images", ".jpg"), ("depth", ".png")):
            (folder / kind / old).with_suffix(suffix).rename((folder / kind / new).with_suffix(suffix))
    write_model(folder / "truth", truth.bundle, names)
    return folder


def write_video(path, frames, times=None, rotation=0):
    """RGB arrays as an H.264 file, at 30 a second or at `times` in milliseconds."""
    from fractions import Fraction

    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "18", "preset": "ultrafast"})
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            if not index:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = times[index] if times else round(index * 1000 / 30), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def frames_in(folder):
    return [np.asarray(Image.open(path)) for path in sorted((folder / "images").iterdir())]
