"""A backbone that simulates a network. It is the only stage that reads a scene's truth."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from recon.core import Array, Backbone, Context, Group, InputError, LocalModel, Scene, View
from recon.geometry.graphs import label_components
from recon.geometry.orientation import orient_image
from recon.geometry.poses import exp_rotation, move_cameras, pose
from recon.pipelines.digests import digest
from recon.pipelines.testing.rough import FOCAL_ERROR_FRACTION, perturb_depth, perturb_poses, true_depth
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.local_models.covisibility import measure_covisibility
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, fill_depth_grid, resample_grids
from recon.plugins.source.known_views import match_views_by_name

_MIN_COVISIBILITY = 0.03  # views that overlap less than this get unrelated frames
_FRAME_ROTATION_STD_RAD = 2  # about each axis, so that a frame's orientation is arbitrary
_VIEW_FOCAL_STD_FRACTION = 0.2 * FOCAL_ERROR_FRACTION  # each view's own error, besides the model's


@dataclass(frozen=True)
class Simulated(Backbone):
    """For tests only. Returns the scene's truth/ and depth/ in a random frame, with a network's errors drawn afresh for
    each group, and arbitrary poses for views that do not overlap the rest. Figures that come from it are simulated."""

    learned = True

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        model = _build_true_model(group, context.input)
        if model is None:
            return None
        component = _label_overlapping_views(model)

        rng = np.random.default_rng(int(digest(group.views.key), 16))
        scale = np.exp(rng.normal())
        rotations, translations = rng.normal(size=(2, component.max() + 1, 3))
        frames = scale * pose(exp_rotation(_FRAME_ROTATION_STD_RAD * rotations), translations * np.median(model.depth))
        common_focal_error = FOCAL_ERROR_FRACTION * rng.uniform(-1, 1)
        view_focal_errors = _VIEW_FOCAL_STD_FRACTION * rng.normal(size=len(model))
        focal = model.cameras.focal * (1 + common_focal_error + view_focal_errors)
        poses = perturb_poses(model.cam_from_local, rng)
        return model.replace(
            cam_from_local=move_cameras(frames[component], poses),
            cameras=group.cameras.select(group.views.camera[model.view]).with_focal(focal),
            depth=np.stack([perturb_depth(scale * depth, rng) for depth in model.depth]),
        )


def _build_true_model(group: Group, folder: Path) -> LocalModel | None:
    """The exact model of those of a group's views that the truth has, if there are at least two."""
    truth_folder = folder / "truth"
    truth = _read_truth(truth_folder, digest(truth_folder))
    rows, cameras, poses = match_views_by_name(group.views, truth, truth_folder)
    if len(rows) < 2:
        return None
    depths, confidences = zip(*[_read_depth_grid(folder, group.views[row]) for row in rows], strict=True)
    return LocalModel(rows, poses, cameras, np.stack(depths), np.stack(confidences).astype(np.float16), "simulated")


def _read_depth_grid(folder: Path, view: View) -> tuple[Array, Array]:
    """A view's true depth on a local model's grid, and its confidence."""
    try:
        depth = orient_image(true_depth(folder, view.name), view.exif_orientation)
    except FileNotFoundError as error:
        raise InputError(f"backbone.simulated needs the true depth, and {error.filename} does not exist.") from None
    return fill_depth_grid(resample_grids(depth, (GRID_SIDE, GRID_SIDE)))


def _label_overlapping_views(model: LocalModel) -> Array:
    """Each view's connected component in the covisibility graph."""
    is_other_view = ~np.eye(len(model), dtype=bool)
    pairs = np.column_stack(np.nonzero(is_other_view))
    overlaps = measure_covisibility(model, pairs) > _MIN_COVISIBILITY
    return label_components(len(model), pairs[overlaps])


@lru_cache(1)
def _read_truth(folder: Path, content_digest: str) -> Scene:
    """The digest only keys the cache, so that a changed truth is read again."""
    return read_model(folder)
