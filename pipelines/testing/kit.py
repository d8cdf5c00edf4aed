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
from recon.pipelines.testing.steps import run_step
from recon.pipelines.testing.tools import CONTRACTS


def check_stage(stage: Stage, *, accurate: bool = True, scene: Path | None = None, **tools: Stage) -> None:
    """Raise an AssertionError that says how a stage breaks its kind's contract, if it does.

    It runs twice on a small rendered scene, or on `scene`, with `tools` by kind in place of the default ones.
    Without `accurate`, as for an untrained network, its answers are not compared with the truth.
    """
    try:
        parameters = getattr(stage, "__dataclass_params__", None)
        require(
            isinstance(stage, Stage) and parameters and parameters.frozen,
            "it must be an instance of a frozen dataclass",
        )
        stage, results = _sent(stage), []
        tools |= {} if isinstance(stage, Step) else {stage.kind: stage}
        for _ in range(2):
            with running_on(scene or kit_scene(), _Remote(1), **tools) as context:
                if isinstance(stage, Step):
                    results.append(run_step(stage, context, accurate))
                else:
                    results.append(CONTRACTS[stage.kind](after(context, "source.auto"), context, accurate))
        require(_same(*results), "two runs gave different results: seed what is random")
    except AssertionError as error:
        raise AssertionError(f"{type(stage).__name__} breaks its contract: {error}.") from error


def kit_scene() -> Path:
    """The scene that stages are checked on, with images/, depth/ and truth/. It lasts as long as the process."""
    return Path(_rendered().name)


@cache
def _rendered() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    render(Path(folder.name), views=12, width=384, overlap=0.93)
    return folder


class _Remote(ThreadPoolExecutor):
    """Sends each task and its result as a cluster would."""

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        setup, rest = arguments[0], _sent(arguments[1:])
        return super().submit(lambda: _sent(task(setup, *rest)))


def _sent(value: Any) -> Any:
    try:
        return pickle.loads(pickle.dumps(value))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise AssertionError(f"it cannot be sent to a worker ({error})") from error


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Record) and isinstance(second, Record):
        return _same(first.fields(), second.fields())
    if isinstance(first, Mapping):
        return _same(sorted(first.items()), sorted(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if np.asarray(first).dtype.kind == "f":
        return np.shape(first) == np.shape(second) and np.allclose(first, second, 1e-3, 1e-3, equal_nan=True)
    return np.array_equal(first, second)
