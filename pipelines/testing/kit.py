"""Checking any stage against the contract of its kind."""

import pickle
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Stage, Step
from recon.geometry.arrays import Record
from recon.pipelines.testing.scenes import after, render, require, running_on
from recon.pipelines.testing.steps import check_step
from recon.pipelines.testing.tools import TOOL_CHECKS

_REPEAT_TOLERANCE = 1e-3  # relative and absolute: two runs may round differently, as on a GPU


def check_stage(stage: Stage, *, accurate: bool = True, scene: Path | None = None, **tools: Stage) -> None:
    """Run a stage twice, and raise an `AssertionError` that says how it breaks the contract of its kind, if it does.

    `stage` is an instance of any step or tool, as in `check_stage(MyRefiner(min_views=3))`. A step is given the Scene
    that built-in steps make up to its place in a pipeline. A tool is asked about a few of the views.

    The stage must be a frozen dataclass that can be pickled, as must its tasks and their results. It must leave its
    input unchanged, return well-formed arrays, give and change only what it declares, and repeat its result. With
    `accurate`, its result must also be near the truth, which shows mistakes of convention. Pass False for a stage that
    cannot be accurate, such as an untrained network.

    `scene` is a folder like those that `render` makes, by default `kit_scene()`. `tools` replace the default tools by
    their kind, as in `features=MyExtractor()`.
    """
    try:
        require(_is_frozen_stage(stage), "it must be an instance of a frozen dataclass")
        stage = _pickle_round_trip(stage)
        folder = scene or kit_scene()
        first = _check_once(stage, folder, accurate, tools)
        second = _check_once(stage, folder, accurate, tools)
        require(_are_close(first, second), "two runs gave different results: seed what is random")
    except AssertionError as error:
        raise AssertionError(f"{type(stage).__name__} breaks its contract: {error}.") from error


def kit_scene() -> Path:
    """Return the folder of the scene that `check_stage` uses: 12 views of 384 x 288 pixels, as `render` makes them.

    It is rendered on the first call, and deleted when the process ends. All callers share it, so do not change it.
    """
    return Path(_render_kit_scene().name)


@cache
def _render_kit_scene() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    render(Path(folder.name), views=12, width=384, overlap=0.93)
    return folder


def _is_frozen_stage(stage: Any) -> bool:
    parameters = getattr(stage, "__dataclass_params__", None)
    return isinstance(stage, Stage) and parameters is not None and parameters.frozen


def _check_once(stage: Stage, folder: Path, accurate: bool, tools: dict[str, Stage]) -> Any:
    """Check one run with an empty cache, and return what a second run must repeat."""
    if not isinstance(stage, Step):
        tools = tools | {stage.kind: stage}
    with running_on(folder, _PicklingExecutor(1), **tools) as context:
        if isinstance(stage, Step):
            return check_step(stage, context, accurate)
        scene = after(context, "source.auto")
        return TOOL_CHECKS[stage.kind](scene, context, accurate)


class _PicklingExecutor(ThreadPoolExecutor):
    """Pickles each task's arguments and result, as a cluster would."""

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        setup = arguments[0]
        sent = _pickle_round_trip(arguments[1:])
        return super().submit(lambda: _pickle_round_trip(task(setup, *sent)))


def _pickle_round_trip(value: Any) -> Any:
    try:
        return pickle.loads(pickle.dumps(value))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise AssertionError(f"it cannot be sent to a worker ({error})") from error


def _are_close(first: Any, second: Any) -> bool:
    """Whether two nested values are equal, up to a tolerance for floats."""
    if isinstance(first, Record) and isinstance(second, Record):
        return _are_close(first.fields(), second.fields())
    if isinstance(first, Mapping):
        return _are_close(sorted(first.items()), sorted(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_are_close, first, second))
    if np.asarray(first).dtype.kind != "f":
        return np.array_equal(first, second)
    if np.shape(first) != np.shape(second):
        return False
    return np.allclose(first, second, rtol=_REPEAT_TOLERANCE, atol=_REPEAT_TOLERANCE, equal_nan=True)
