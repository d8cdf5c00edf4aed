"""Models that the lens has bent, covariances, and advice."""

import numpy as np
import pytest
from PIL import Image
from support import report, rotation_errors, synthetic_bundle

from recon import pipelines
from recon.core import Cameras, Poses, Scene, Views
from recon.geometry import linear
from recon.geometry.solver import NormalEquations
from recon.pipelines.testing import running_on
from recon.plugins.source.rendered import Rendered
from recon.plugins.source.rendered.drawing import draw, photographed


def through_barrel(folder, **options):
    """Renders a walk with k1 = -0.1, and returns its true poses."""
    room, poses = Rendered(**options).layout()
    for index, pose in enumerate(poses):
        image = draw(room, Cameras.known((480, 360), [432, 432, 240, 180, -0.1]), pose)[0]
        pixels = photographed(image, 2, 0.6, 0.2, np.random.default_rng(index))
        Image.fromarray(pixels).save(folder / f"{index:06d}.jpg", quality=90)
    return poses


def test_a_camera_for_each_view_does_not_bend_a_walk(tmp_path):
    truth = through_barrel(tmp_path, views=30, overlap=0.75, seed=1)
    scene = pipelines.run("gluemap-fast", tmp_path, options={"source.auto.cameras": "each"})
    assert np.median(rotation_errors(scene.poses.cam_from_world, truth)) < 1


def test_the_views_of_a_bent_model_are_flagged(tmp_path):
    truth = through_barrel(tmp_path, views=12, seed=2)
    scene = pipelines.run("gluemap-fast", tmp_path, options={"source.auto.camera_model": "SIMPLE_PINHOLE"})
    facts, wrong = report(tmp_path / "recon"), rotation_errors(scene.poses.cam_from_world, truth) > 5
    assert wrong.any() and all(facts["views"][row]["flag"] for row in np.flatnonzero(wrong))
    assert "distortion" in " ".join(facts["advice"])


def test_a_covariance_is_exact_where_conjugate_gradients_do_not_converge(monkeypatch):
    monkeypatch.setattr(linear, "_DIRECT_WORK", 0)
    size = 6000  # unknowns in a chain, held at one end: the last one's variance is the chain's length
    equations, links = NormalEquations(size), np.column_stack([np.arange(size) - 1, np.arange(size)])
    equations.add_blocks(links, links, np.tile([[0.5, -0.5], [-0.5, 0.5]], (size, 1, 1)))
    assert equations.solve(np.eye(1, size, size - 1)[0], 0)[-1] == pytest.approx(size, rel=1e-3)


@pytest.mark.parametrize("note", ["", "it is black"])
def test_advice_for_an_unregistered_image_fits_its_cause(tmp_path, note):
    bundle, names = synthetic_bundle(0, noise=0.2), [f"{index}.jpg" for index in range(9)]
    views = Views.listed(names, names, names, np.tile([640, 480], (9, 1)), np.zeros(9, int))
    poses = Poses.of(bundle.cam_from_world[[*range(8), 0]], np.array([0] * 8 + [-1]))
    scene = Scene(views, bundle.cameras, poses=poses, tracks=bundle.tracks)
    with running_on(tmp_path) as context:
        found = context.stage("assess", "auto").run(scene.noting(note, 8) if note else scene, context).assessment
    assert found.verdict == "partial"
    if note:
        assert not found.advice
    else:
        assert "8.jpg" in found.advice[0] and "never been run" in found.advice[1]
