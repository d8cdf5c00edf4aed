"""A cached answer is reused when nothing that it depends on has changed, and only then."""

import dataclasses
import importlib.metadata
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import render, run_steps

from recon.core import Candidates, DepthEstimator, InputError, Judge, Note, PluginError, Refiner, Retriever
from recon.geometry.arrays import Record
from recon.pipelines.catalogue import installed
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.digests import digest
from recon.pipelines.output import OutputFolder
from recon.pipelines.packing import pack, unpack
from recon.pipelines.testing import after, running_on
from recon.plugins.common.networks.catalogue import MODELS
from recon.plugins.features.sift import Sift

STEPS = "source.model refine.probe"
calls = []


@dataclass(frozen=True)
class Probe(Refiner):
    """A step that stores the result of `action(context)` in the extras, and counts its runs in `calls`."""

    needs = ()
    folder: Path | None = None

    def run(self, scene, context):
        calls.append(self)
        return scene.replace(extras={"probe": self.action(context)})

    def action(self, context):
        return 0


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return render(tmp_path_factory.mktemp("tiny"), views=3, width=128)


@pytest.fixture
def probe(tiny, tmp_path, monkeypatch):
    """A function that runs `Probe` with an action on known poses, and returns what that stored."""
    monkeypatch.setitem(installed().stages["refine"], "probe", Probe)
    calls.clear()

    def run(action=None, out=tmp_path / "out", options=(), **keywords):
        if action:
            monkeypatch.setattr(Probe, "action", lambda _, context: action(context))
        options = {"source.model.path": tiny / "truth", **dict(options)}
        return run_steps(STEPS, tiny, out, options=options, **keywords).extras["probe"]

    return run


def retriever_that_says(word):
    @dataclass(frozen=True)
    class Says(Retriever):
        text: str = word

        def run(self, scene, context):
            return scene

    return Says


def ask_retriever(context):
    return context.stage("retrieve", "says").text


def remember_retriever(context):
    return context.remember(ask_retriever)


@pytest.mark.parametrize("action", [ask_retriever, lambda context: context.map("", remember_retriever, [()])[0]])
def test_a_stage_that_is_reached_through_the_context_is_part_of_the_key(probe, monkeypatch, action):
    monkeypatch.setitem(installed().stages["retrieve"], "says", retriever_that_says("one"))
    assert (probe(action), probe(action), len(calls)) == ("one", "one", 1)
    monkeypatch.setitem(installed().stages["retrieve"], "says", retriever_that_says("two"))
    assert (probe(action), probe(action), len(calls)) == ("two", "two", 2)


@dataclass(frozen=True)
class WordJudge(Judge):
    word: str

    def judge(self, group, context):
        raise InputError(self.word)


@dataclass(frozen=True)
class EstimatedDepth(DepthEstimator):
    word: str

    def estimate(self, views, model, context):
        raise NotImplementedError


@dataclass(frozen=True)
class MeasuredDepth(EstimatedDepth):
    def measured(self, view):
        return self.word


@pytest.fixture
def ask(tmp_path):
    """Remembers a task in a new run with the given tools. All such runs share one cache."""
    calls.clear()

    def remember(task, *arguments, judge="one", depth=None):
        tools = {"judge": WordJudge(judge), "depth": depth or EstimatedDepth("")}
        return RunContext(Setup(tmp_path, tmp_path, tools)).remember(task, *arguments)

    return remember


def ask_judge(context):
    calls.append("judge")
    return context.tool("judge").word


def ask_judge_through_the_cache(context):
    return context.remember(ask_judge)


def ask_judge_on_a_thread(context):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ask_judge, context).result()


def catch_the_judges_error(context):
    calls.append("judge")
    try:
        context.judge(None)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(
    "task", [ask_judge, ask_judge_through_the_cache, ask_judge_on_a_thread, catch_the_judges_error]
)
def test_each_setting_of_a_tool_that_a_task_used_keeps_its_own_answer(ask, task):
    words = ["one", "two", "one", "two"]
    assert [ask(task, judge=word) for word in words] == words
    assert len(calls) == 2


