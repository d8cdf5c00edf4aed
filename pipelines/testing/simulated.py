"""A stand-in for a network. It is the only stage that reads a scene's truth."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from recon.core import Backbone, Context, Group, InputError, LocalModel, Scene
from recon.geometry.graphs import label_components
from recon.geometry.orientation import orient_image
from recon.geometry.poses import exp_rotation, move_cameras, pose
from recon.pipelines.packing import digest
from recon.pipelines.testing.rough import FOCAL_ERROR, rough_depth, rough_poses, true_depth
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, fill_depth_grid, resample_grids
from recon.plugins.common.verification.inference import measure_covisibility
from recon.plugins.source.sensors import match_views_by_name


@dataclass(frozen=True)
class Simulated(Backbone):
    """For tests only: the scene's truth/ and depth/ in a random frame, with a network's errors drawn afresh for each
    group, and nonsense for views that do not overlap the rest. Figures that come of it are simulated."""

    learned = True

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        folder, views = context.input, group.views
        rows, cameras, poses = match_views_by_name(views, _truth(folder, digest(folder / "truth")), folder / "truth")
        if len(rows) < 2:
            return None
        try:
            maps = [orient_image(true_depth(folder, views[row].name), views[row].exif_orientation) for row in rows]
        except FileNotFoundError as error:
            raise InputError(f"backbone.simulated needs the true depth, and {error.filename} does not exist.") from None
        depth, confidence = map(
            np.stack,
            zip(*(fill_depth_grid(resample_grids(each, (GRID_SIDE, GRID_SIDE))) for each in maps), strict=True),
        )
        model = LocalModel(rows, poses, cameras, depth, confidence.astype(np.float16), "simulated")
        pairs = np.column_stack(np.nonzero(~np.eye(len(rows), dtype=bool)))
        part = label_components(len(rows), pairs[measure_covisibility(model, pairs) > 0.03])

        rng = np.random.default_rng(int(digest(views.key), 16))
        scale, (turns, shifts) = np.exp(rng.normal()), rng.normal(size=(2, part.max() + 1, 3))
        frames = scale * pose(exp_rotation(2 * turns), shifts * np.median(depth))
        focal = cameras.focal * (1 + FOCAL_ERROR * rng.uniform(-1, 1) + 0.2 * FOCAL_ERROR * rng.normal(size=len(rows)))
        return model.replace(
            cam_from_local=move_cameras(frames[part], rough_poses(poses, rng)),
            cameras=group.cameras.select(views.camera[rows]).with_focal(focal),
            depth=np.stack([rough_depth(scale * each, rng) for each in depth]),
        )


@lru_cache(1)
def _truth(folder: Path, stamp: str) -> Scene:
    return read_model(folder / "truth")
