"""Running again in an output folder: after a change, a kill or a full disk, and beside the user's own files."""

import errno
import multiprocessing
import shutil
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import RECON, assert_same_model

from recon import pipelines
from recon.core import InputError
from recon.pipelines.digests import digest
from recon.pipelines.output import OutputFolder
from recon.pipelines.packing import pack, unpack
from recon.plugins.cluster.mst import Mst
from recon.plugins.export.report import Report
from recon.plugins.features.sift import Sift
from recon.plugins.matcher.nearest import Nearest
from recon.plugins.refine.schur import Schur

leaves = (
    st.none() | st.integers() | st.text() | arrays(st.sampled_from(["f4", "i8", "?", "U3"]), array_shapes(min_side=0))
)
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner))


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def count_calls(monkeypatch, cls, method):
    calls, original = [], getattr(cls, method)
    monkeypatch.setattr(cls, method, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


@given(values, st.integers(0))
def test_packing_keeps_values_and_notices_damage(value, place):
    data = bytearray(pack(value))
    assert digest(unpack(data)) == digest(value)
    with pytest.raises(ValueError, match=r"cut short|damaged"):
        unpack(data[: place % len(data)])


def test_spawned_processes_give_the_same_model(room, finished, tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert_same_model(pipelines.run("gluemap-fast", room, tmp_path, executor=executor), pipelines.load(finished))


def test_a_late_option_redoes_only_the_late_steps(room, out, monkeypatch):
    early, late = count_calls(monkeypatch, Mst, "run"), count_calls(monkeypatch, Schur, "run")
    pipelines.run("gluemap-fast", room, out)
    assert (len(early), len(late)) == (0, 0)
    pipelines.run("gluemap-fast", room, out, options={"refine.schur.iterations": 20})
    assert (len(early), len(late)) == (0, 1)
    pipelines.run("gluemap-fast", room, out, fresh=True)
    assert (len(early), len(late)) == (1, 2)


def test_an_added_photo_reuses_the_others_work(photos, tmp_path, monkeypatch):
    last = (photos / "000009.jpg").rename(tmp_path / "000009.jpg")
    pipelines.run("gluemap-fast", photos)
    last.rename(photos / last.name)
    features, matches = count_calls(monkeypatch, Sift, "extract"), count_calls(monkeypatch, Nearest, "match")
    assert pipelines.run("gluemap-fast", photos).poses.posed.sum() == 10
    assert [call[1].name for call in features] == [last.name]
    assert sum(last.name not in (call[1].name, call[2].name) for call in matches) <= 2


def test_damaged_cache_entries_are_recomputed(room, finished, out):
    for index, file in enumerate(path for path in (out / ".recon/cache").rglob("*") if path.is_file()):
        file.write_bytes(file.read_bytes()[:-1] + b"?" if index % 2 else b"")
    assert_same_model(pipelines.run("gluemap-fast", room, out), pipelines.load(finished))


@pytest.mark.parametrize("entries", [5, 60])
def test_a_killed_run_resumes_to_the_same_model(room, finished, tmp_path, entries):
    with subprocess.Popen([*RECON, "pipeline", "gluemap-fast", room, "--out", tmp_path]) as process:
        while process.poll() is None and len(list(tmp_path.glob(".recon/cache/*/*"))) < entries:
            time.sleep(0.005)
        process.kill()
    assert_same_model(pipelines.run("gluemap-fast", room, tmp_path), pipelines.load(finished))


def fail_with_full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_is_not_blamed_on_the_photos(room, tmp_path, monkeypatch):
    monkeypatch.setattr("recon.pipelines.cache.write_atomically", fail_with_full_disk)
    with pytest.raises(InputError, match=r"^Cannot write to .*cache: No space left"):
        pipelines.run("gluemap-fast", room, tmp_path)


def test_a_full_disk_leaves_the_last_model_whole(room, out, monkeypatch):
    before = (out / "sparse/0/images.bin").read_bytes()
    monkeypatch.setattr(Report, "write", fail_with_full_disk)
    with pytest.raises(InputError, match="No space left"):
        pipelines.run("gluemap-fast", room, out, use={"tracks": "sift"})
    assert (out / "sparse/0/images.bin").read_bytes() == before


def test_a_second_run_at_once_is_refused(room, out):
    with OutputFolder(out).locked(), pytest.raises(InputError, match="Another run"):
        pipelines.run("gluemap-fast", room, out)


@pytest.mark.parametrize("name", ["sparse/0/images.bin", "report.html", "scene.recon", "sparse"])
def test_the_users_files_are_never_written_over(room, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="was not made by recon"):
        pipelines.run("gluemap-fast", room, tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_files_added_beside_the_results_stay(room, out):
    (out / "sparse/0/notes.txt").write_text("mine")
    pipelines.run("gluemap-fast", room, out)
    assert (out / "sparse/0/notes.txt").read_text() == "mine"


def test_the_stored_scene_is_the_returned_one(room, out):
    returned, stored = pipelines.run("gluemap-fast", room, out), pipelines.load(out)
    assert np.array_equal(returned.tracks.xyz, stored.tracks.xyz)
    assert digest(returned) == digest(stored)


def test_a_scene_stored_in_format_1_opens_whole(tmp_path):
    shutil.copyfile(Path(__file__).with_name("format-1.recon"), tmp_path / "scene.recon")
    scene = pipelines.load(tmp_path)
    assert (len(scene.poses.models[0]), len(scene.locals), len(scene.tracks)) == (4, 1, 50)
    assert scene.bundle.errors.mean() < 0.3 and scene.candidates.confidence.any() and len(scene.edges)
    pipelines.export("tum", tmp_path)
    assert len((tmp_path / "tum/0.txt").read_text().splitlines()) == 4