def test_a_tool_counts_also_if_the_answer_that_used_it_came_from_the_disk(ask):
    ask(ask_judge, judge="one")
    assert ask(ask_judge_through_the_cache, judge="one") == "one" and len(calls) == 1
    assert ask(ask_judge_through_the_cache, judge="two") == "two"


def ask_judge_if(context, wanted):
    calls.append(wanted)
    return context.tool("judge").word if wanted else "none"


def test_a_tool_that_a_call_did_not_use_may_change(ask):
    for word in ("one", "two"):
        assert ask(ask_judge_if, True, judge=word) == word
        assert ask(ask_judge_if, False, judge=word) == "none"
    assert calls == [True, False, True]


def ask_measured_depth(context):
    calls.append("depth")
    return context.measured_depth(None)


def test_depth_tools_that_measure_nothing_share_the_answers_that_asked_for_measurements(ask):
    tools = [EstimatedDepth("one"), EstimatedDepth("two"), MeasuredDepth("one"), MeasuredDepth("two")]
    assert [ask(ask_measured_depth, depth=tool) for tool in tools] == [None, None, "one", "two"]
    assert len(calls) == 3


@pytest.mark.parametrize("kind", [None, "judge"])
def test_naming_a_tool_before_the_task_is_explained(ask, kind):
    with pytest.raises(PluginError, match=r"to context\.remember\(ask_judge, \.\.\.\)"):
        ask(kind, ask_judge)


def test_a_file_rewritten_with_the_same_size_and_time_is_noticed(probe, tmp_path):
    file = tmp_path / "depth/1.npy"
    file.parent.mkdir()
    for text in ("one", "two"):
        file.write_text(text)
        os.utime(file, (1e9, 1e9))
        assert probe(lambda _: file.read_text(), options={"refine.probe.folder": file.parent}) == text


def test_new_weights_are_noticed(probe, home):
    file = home / "models/da3" / MODELS["da3"].files[0]
    file.parent.mkdir(parents=True)
    for text in ("one", "another"):
        file.write_text(text)
        assert probe(lambda context: context.stage("backbone", "da3") and file.read_text()) == text


def test_the_sift_engine_that_auto_stands_for_is_part_of_the_key(monkeypatch):
    keys = set()
    for has_gpu in (False, True):
        monkeypatch.setattr("recon.plugins.features.sift.has_cuda", lambda _, answer=has_gpu: answer)
        keys.add(digest(Sift()))
    assert len(keys) == 2


def test_the_versions_of_torch_and_kornia_are_part_of_the_key(probe, monkeypatch):
    version = importlib.metadata.version
    probe()
    try:
        for count, library in enumerate(["torch", "kornia"], 2):
            monkeypatch.setattr(importlib.metadata, "version", lambda n, new=library: "99" if n == new else version(n))
            forget_versions()
            probe()
            assert len(calls) == count
    finally:
        forget_versions()


def forget_versions():
    """Read the libraries' versions again, as a new process would."""
    for module in [module for name, module in sys.modules.items() if name.startswith("recon.pipelines.")]:
        if hasattr(module, "library_versions"):
            module.library_versions.cache_clear()


PLUGIN = """
from dataclasses import dataclass
from recon.core import Refiner

@dataclass(frozen=True)
class Mine(Refiner):
    needs = ()

    def run(self, scene, context):
        import neighbour
        from mine import settings
        return scene.replace(extras={"mine": [settings.VALUE, neighbour.VALUE]})
"""
SCRIPT = """
import sys
from mine.stages.step import Mine
from recon import pipelines
from recon.pipelines.catalogue import installed
installed().stages["refine"]["mine"] = Mine
print(pipelines.run("steps.toml", sys.argv[1], "out", options={"source.model.path": sys.argv[2]}).extras["mine"])
"""


