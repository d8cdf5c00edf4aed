"""Accounting for the depth maps that the user brings, and refusing those that hold no depth."""

from pathlib import Path

import numpy as np

from recon.core import Context, InputError, Scene, View
from recon.core.inventory import Inventory
from recon.plugins.common.images.companions import ReadsDepthFiles
from recon.plugins.source.listing import files_in, input_names

_EMPTY = "has no depth: every value is zero, negative or not finite"
_CONSTANT = "has one value all over, so it is a placeholder or a mask, and not depth"
_MIN_CONSTANT_FRACTION = 0.25  # of the image: a few equal values can be a sensor's


def depth_folder(context: Context) -> Path | None:
    """Where the user's depth maps are, if the depth tool reads any."""
    tool = context.tool("depth")
    return tool.folder.absolute() if isinstance(tool, ReadsDepthFiles) and tool.folder else None


def account_for_depth(scene: Scene, context: Context) -> Scene:
    """Read each view's depth map once, and add the files to the inventory."""
    if (folder := depth_folder(context)) is None:
        return scene
    views = [scene.views[row] for row in range(len(scene.views))]
    tool = context.tool("depth")
    assert isinstance(tool, ReadsDepthFiles)
    files = {view.name: file.absolute() for view in views if (file := tool.find_file(view))}
    if not files:
        stem = Path(views[0].name).with_suffix("").as_posix()
        raise InputError(f"{folder} has no depth map for any image. That of {views[0].name} is {stem}.png or .npy.")
    results = context.map("depth maps", _remembered_defect, ((view,) for view in views if view.name in files))
    defects = dict(zip(files, results, strict=True))
    for name, defect in defects.items():
        if defect == _CONSTANT:
            raise InputError(f"The depth map of {name}, {files[name]}, {defect}. Remove it, or run without --depth.")
    if all(results):
        raise InputError(f"Each map in {folder} {_EMPTY}. Check how they were written, or run without --depth.")

    used = sorted({files[name] for name, defect in defects.items() if not defect})
    reasons = dict.fromkeys(files_in(folder), "this file among the depth maps matches no image")
    if context.input.is_relative_to(folder) or Path(views[0].path).is_relative_to(folder):
        reasons = {}  # the maps lie among other files, which have their rows
    reasons |= {files[name]: f"this map {defect}" for name, defect in defects.items() if defect}
    unused = Inventory.of(input_names(context, folder, list(reasons)), reason=list(reasons.values()))
    inputs = scene.inputs.updated(unused).updated(Inventory.of(input_names(context, folder, used), "depth"))
    if lacking := [view.name for view in views if defects.get(view.name, _EMPTY)]:
        scene = scene.noting(f"{len(lacking)} of {len(views)} images have no depth, such as {lacking[0]}.")
    return scene.replace(inputs=inputs)


def _remembered_defect(context: Context, view: View) -> str:
    return context.remember(_find_defect, view, view.name)  # the name chooses the map


def _find_defect(context: Context, view: View, name: str) -> str:
    found = context.tool("depth").measured(view)
    assert found is not None
    known = found.depth[found.confidence > 0]
    if not known.size:
        return _EMPTY
    return _CONSTANT if known.size > _MIN_CONSTANT_FRACTION * found.depth.size and not np.ptp(known) else ""
