"""Scenes with known truth."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Scene, Views
from recon.geometry.parallel import core_count
from recon.pipelines.catalogue import installed
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.planning import DEFAULT_TOOLS
from recon.plugins.common.colmap_reading import read_model
from recon.plugins.source.rendered import Rendered
from recon.plugins.source.sensors import model_rows


def render(folder: Path, **options: Any) -> Path:
    """Draw a scene into images/, depth/ and truth/ of `folder`, with the options of `source.rendered`."""
    folder.mkdir(parents=True, exist_ok=True)
    tools = {kind: installed().build(kind, name, {}) for kind, name in DEFAULT_TOOLS.items()}
    with tempfile.TemporaryDirectory(dir=folder) as work, ThreadPoolExecutor(core_count()) as executor:
        context = RunContext(Setup(folder, Path(work), tools), executor)
        context.staging = folder
        Rendered(**options).run(Scene.empty(), context)
    return folder


def true_poses(views: Views, folder: Path) -> Array:
    """Each view's `cam_from_world` in a scene folder's truth/, matched by name; NaN where it has none."""
    truth = read_model(folder / "truth")
    return np.concatenate([truth.poses.cam_from_world, np.full((1, 3, 4), np.nan)])[model_rows(views, truth)]
