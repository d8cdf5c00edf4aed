"""Scoring a model against true poses."""

from pathlib import Path, PurePosixPath

import numpy as np

from recon.core import Array, InputError
from recon.geometry.metrics import auc, pair_errors, trajectory_error
from recon.plugins.common.formats.colmap_reading import read_model

_AUC_THRESHOLDS_DEG = (1, 3, 5, 20)
_MIN_VIEWS_FOR_ATE = 3  # a similarity aligns any two centres exactly


def evaluate(model: str | Path, truth: str | Path) -> dict[str, float | None]:
    """Score the poses of a model against true ones, whatever the frame and scale of each.

    `model` and `truth` are each a folder with a COLMAP model, binary or text, or an output folder, of which the largest
    model is read. Images are matched by name without the extension, and without the folder too if that leaves the names
    unique. The result has these keys:

    - `images`: the number of images in the truth.
    - `registered`: how many of those the model has.
    - `auc@1`, `auc@3`, `auc@5` and `auc@20`: the area under the recall curve of pairwise pose error, up to that many
      degrees, in percent. A pair's error is the larger of its rotation error and the error in its translation's
      direction. A pair with an unregistered image fails. Above 1,000 images, a fixed sample of the pairs is scored.
    - `ate`: the RMS distance between the registered camera centres and the true ones after a similarity alignment, in
      the truth's units. It is None with fewer than three registered images.

    Raises `InputError` if a model cannot be read, the truth has fewer than two images, or the two share no image.
    """
    estimated = read_model(Path(model), tracks=False)
    reference = read_model(Path(truth), tracks=False)
    estimated_keys, true_keys = _matching_keys(estimated.views.name, reference.views.name)
    pose_of = dict(zip(estimated_keys, estimated.poses.cam_from_world, strict=True))
    registered = len(pose_of.keys() & true_keys)
    if len(true_keys) < 2:
        raise InputError(f"{truth} has fewer than two registered images.")
    if not registered:
        raise InputError(f"{model} and {truth} have no image name in common.")

    order = np.argsort(true_keys)
    true_poses = reference.poses.cam_from_world[order]
    unregistered = np.full((3, 4), np.nan)
    estimated_poses = np.stack([pose_of.get(true_keys[row], unregistered) for row in order])
    errors = pair_errors(estimated_poses, true_poses)

    figures: dict[str, float | None] = {"images": len(true_keys), "registered": registered}
    for degrees in _AUC_THRESHOLDS_DEG:
        figures[f"auc@{degrees}"] = round(auc(errors, degrees), 1)
    has_ate = registered >= _MIN_VIEWS_FOR_ATE
    figures["ate"] = round(trajectory_error(estimated_poses, true_poses), 5) if has_ate else None
    return figures


def _matching_keys(*name_columns: Array) -> list[list[str]]:
    """Each model's image names without their extensions, and without their folders if no model needs those."""
    stems = [[PurePosixPath(name).stem for name in names] for names in name_columns]
    if all(len(set(keys)) == len(keys) for keys in stems):
        return stems
    return [[str(PurePosixPath(name).with_suffix("")) for name in names] for names in name_columns]
