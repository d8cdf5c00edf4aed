"""COLMAP's two mappers, through pycolmap."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array
from recon.plugins.map.database import ThroughDatabase


@dataclass(frozen=True)
class Colmap(ThroughDatabase):
    """Runs COLMAP's incremental mapper on recon's matches."""

    def solve(self, pycolmap: Any, database: Path, fixed: Array) -> dict[int, Any]:
        options = pycolmap.IncrementalPipelineOptions(random_seed=0, extract_colors=False, min_model_size=3)
        fixed_ids = np.flatnonzero(fixed) + 1
        options.constant_cameras = set(fixed_ids.tolist())
        return pycolmap.incremental_mapping(database, database.parent, database.parent, options)


@dataclass(frozen=True)
class Glomap(ThroughDatabase):
    """Runs GLOMAP's global mapper on recon's matches."""

    def solve(self, pycolmap: Any, database: Path, fixed: Array) -> dict[int, Any]:
        pycolmap.calibrate_view_graph(database, pycolmap.ViewGraphCalibrationOptions(random_seed=0))
        options = pycolmap.GlobalPipelineOptions(random_seed=0)
        adjustment = options.mapper.bundle_adjustment  # it can fix all the cameras, but not only some
        adjustment.refine_focal_length = not fixed.all()
        adjustment.refine_extra_params = not fixed.all()
        return pycolmap.global_mapping(database, database.parent, database.parent, options)
