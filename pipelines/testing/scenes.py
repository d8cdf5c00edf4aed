"""Scenes with known truth."""

import contextlib
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Scene, Stage, Step, Views
from recon.geometry.parallel import core_count
from recon.pipelines.catalogue import installed
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.planning import DEFAULT_TOOLS
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.source.rendered import Rendered
from recon.plugins.source.sensors import model_rows


@contextlib.contextmanager
def running_on(folder: Path, workers: Executor | None = None, **tools: Stage) -> Iterator[RunContext]:
    """A context for a scene, with the default tools but for those given, and a temporary output folder."""
    tools = {kind: installed().build(kind, name, {}) for kind, name in DEFAULT_TOOLS.items()} | tools
    with tempfile.TemporaryDirectory() as work, workers or ThreadPoolExecutor(core_count()) as executor:
        context = RunContext(Setup(folder.absolute(), Path(work), tools), executor)
        context.staging.mkdir(parents=True)
        yield context


def after(context: RunContext, *steps: str) -> Scene:
    """The Scene that some steps, named KIND.NAME, make from nothing."""
    scene = Scene.empty()
    for name in steps:
        step = context.stage(*name.split("."))
        assert isinstance(step, Step)
        scene = step.run(scene, context)
    return scene


def require(condition: Any, otherwise: str) -> None:
    """An assertion that holds under `python -O` too."""
    if not condition:
        raise AssertionError(otherwise)


def render(folder: Path, **options: Any) -> Path:
    """Draw a scene into images/, depth/ and truth/ of `folder`, with the options of `source.rendered`."""
    folder.mkdir(parents=True, exist_ok=True)
    with running_on(folder) as context:
        context.staging = folder
        Rendered(**options).run(Scene.empty(), context)
    return folder


def true_poses(views: Views, folder: Path) -> Array:
    """Each view's `cam_from_world` in a scene folder's truth/, matched by name; NaN where it has none."""
    truth = read_model(folder / "truth")
    return np.concatenate([truth.poses.cam_from_world, np.full((1, 3, 4), np.nan)])[model_rows(views, truth)]
