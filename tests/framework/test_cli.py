"""The `recon` command, run as a user would."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import recon


def test_the_demo_reconstructs_and_evaluate_agrees(tmp_path):
    done = recon("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Registered 16 of 16 views" in done.stdout
    figures = json.loads(recon("evaluate", tmp_path / "recon-demo/sparse/0", tmp_path / "recon-demo/truth").stdout)
    assert figures["auc@1"] > 95
    assert f"AUC@1 {figures['auc@1']}" in done.stdout
    out = tmp_path.resolve() / "recon-demo"
    assert f"Exported colmap to {out / 'sparse/0'}\n" in done.stdout
    assert f"Exported report to {out / 'report.html'}\n" in done.stdout


@pytest.mark.parametrize(
    ("command", "text"), [("--version", "recon 0."), ("pipelines", "gluemap-fast: "), ("plugins", "local_size=24")]
)
def test_listings(command, text):
    assert text in recon(command).stdout


def test_listing_plugins_imports_nothing_heavy():
    code = "import sys; from recon.cli.listing import plugins; plugins(); print(*sys.modules, file=sys.stderr)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr.split()
    assert not {"torch", "numba", "pycolmap", "av", "distributed"} & set(modules)


def test_kernels_run_where_no_folder_can_keep_them():
    code = "import numpy, recon.core; print(recon.core.Cameras.guessed((8, 6)).project(0, numpy.eye(3)[2:]))"
    nowhere = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, env=nowhere)
    assert done.stdout == "[[4. 3.]]\n" and "NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.parametrize(("count", "status", "message"), [(0, 2, "no images"), (1, 2, "only one"), (3, 1, "share")])
def test_hopeless_input_gets_one_sentence(tmp_path, count, status, message):
    for index in range(count):
        noise = np.random.default_rng(index).integers(0, 255, (30, 40), np.uint8)
        Image.fromarray(noise).resize((320, 240)).save(tmp_path / f"{index}.png")
    done = recon("pipeline", "gluemap-fast", tmp_path)
    assert done.returncode == status
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("model", "message"), [("pi3", "no adaptable model 'pi3'"), ("", "recon models install da3")])
def test_adapting_needs_an_installed_model_that_can_be_adapted(room, tmp_path, model, message):
    options = "--teacher", room / "depth", "--out", tmp_path / "lora.safetensors", "--model", model
    done = recon("models", "adapt", room, *options)
    assert done.returncode == 2 and message in done.stderr


def test_file_names_are_not_read_as_markup(photos):
    (photos / "[bold]x[].jpg").write_text("not an image")
    done = recon("pipeline", "gluemap-fast", photos)
    assert "Did not register [bold]x[].jpg: it cannot be read" in done.stdout
    assert (photos / "recon/sparse/0/images.bin").exists()


def test_a_later_export_works_after_the_folder_has_moved(finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "moved")
    assert recon("export", "tum", out).returncode == 0
    assert np.loadtxt(out / "tum/0.txt").shape == (10, 8)
    assert "no finished run" in recon("export", "tum", tmp_path).stderr


def test_the_threads_option_reaches_the_run(room, tmp_path):
    done = recon("pipeline", "gluemap-fast", room, "--out", tmp_path, "--threads", 0)
    assert done.returncode == 2 and "threads" in done.stderr and "Traceback" not in done.stderr
