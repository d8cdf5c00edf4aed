"""An output folder is one consistent whole, wherever it is moved."""

import errno
import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from PIL import Image
from support import report

from recon import pipelines
from recon.core import InputError
from recon.geometry.poses import centres_of
from recon.pipelines.catalogue import installed
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.formats.ply import read_points
from recon.plugins.depth.stereo import Stereo
from recon.plugins.refine.schur import Schur

OTHER_MODEL = {"refine": "schur", "tracks": "sift"}


def edit_model(folder, change):
    model = pycolmap.Reconstruction(folder)
    change(model)
    model.write(folder)
    return read_model(folder)


def double_and_shift(model):
    model.transform(pycolmap.Sim3d(2.0, pycolmap.Rotation3d(), [10.0, 0.0, 0.0]))


def test_exports_of_an_earlier_model_go_and_the_users_files_stay(scene):
    out = scene / "recon"
    last = (scene / "images/000005.jpg").rename(scene.parent / "last.jpg")
    pipelines.run("gluemap-fast", scene, export=["splat", "ply", "colmap-text"])
    pipelines.export("tum", out)
    (out / "splat/trained.txt").write_text("mine")
    (out / "text/0/cameras.txt").write_text("edited")
    pipelines.run("gluemap-fast", scene)
    assert all((out / name).exists() for name in ("splat/sparse", "ply", "tum", "text"))  # the model is the same

    last.rename(scene / "images/000005.jpg")
    pipelines.run("gluemap-fast", scene)
    assert not [name for name in ("splat/sparse", "splat-names.json", "ply", "tum", "text") if (out / name).exists()]
    assert (out / "splat/trained.txt").read_text() == "mine"
    assert (out / "text-kept-1/0/cameras.txt").read_text() == "edited"
    assert (out / "text-kept-1/0/images.txt").exists()


def test_what_a_run_reads_from_the_output_folder_is_not_removed(tmp_path):
    options = {"source.rendered.views": 6, "source.rendered.width": 320}
    pipelines.run("gluemap-fast", tmp_path, tmp_path, use={"source": "rendered"}, options=options, export=["splat"])
    pipelines.run("gluemap-fast", tmp_path / "splat/images", tmp_path)
    assert [len(list((tmp_path / name).iterdir())) for name in ("images", "depth", "splat/images")] == [6, 6, 6]


def test_colmaps_frames_file_does_not_outlive_its_model(scene):
    sparse = scene / "recon/sparse/0"
    edit_model(sparse, double_and_shift)
    for name in ("cameras.bin", "images.bin", "points3D.bin"):
        (sparse / name).unlink()
    result = pipelines.run("gluemap-fast", scene)
    assert np.allclose(read_model(sparse).poses.cam_from_world, result.poses.cam_from_world)


def test_an_edited_model_is_the_one_exported(scene):
    out = scene / "recon"
    pipelines.export("kitti", out)
    edited = edit_model(out / "sparse/0", lambda model: (double_and_shift(model), model.deregister_frame(6)))
    for name in ("tum", "ply", "splat", "report"):
        pipelines.export(name, out)
    assert np.allclose(np.loadtxt(out / "tum/0.txt")[:, 1:4], centres_of(edited.poses.cam_from_world))
    assert np.allclose(read_points(out / "ply/0.ply"), edited.tracks.xyz, atol=1e-4)
    assert np.allclose(read_model(out / "splat/sparse/0").poses.cam_from_world, edited.poses.cam_from_world)
    assert report(out)["left_out"] == [{"name": "000005.jpg", "reason": "it was removed from sparse/"}]
    assert not (out / "kitti").exists()
    assert np.array_equal(read_model(out / "sparse/0").tracks.xyz, edited.tracks.xyz)


def test_an_edited_model_of_rotated_photos_keeps_its_fit(scene):
    shutil.rmtree(scene / "masks")
    for path in sorted((scene / "images").iterdir())[::3]:
        exif = Image.Exif()
        exif[274] = 6
        Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, quality=95, exif=exif)
    result = pipelines.run("gluemap-fast", scene)
    edited = edit_model(scene / "recon/sparse/0", double_and_shift)
    pipelines.export("colmap-text", scene / "recon")
    text = read_model(scene / "recon/text/0")
    assert (result.views.exif_orientation != 1).any() and text.bundle.errors.mean() < 0.5
    assert np.allclose(text.poses.cam_from_world, edited.poses.cam_from_world)


@pytest.mark.parametrize(("file", "name"), [("images/000003.jpg", "000003.jpg"), ("masks/000001.png", "000001.jpg")])
def test_a_changed_photo_or_mask_is_refused_by_name(scene, file, name):
    Image.open(scene / file).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(scene / file)
    with pytest.raises(InputError, match=f"^{name}.* changed after the run"):
        pipelines.export("splat", scene / "recon")
    assert not (scene / "recon/splat").exists()


def test_a_later_export_has_the_runs_tools_and_options(scene, monkeypatch):
    out = scene / "recon"
    asked = set()
    estimate = Stereo.estimate
    options = {"depth.stereo.megapixels": 0.01, "export.dense.agreeing": 0}
    pipelines.run("gluemap-fast", scene, options=options, export=["dense"])
    written = (out / "dense/0.ply").read_bytes()
    shutil.rmtree(out / ".recon/cache")
    monkeypatch.setattr(Stereo, "estimate", lambda tool, *rest: asked.add(tool.megapixels) or estimate(tool, *rest))
    pipelines.export("dense", out)
    assert asked == {0.01} and (out / "dense/0.ply").read_bytes() == written
    pipelines.export("dense", out, options={"export.dense.agreeing": 3})
    assert asked == {0.01} and (out / "dense/0.ply").stat().st_size < len(written)


