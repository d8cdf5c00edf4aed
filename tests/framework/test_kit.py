"""Every built-in stage keeps its contract, and the kit tells those that do not."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import frames_in, write_video

from recon import pipelines
from recon.core import Backbone, Refiner
from recon.geometry.poses import invert
from recon.pipelines.catalogue import installed
from recon.pipelines.testing import check_stage, kit_scene
from recon.pipelines.testing.matrix import ready
from recon.pipelines.testing.rough import true_depth
from recon.plugins.common.formats.colmap_reading import read_model


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in installed().stages for name in ready(kind)])
def test_built_in(kind, name, tmp_path):
    scene = kit_scene()
    options = {}
    if name == "video":
        scene = write_video(tmp_path / "clip.mp4", frames_in(scene))
    if name == "model":
        pipelines.run("gluemap-fast", scene, tmp_path)
    if name == "saved":
        truth = read_model(scene / "truth")
        options = {"folder": tmp_path}
        for image, pose in zip(truth.views.name.tolist(), truth.poses.cam_from_world, strict=True):
            content = {
                "extrinsic": pose,
                "depth": true_depth(scene, image),
                "intrinsic": np.eye(3) * truth.cameras.focal,
            }
            np.savez((tmp_path / image).with_suffix(".npz"), **content)
    options = {"files": {"folder": scene / "depth"}, "model": {"path": tmp_path}}.get(name, options)
    check_stage(installed().build(kind, name, options), scene=scene)


@dataclass(frozen=True)
class Faulty(Refiner):
    fault: str

    def run(self, scene, context):
        poses = scene.poses.cam_from_world
        if self.fault == "changed its input":
            scene.tracks.weight[0] = 7
        if self.fault == "worker":
            context.map("work", lambda _: 0, [()])
        if self.fault == "random":
            return scene.replace(extras={"faulty": np.random.default_rng().random(3)})
        poses = {"cam_from_world": invert(poses), "malformed": 2 * poses}.get(self.fault, poses)
        return scene.replace(poses=scene.poses.replace(cam_from_world=poses))


@pytest.mark.parametrize("fault", ["changed its input", "worker", "random", "cam_from_world", "malformed"])
def test_a_faulty_step(fault):
    with pytest.raises(AssertionError, match=f"Faulty breaks.*{fault}"):
        check_stage(Faulty(fault))


@dataclass(frozen=True)
class Rescaled(Backbone):
    def reconstruct(self, group, context):
        model = context.stage("backbone", "geometric").reconstruct(group, context)
        return model.replace(depth=model.depth / 1000)


def test_a_faulty_tool():
    with pytest.raises(AssertionError, match="depth does not agree"):
        check_stage(Rescaled())