def test_a_plugins_modules_outside_its_folder_are_part_of_the_key(tiny, tmp_path):
    (tmp_path / "mine/stages").mkdir(parents=True)
    (tmp_path / "mine/stages/step.py").write_text(PLUGIN)
    (tmp_path / "steps.toml").write_text('steps = ["source.model", "refine.mine"]')
    for values in ([1, 1], [2, 1], [2, 3]):
        (tmp_path / "mine/settings.py").write_text(f"VALUE = {values[0]}")
        (tmp_path / "neighbour.py").write_text(f"VALUE = {values[1]}")
        command = [sys.executable, "-c", f"import sys; sys.dont_write_bytecode = True\n{SCRIPT}", tiny, tiny / "truth"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == str(values)


class Opaque:
    def __init__(self, values):
        self.values = values

    def __repr__(self):
        return repr(self.values)


def test_objects_that_print_alike_have_different_keys():
    first, second = np.zeros(5000), np.zeros(5000)
    second[2500] = 1
    assert digest(Opaque(first)) == digest(Opaque(first.copy())) != digest(Opaque(second))


def test_extras_come_back_as_they_were(probe):
    extras = {3: "view", "3": "text", "nested": {7: None}}
    assert probe(lambda _: extras) == probe() == extras and len(calls) == 1
    assert unpack(pack({(1, 2): [0.5], np.int64(7): 0})) == {(1, 2): [0.5], 7: 0}


def test_a_plugins_record_does_not_replace_recons_of_the_same_name():
    theirs = dataclasses.make_dataclass("Note", [("pitch", Any)], bases=(Record,), frozen=True, eq=False)
    assert [type(each) for each in unpack(pack([Note("text"), theirs(440)]))] == [Note, theirs]


def test_writing_to_an_answer_does_not_change_the_next(tiny):
    with running_on(tiny) as context:
        view = after(context, "source.auto").views[0]
        pixels = context.features(view).pixels.copy()
        context.features(view).pixels[:] = 0
        assert pixels.any() and np.array_equal(context.features(view).pixels, pixels)


def make_nested(_):
    return {"pairs": [Candidates.untried([[0, 1]], [0.5])], "array": (np.ones((2, 3), order="F"),)}


def test_no_part_of_a_nested_answer_is_shared_with_the_next(tmp_path):
    context = RunContext(Setup(tmp_path, tmp_path, {}))
    for _ in range(3):
        answer = context.remember(make_nested)
        assert digest(answer) == digest(make_nested(None)) and answer["array"][0].flags.f_contiguous
        answer["pairs"].pop().pairs[:] = 7
        answer.pop("array")[0][:] = 7


def test_two_runs_in_one_process_keep_their_contexts(tiny):
    with running_on(tiny) as first, running_on(tiny) as second:
        used = [context.map("", lambda worker: worker, [()])[0] for context in (first, second, first, second)]
        assert used[0] is used[2] and used[1] is used[3] and used[0].cache is first.cache


def test_a_fresh_run_leaves_another_folders_cache_alone(probe, tmp_path):
    probe()
    marker = tmp_path / "out/.recon/cache/0/entry"
    marker.parent.mkdir(exist_ok=True)
    marker.touch()
    with OutputFolder(tmp_path / "out").locked():
        probe(out=tmp_path / "second", cache=tmp_path / "out", fresh=True)
    assert marker.exists() and len(calls) == 2


def test_unused_entries_are_dropped_past_100_megabytes(probe, tmp_path):
    def action(context):
        return context.map("", remember_length, [("kept",)])

    probe(action)
    cache = tmp_path / "out/.recon/cache"
    used = sorted(cache.glob("*/*"))
    for path in used:
        os.utime(path, (1, 1))
    (cache / "0").mkdir(exist_ok=True)
    for age in (1, 2, 3):
        with (cache / f"0/unused-{age}").open("wb") as file:
            file.truncate(40_000_000)
        os.utime(file.name, (1e9 - age, 1e9 - age))
    probe()  # the step is not run, yet the answer that it asked for is still of use
    assert len(calls) == 1 and sorted(cache.glob("*/*")) == sorted([*used, cache / "0/unused-1", cache / "0/unused-2"])


def remember_length(context, text):
    return context.remember(length, text)


def length(_, text):
    return len(text)