def test_an_export_does_without_tools_that_it_does_not_use(scene):
    pipelines.run("gluemap-fast", scene, depth=scene / "depth")
    shutil.rmtree(scene / "depth")
    pipelines.export("ply", scene / "recon")
    assert len(read_points(scene / "recon/ply/0.ply")) > 100
    with pytest.raises(InputError, match="depth"):
        pipelines.export("dense", scene / "recon")


def test_a_text_export_that_runs_out_of_space_is_an_error(scene):
    resource = pytest.importorskip("resource")
    out = scene / "recon"
    pipelines.export("colmap-text", out)
    before = {path: path.read_bytes() for path in (out / "text/0").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, before.values())) - 100, limits[1]))
    try:
        with pytest.raises(InputError, match=os.strerror(errno.EFBIG)):
            pipelines.export("colmap-text", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path: path.read_bytes() for path in (out / "text/0").iterdir()} == before


def test_a_folder_that_moved_with_its_scene_works_where_it_is(scene, tmp_path, monkeypatch):
    pipelines.run("gluemap-fast", scene, depth=scene / "depth")
    moved = shutil.copytree(scene, tmp_path / "moved", copy_function=shutil.copyfile)
    shutil.rmtree(scene)
    stored = pipelines.load(moved / "recon")
    assert stored.extras["run"]["input"] == str(moved)
    pipelines.export("dense", moved / "recon")
    monkeypatch.setattr(Schur, "run", lambda *_: pytest.fail("the cache was not used"))
    again = pipelines.run("gluemap-fast", moved, depth=moved / "depth")
    assert again.views.path.tolist() == stored.views.path.tolist() == sorted(map(str, (moved / "images").iterdir()))
    assert (moved / "recon/dense/0.ply").exists()


def test_a_folder_that_moved_alone_finds_its_scene(scene, tmp_path):
    pipelines.run("gluemap-fast", scene)
    out = (scene / "recon").rename(tmp_path / "elsewhere")
    pipelines.export("openmvs", out)
    assert pipelines.load(out).extras["run"]["input"] == str(scene)
    assert len(list((out / "openmvs/images").glob("*.jpg"))) == 6


def test_the_next_command_finishes_a_swap_that_was_killed_at_any_rename(scene, tmp_path, monkeypatch):
    pipelines.run("gluemap-fast", scene, use=OTHER_MODEL)  # for the cache
    pipelines.run("gluemap-fast", scene, export=["ply"])
    (scene / "recon/sparse/0/notes.txt").write_text("mine")

    def die_at(method, countdown):
        def rename(source, target):
            if "cache" not in source.parts and source.suffix != ".partial" and not next(countdown):
                raise KeyboardInterrupt
            return method(source, target)

        return rename

    for renames in itertools.count():
        copy = shutil.copytree(scene, tmp_path / str(renames))
        with monkeypatch.context() as patch:
            countdown = itertools.count(renames, -1)
            for name in ("rename", "replace"):
                patch.setattr(Path, name, die_at(getattr(Path, name), countdown))
            try:
                pipelines.run("gluemap-fast", copy, use=OTHER_MODEL)
                break
            except KeyboardInterrupt:
                pass
        out = copy / "recon"
        pipelines.export("tum", out)
        assert np.allclose(np.loadtxt(out / "tum/0.txt")[:, 1:4], centres_of(read_model(out).poses.cam_from_world))
        assert (out / "sparse/0/notes.txt").read_text() == "mine" and not (out / "ply").exists()
    assert renames > 5


@pytest.fixture
def released(tmp_path):
    """Five photos and a mask, with the recon/ that version 0.1.0 made elsewhere, less its cache and its page."""
    shutil.unpack_archive(Path(__file__).with_name("format-1-folder.zip"), tmp_path)
    return tmp_path / "recon"


def test_every_export_works_from_a_folder_of_format_1(released):
    before = report(released)
    model = read_model(released)
    for name in installed().stages["export"]:
        pipelines.export(name, released)
    facts = report(released)
    assert before.keys() <= facts.keys() and facts["verdict"] in ("sound", "partial")
    assert (facts["registered"], facts["points"]) == (before["registered"], before["points"])
    for folder in ("sparse/0", "text/0", "splat/sparse/0", "openmvs/sparse"):
        assert np.allclose(read_model(released / folder).poses.cam_from_world, model.poses.cam_from_world)
    assert np.allclose(read_points(released / "ply/0.ply"), model.tracks.xyz, atol=1e-4)
    assert len(read_points(released / "dense/0.ply")) > 1000
    assert len(json.loads((released / "nerfstudio/transforms.json").read_text())["frames"]) == 5
    assert len(np.loadtxt(released / "kitti/0.txt")) == len(np.loadtxt(released / "tum/0.txt")) == 5


def test_a_folder_of_format_1_notices_changes_too(released):
    shutil.copyfile(released.parent / "images/000000.jpg", released.parent / "images/000004.jpg")
    with pytest.raises(InputError, match=r"^000004\.jpg changed"):
        pipelines.export("ply", released)
    (released.parent / "images/000004.jpg").unlink()
    pipelines.run("gluemap-fast", released.parent)
    assert not (released / "tum").exists()
