"""Rendering scenes with known truth, and running single stages on them."""

import contextlib
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Scene, Stage, Step, Views
from recon.geometry.metrics import auc, pair_errors
from recon.geometry.parallel import core_count
from recon.pipelines.catalogue import installed
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.defaults import DEFAULT_TOOLS
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.source.known_views import model_rows
from recon.plugins.source.rendered import Rendered

MIN_POSE_SCORE = 75
"""The `score_poses` that a stage must exceed. Poses in a wrong convention score near 0."""


@contextlib.contextmanager
def running_on(folder: Path, workers: Executor | None = None, **tools: Stage) -> Iterator[RunContext]:
    """Open a `Context` for running stages by hand, as in `with running_on(kit_scene()) as context:`.

    `folder` becomes `context.input`, and may be anything that `run` takes as a scene. The output folder and the cache
    are temporary, and deleted on exit. `workers` runs the tasks and is shut down on exit; by default it has a thread
    for each core. `tools` replace the default tools by their kind, as in `matcher=MyMatcher()`.
    """
    default_tools = {kind: installed().build(kind, name, {}) for kind, name in DEFAULT_TOOLS.items()}
    tools = default_tools | tools
    with tempfile.TemporaryDirectory() as work, workers or ThreadPoolExecutor(core_count()) as executor:
        context = RunContext(Setup(folder.absolute(), Path(work), tools), executor)
        context.staging.mkdir(parents=True)
        yield context


def after(context: RunContext, *steps: str) -> Scene:
    """Run steps in order, starting from an empty Scene, and return the Scene after the last.

    `context` comes from `running_on`. Each step is named KIND.NAME and has its default options, and the first must be a
    source: `after(context, "source.auto", "retrieve.auto")`. Unlike `run`, this adds no steps and checks no results.
    """
    scene = Scene.empty()
    for name in steps:
        step = context.stage(*name.split("."))
        assert isinstance(step, Step)
        scene = step.run(scene, context)
    return scene


def require(condition: Any, otherwise: str) -> None:
    """Raise an AssertionError with the message `otherwise` unless the condition is true, under `python -O` too."""
    if not condition:
        raise AssertionError(otherwise)


def render(folder: Path, **options: Any) -> Path:
    """Render a walk through a textured room into `folder`, which is created if need be, and return that folder.

    It gets images/ with JPEGs, depth/ with 16-bit PNGs in millimetres, and truth/ with a COLMAP model in metres.
    `options` are those of the stage `source.rendered`, such as `views=10`, `width=480` (in pixels) and `seed=1`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with running_on(folder) as context:
        context.staging = folder
        Rendered(**options).run(Scene.empty(), context)
    return folder


def true_poses(views: Views, folder: Path) -> Array:
    """Return (views, 3, 4): each view's true `cam_from_world`, from the COLMAP model in the scene folder's truth/.

    Views are matched to its images by name. A view that it does not have gets NaN.
    """
    truth = read_model(folder / "truth")
    rows = model_rows(views, truth)
    is_known = rows >= 0
    poses = np.full((len(views), 3, 4), np.nan)
    poses[is_known] = truth.poses.cam_from_world[rows[is_known]]
    return poses


def score_poses(estimate: Array, truth: Array) -> float:
    """Return the AUC of the pairwise error of (n, 3, 4) poses up to 20 degrees, from 0 to 100."""
    return auc(pair_errors(estimate, truth), 20)
