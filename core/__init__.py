"""All that a plugin needs to import: the Scene, the base classes of the stages, the context and the errors.

A stage is a frozen dataclass that derives from the base class of its kind. A `Step` takes a `Scene` and returns a
changed copy. A tool, such as an `Extractor`, answers the questions that steps ask the `Context`, which caches the
answers. A plugin module registers its stages in a function `recon_stages` that is marked with `hookimpl`.

COLMAP's conventions hold everywhere:

- A pose is a (3, 4) float64 matrix `cam_from_world`, [R | t], with x right, y down and z forward.
- A pixel is (x, y) in the view at its full size, and the top-left pixel's centre is at (0.5, 0.5).
- Depth is measured along the camera's z axis, in the units of the poses that go with it.

Data is held in frozen records of NumPy arrays. `record.replace(field=value)` makes a changed copy. A table is a record
whose fields are columns of one length. It also has `len`, `select(rows)`, `assign(rows, column=values)` and
`concatenate(tables)`. Never write to an array that a stage was given.
"""

from recon.core.answers import MAX_EFFORT, DepthMap, Features, Group, LocalModel
from recon.core.context import Context
from recon.core.errors import InputError, NothingReconstructed, PluginError, ReconError
from recon.core.hooks import hookimpl
from recon.core.inventory import Inventory
from recon.core.scene import Assessment, Edges, Note, Poses, Scene
from recon.core.stages import (
    Assessor,
    Backbone,
    Calibrator,
    Clusterer,
    DepthEstimator,
    Exporter,
    Extractor,
    GraphBuilder,
    Judge,
    Linker,
    Mapper,
    Matcher,
    Merger,
    Refiner,
    Retriever,
    Source,
    Stage,
    Step,
    Tracker,
)
from recon.core.view_graph import Candidates, PairConfiguration, PairStatus
from recon.core.views import View, Views
from recon.geometry.arrays import Array
from recon.geometry.cameras import Cameras
from recon.geometry.tracks import TrackKind, Tracks

__all__ = [
    "MAX_EFFORT", "Array", "Assessment", "Assessor", "Backbone", "Calibrator", "Cameras", "Candidates", "Clusterer",
    "Context", "DepthEstimator", "DepthMap", "Edges", "Exporter", "Extractor", "Features", "GraphBuilder", "Group",
    "InputError", "Inventory", "Judge", "Linker", "LocalModel", "Mapper", "Matcher", "Merger", "Note",
    "NothingReconstructed", "PairConfiguration", "PairStatus", "PluginError", "Poses", "ReconError", "Refiner",
    "Retriever", "Scene", "Source", "Stage", "Step", "TrackKind", "Tracker", "Tracks", "View", "Views",
    "hookimpl",
]  # fmt: skip
