"""Pipelines, and the user's changes to them, are checked before any work is done."""

import pytest

from recon import pipelines
from recon.core import InputError
from recon.pipelines.catalogue import installed
from recon.pipelines.runner import prepare


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("gluemap-fst", {}, "Did you mean gluemap-fast"),
        ("gluemap-fast", {"use": {"tracks": "geosft"}}, "Did you mean geosift"),
        ("gluemap-fast", {"use": {"trax": "sift"}}, "Did you mean tracks"),
        ("gluemap-fast", {"use": {"merge": ""}}, "needs poses"),
        ("gluemap-fast", {"use": {"matcher": "nearest,nearest"}}, "exactly one matcher"),
        ("gluemap-fast", {"options": {"cluster.mst.localsize": 8}}, "Did you mean local_size"),
        ("gluemap-fast", {"options": {"cluster.mst.local_size": "many"}}, "local_size: Input should be"),
        ("gluemap-fast", {"options": {"cluster.mst.local_size": 1}}, "greater than or equal to 4"),
        ("gluemap-fast", {"options": {"refine.ceres.iterations": 5}}, "would have no effect"),
        ("gluemap-fast", {"options": {"local_size": 5}}, "KIND.NAME.OPTION"),
        ("gluemap-fast", {"threads": 0}, "threads must be"),
    ],
)
def test_bad_names_and_options_are_refused_before_any_work(room, tmp_path, name, keywords, message):
    with pytest.raises(InputError, match=message):
        pipelines.run(name, room, tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = [", "Cannot read the pipeline"),
        ("steps = 3", "needs a list"),
        ('step = ["source.auto"]', "Did you mean steps"),
        ('steps = ["source.auto"]', "gives poses"),
        ('steps = ["source.auto", "cluster.mst"]', "cluster.mst needs candidates"),
        ('steps = ["source.auto"]\n[options.cluster.mst]\noverlap = 3', "does not use"),
    ],
)
def test_bad_pipeline_files_are_explained(room, tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        pipelines.run(tmp_path / "mine.toml", room, tmp_path / "out")


def test_a_file_from_windows_sets_steps_and_options(room, tmp_path):
    steps = '["source.folder", "retrieve.sequence", "cluster.mst", "merge.averaging"]'
    text = f"steps = {steps}\r\n[options.cluster.mst]\r\nlocal_size = 6\r\n"
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    scene = pipelines.run(tmp_path / "mine.toml", room, tmp_path / "out")
    assert scene.poses.posed.all()
    assert max(map(len, scene.locals)) <= 6


@pytest.mark.parametrize(
    ("use", "expected"), [("ceres", ["ceres", "level"]), ("level,ceres", ["level", "ceres"]), ("", [])]
)
def test_a_step_that_stays_when_replaced_goes_only_with_all_of_its_kind(use, expected):
    steps = prepare("gluemap-fast", use={"refine": use}).steps
    assert [spec.name for spec, _ in steps if spec.kind == "refine"] == expected


def test_the_defaults_are_no_pipeline():
    assert "defaults" not in installed().pipelines
