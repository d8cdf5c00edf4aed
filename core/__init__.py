"""The Scene, the stage interfaces and the plugin hooks: all that a plugin needs to import."""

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
