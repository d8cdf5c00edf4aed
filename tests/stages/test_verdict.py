"""The assessment: models that unmodelled distortion has bent, covariances, and advice."""

import numpy as np
import pytest
from PIL import Image
from support import report, rotation_errors, synthetic_bundle

from recon import pipelines
from recon.core import Cameras, Poses, Scene, Views
from recon.geometry import solver
from recon.geometry.solver import NormalEquations
from recon.pipelines.testing import running_on
from recon.plugins.source.rendered import Rendered
from recon.plugins.source.rendered.drawing import draw, simulate_sensor


def render_with_barrel_distortion(folder, **options):
    """Render a walk with k1 = -0.1, and return its true poses."""
    room, poses = Rendered(**options).layout()
    for index, pose in enumerate(poses):
        image = draw(room, Cameras.known((480, 360), [432, 432, 240, 180, -0.1]), pose)[0]
        pixels = simulate_sensor(image, 2, 0.6, 0.2, np.random.default_rng(index))
        Image.fromarray(pixels).save(folder / f"{index:06d}.jpg", quality=90)
    return poses


def test_a_camera_for_each_view_does_not_bend_a_walk(tmp_path):
    truth = render_with_barrel_distortion(tmp_path, views=30, overlap=0.75, seed=1)
    scene = pipelines.run("gluemap-fast", tmp_path, options={"source.auto.cameras": "each"})
    assert np.median(rotation_errors(scene.poses.cam_from_world, truth)) < 1


def test_the_views_of_a_bent_model_are_flagged(tmp_path):
    truth = render_with_barrel_distortion(tmp_path, views=12, seed=2)
    scene = pipelines.run("gluemap-fast", tmp_path, options={"source.auto.camera_model": "SIMPLE_PINHOLE"})
    facts = report(tmp_path / "recon")
    wrong = rotation_errors(scene.poses.cam_from_world, truth) > 5
    assert wrong.any()
    assert all(facts["views"][row]["flag"] for row in np.flatnonzero(wrong))
    assert "distortion" in " ".join(facts["advice"])


def test_a_covariance_is_exact_where_conjugate_gradients_do_not_converge(monkeypatch):
    monkeypatch.setattr(solver, "_MAX_EXACT_BAND_OPERATIONS", 0)
    size = 6000  # unknowns in a chain, fixed at one end: the last one's variance is the chain's length
    equations = NormalEquations(size)
    links = np.column_stack([np.arange(size) - 1, np.arange(size)])
    equations.add_blocks(links, links, np.tile([[0.5, -0.5], [-0.5, 0.5]], (size, 1, 1)))
    last_unknown = np.eye(1, size, size - 1)[0]
    assert equations.solve(last_unknown, 0)[-1] == pytest.approx(size, rel=1e-3)


@pytest.mark.parametrize("note", ["", "it is black"])
def test_advice_for_an_unregistered_image_fits_its_cause(tmp_path, note):
    bundle = synthetic_bundle(0, noise=0.2)
    names = [f"{index}.jpg" for index in range(9)]
    views = Views.listed(names, names, names, np.tile([640, 480], (9, 1)), np.zeros(9, int))
    poses = Poses.of(bundle.cam_from_world[[*range(8), 0]], np.array([0] * 8 + [-1]))
    scene = Scene(views, bundle.cameras, poses=poses, tracks=bundle.tracks)
    if note:
        scene = scene.noting(note, 8)
    with running_on(tmp_path) as context:
        assessment = context.stage("assess", "auto").run(scene, context).assessment
    assert assessment.verdict == "partial"
    if note:
        assert not assessment.advice
    else:
        assert "8.jpg" in assessment.advice[0]
        assert "never been run" in assessment.advice[1]
