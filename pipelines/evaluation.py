"""Scoring a model against true poses."""

from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np

from recon.core import Array, InputError
from recon.geometry.metrics import auc, pair_errors, trajectory_error
from recon.plugins.common.formats.colmap_reading import read_model

THRESHOLDS = (1, 3, 5, 20)


def evaluate(model: str | Path, truth: str | Path) -> dict[str, float | None]:
    """AUC of pairwise pose error at 1, 3, 5 and 20 degrees, and the trajectory error (`ate`), of a COLMAP model.

    Images are matched by name without the extension, and without the folder where that leaves names unique.
    """
    found, true = (read_model(Path(path), tracks=False) for path in (model, truth))
    flat = all(max(Counter(_keys(s.views.name, True)).values()) == 1 for s in (found, true))
    poses = dict(zip(_keys(found.views.name, flat), found.poses.cam_from_world, strict=True))
    names = _keys(true.views.name, flat)
    if len(names) < 2:
        raise InputError(f"{truth} has fewer than two posed images.")
    if not poses.keys() & names:
        raise InputError(f"{model} and {truth} have no image name in common.")
    order = np.argsort(names)
    reference = true.poses.cam_from_world[order]
    estimate = np.stack([poses.get(names[i], np.full((3, 4), np.nan)) for i in order])
    errors, registered = pair_errors(estimate, reference), len(poses.keys() & names)
    return {
        "images": len(names),
        "registered": registered,
        **{f"auc@{degrees}": round(auc(errors, degrees), 1) for degrees in THRESHOLDS},
        "ate": round(trajectory_error(estimate, reference), 5) if registered >= 3 else None,
    }


def _keys(names: Array, flat: bool) -> list[str]:
    return [PurePosixPath(name).stem if flat else str(PurePosixPath(name).with_suffix("")) for name in names]
