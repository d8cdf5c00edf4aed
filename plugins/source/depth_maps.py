"""Add the user's depth maps to the inventory, and refuse those that are empty or constant."""

from pathlib import Path

import numpy as np

from recon.core import Context, InputError, Scene, View
from recon.core.inventory import Inventory
from recon.plugins.common.images.companions import ReadsDepthFiles
from recon.plugins.source.listing import inventory_names
from recon.plugins.source.walking import list_visible_files

_EMPTY = "has no depth: every value is zero, negative or not finite"
_CONSTANT = "has one value all over, so it is a placeholder or a mask, and not depth"
_MIN_CONSTANT_FRACTION = 0.25  # of the image: over a smaller area, a sensor may truly measure one value


def depth_folder(context: Context) -> Path | None:
    """Return the absolute path of the user's depth maps, or None if the depth tool reads no files."""
    tool = context.tool("depth")
    return tool.folder.absolute() if isinstance(tool, ReadsDepthFiles) and tool.folder else None


def account_for_depth_maps(scene: Scene, context: Context) -> Scene:
    """Read each view's depth map once, and return the scene with the files in its inventory.

    Raises InputError if no view has a usable map, or if any map is constant.
    """
    folder = depth_folder(context)
    if folder is None:
        return scene
    views = [scene.views[row] for row in range(len(scene.views))]
    files = _find_files(context, views, folder)
    results = context.map("depth maps", _find_defect_cached, [(view,) for view in views if view.name in files])
    defects = dict(zip(files, results, strict=True))
    for name, defect in defects.items():
        if defect == _CONSTANT:
            raise InputError(f"The depth map of {name}, {files[name]}, {defect}. Remove it, or run without --depth.")
    if all(defects.values()):
        raise InputError(f"Each map in {folder} {_EMPTY}. Check how they were written, or run without --depth.")

    without_depth = [view.name for view in views if view.name not in files or defects[view.name]]
    if without_depth:
        scene = scene.noting(f"{len(without_depth)} of {len(views)} images have no depth, such as {without_depth[0]}.")
    return scene.replace(inputs=_add_to_inventory(scene, context, folder, files, defects))


def _find_files(context: Context, views: list[View], folder: Path) -> dict[str, Path]:
    """Return the depth file of each view that has one, by the view's name."""
    tool = context.tool("depth")
    assert isinstance(tool, ReadsDepthFiles)
    files = {}
    for view in views:
        if file := tool.find_file(view):
            files[view.name] = file.absolute()
    if not files:
        stem = Path(views[0].name).with_suffix("").as_posix()
        raise InputError(f"{folder} has no depth map for any image. That of {views[0].name} is {stem}.png or .npy.")
    return files


def _add_to_inventory(
    scene: Scene, context: Context, folder: Path, files: dict[str, Path], defects: dict[str, str]
) -> Inventory:
    reasons = {}
    # If the maps lie among the other input files, those already have their rows.
    contains_input = context.input.is_relative_to(folder) or Path(scene.views.path[0]).is_relative_to(folder)
    if not contains_input:
        reasons = dict.fromkeys(list_visible_files(folder), "this file among the depth maps matches no image")
    reasons |= {files[name]: f"this map {defect}" for name, defect in defects.items() if defect}
    unused_names = inventory_names(context, folder, list(reasons))
    unused_rows = Inventory.of(unused_names, reason=list(reasons.values()))

    used = sorted({files[name] for name, defect in defects.items() if not defect})
    used_rows = Inventory.of(inventory_names(context, folder, used), "depth")
    return scene.inputs.updated(unused_rows).updated(used_rows)


def _find_defect_cached(context: Context, view: View) -> str:
    # The cache knows a view by its content alone, but it is the name that chooses the map.
    return context.remember(_find_defect, view, view.name)


def _find_defect(context: Context, view: View, name: str) -> str:
    """Return `_EMPTY`, `_CONSTANT`, or an empty string for a usable map."""
    measured = context.tool("depth").measured(view)
    assert measured is not None
    valid = measured.depth[measured.confidence > 0]
    if not valid.size:
        return _EMPTY
    if valid.size > _MIN_CONSTANT_FRACTION * measured.depth.size and not np.ptp(valid):
        return _CONSTANT
    return ""
