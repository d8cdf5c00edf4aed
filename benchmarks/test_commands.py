"""What users wait for, through the command line and through Python."""

import os

import pytest
from PIL import Image

from recon import pipelines
from recon.pipelines.catalogue import installed

PHOTOS = {
    "10": {"views": 10},
    "200": {"views": 200, "loop": True},
    "1000": {"views": 1000, "loop": True},
    "2000": {"views": 2000, "loop": True},
}


def record_accuracy(benchmark, out, scene):
    """Add a run's scores against the truth to the results, and require that every image is registered."""
    benchmark.extra_info |= pipelines.evaluate(out, scene / "truth")
    assert benchmark.extra_info["registered"] == benchmark.extra_info["images"]


@pytest.mark.parametrize("word", ["--help", "plugins", "pipelines"])
def test_listing(command, word):
    command(word, rounds=5)


def test_first_run(command, tmp_path):
    command("demo", tmp_path / "demo", env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")})


def test_later_run(command, tmp_path):
    command("demo", tmp_path)


@pytest.mark.parametrize("size", PHOTOS)
def test_photos(benchmark, command, rendered, size):
    scene = rendered(**PHOTOS[size])
    command("pipeline", "gluemap-fast", scene, "--fresh")
    record_accuracy(benchmark, scene / "recon", scene)


def test_24_megapixels(benchmark, command, rendered, tmp_path):
    scene = rendered(views=50, width=1416)
    for path in (scene / "images").iterdir():
        Image.open(path).resize((5664, 4248)).save(tmp_path / path.name, quality=92)
    command("pipeline", "gluemap-fast", tmp_path)
    record_accuracy(benchmark, tmp_path / "recon", scene)


@pytest.mark.parametrize("frames", [300, 3000])
def test_video(benchmark, command, rendered, frames):
    scene = rendered(views=frames, overlap=0.98, heading=30)
    command("pipeline", "grf", scene)
    record_accuracy(benchmark, scene / "recon", scene)


@pytest.mark.parametrize("size", ["10", "200"])
@pytest.mark.parametrize("name", ["gluemap-fast", "gluemap", "epo", "colmap", "glomap"])
def test_pipeline_in_python(benchmark, once, rendered, tmp_path, name, size):
    scene = rendered(**PHOTOS[size])
    result = once(pipelines.run, name, scene, tmp_path)
    benchmark.extra_info["groups"] = len(result.locals)
    record_accuracy(benchmark, tmp_path, scene)


@pytest.mark.parametrize("size", ["10", "1000"])
class TestAfterARun:
    @pytest.fixture
    def out(self, rendered, size):
        scene = rendered(**PHOTOS[size])
        pipelines.run("gluemap-fast", scene)
        return scene / "recon"

    def test_resume(self, command, out):
        command("pipeline", "gluemap-fast", out.parent)

    def test_evaluate(self, command, out):
        command("evaluate", out, out.parent / "truth")

    @pytest.mark.parametrize("name", installed().stages["export"])
    def test_export(self, command, out, name):
        command("export", name, out)


@pytest.mark.parametrize(("name", "scene"), [("grf", "kitti00"), ("gluemap-fast", "castle"), ("gluemap", "castle")])
def test_real(benchmark, command, scenes, tmp_path, name, scene):
    command("pipeline", name, scenes / scene, "--out", tmp_path)
    record_accuracy(benchmark, tmp_path, scenes / scene)


@pytest.mark.parametrize("optimizer", ["lm", "adamw"])
def test_epo_from_vggt(benchmark, command, scenes, tmp_path, optimizer):
    advice = installed().build("refine", "epo", {"optimizer": optimizer}).missing()
    if advice:
        pytest.skip(advice)
    scene = scenes / "kitchen"
    option = f"refine.epo.optimizer={optimizer}"
    command("pipeline", "epo", scene, "--from", scene / "vggt", "--out", tmp_path, "--set", option)
    record_accuracy(benchmark, tmp_path, scene)
