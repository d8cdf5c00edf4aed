"""The built-in stages, registered through the same hook as anyone else's.

Listing the plugins imports all of these modules, so none of them may import torch or numba at its top.
"""

from collections.abc import Callable

from recon.core import Stage, hookimpl
from recon.plugins.assess.auto import Auto as AutoAssessor
from recon.plugins.backbone.auto import Auto as AutoBackbone
from recon.plugins.backbone.da3 import Da3
from recon.plugins.backbone.geometric import Geometric as GeometricBackbone
from recon.plugins.backbone.mapanything import MapAnything
from recon.plugins.backbone.pi3 import Pi3
from recon.plugins.backbone.saved import Saved
from recon.plugins.backbone.vggt import Vggt, VggtOmega
from recon.plugins.calibrate.auto import Auto as AutoCalibrator
from recon.plugins.cluster.chunks import Chunks
from recon.plugins.cluster.mst import Mst
from recon.plugins.cluster.single import Single
from recon.plugins.cluster.stars import Stars
from recon.plugins.depth.auto import Auto as AutoDepth
from recon.plugins.depth.backbone import FromBackbone as DepthFromBackbone
from recon.plugins.depth.files import Files
from recon.plugins.depth.stereo import Stereo
from recon.plugins.export.colmap import Colmap as ColmapExporter
from recon.plugins.export.colmap import ColmapText
from recon.plugins.export.dense import Dense
from recon.plugins.export.plain import Kitti, Ply, Tum
from recon.plugins.export.report import Report
from recon.plugins.export.trainers import Nerfstudio, OpenMvs, Splat
from recon.plugins.features.learned import Aliked, Disk
from recon.plugins.features.sift import Sift as SiftExtractor
from recon.plugins.graph.auto import Auto as AutoGraphBuilder
from recon.plugins.judge.attention import Attention
from recon.plugins.judge.doppelgangers import Doppelgangers
from recon.plugins.judge.geometric import Geometric as GeometricJudge
from recon.plugins.link.global_model import Global
from recon.plugins.link.loops import Loops
from recon.plugins.link.rescue import Rescue
from recon.plugins.map.colmap import Colmap as ColmapMapper
from recon.plugins.map.colmap import Glomap
from recon.plugins.matcher.lightglue import LightGlue
from recon.plugins.matcher.nearest import Nearest
from recon.plugins.merge.averaging import Averaging
from recon.plugins.merge.chain import Chain
from recon.plugins.merge.hierarchical import Hierarchical
from recon.plugins.refine.ceres import Ceres
from recon.plugins.refine.epo import Epo
from recon.plugins.refine.level import Level
from recon.plugins.refine.patches import Patches
from recon.plugins.refine.ray_field import RayField
from recon.plugins.refine.schur import Schur
from recon.plugins.retrieve.auto import Auto as AutoRetriever
from recon.plugins.retrieve.learned import Dino, Salad
from recon.plugins.retrieve.simple import Exhaustive, Gps, Sequence
from recon.plugins.retrieve.vlad import Vlad
from recon.plugins.source.auto import Auto as AutoSource
from recon.plugins.source.folder import Folder
from recon.plugins.source.model import Model
from recon.plugins.source.rendered import Rendered
from recon.plugins.source.video import Video
from recon.plugins.tracks.backbone import FromBackbone as TracksFromBackbone
from recon.plugins.tracks.deep import Deep
from recon.plugins.tracks.geosift import Geosift
from recon.plugins.tracks.rays import Rays
from recon.plugins.tracks.sift import Sift as SiftTracker
from recon.plugins.tracks.virtual import Virtual


@hookimpl
def recon_stages(register: Callable[[str, type[Stage]], None]) -> None:
    """Register the built-in steps and then the tools, a block for each kind."""
    register("auto", AutoSource)
    register("folder", Folder)
    register("video", Video)
    register("rendered", Rendered)
    register("model", Model)

    register("auto", AutoRetriever)
    register("vlad", Vlad)
    register("dino", Dino)
    register("salad", Salad)
    register("sequence", Sequence)
    register("gps", Gps)
    register("exhaustive", Exhaustive)

    register("auto", AutoGraphBuilder)

    register("auto", AutoCalibrator)

    register("mst", Mst)
    register("stars", Stars)
    register("single", Single)
    register("chunks", Chunks)

    register("averaging", Averaging)
    register("hierarchical", Hierarchical)
    register("chain", Chain)

    register("global", Global)
    register("loops", Loops)
    register("rescue", Rescue)

    register("sift", SiftTracker)
    register("geosift", Geosift)
    register("backbone", TracksFromBackbone)
    register("rays", Rays)
    register("virtual", Virtual)
    register("deep", Deep)

    register("colmap", ColmapMapper)
    register("glomap", Glomap)

    register("schur", Schur)
    register("ceres", Ceres)
    register("patches", Patches)
    register("level", Level)
    register("ray-field", RayField)
    register("epo", Epo)

    register("auto", AutoAssessor)

    register("colmap", ColmapExporter)
    register("colmap-text", ColmapText)
    register("report", Report)
    register("splat", Splat)
    register("nerfstudio", Nerfstudio)
    register("openmvs", OpenMvs)
    register("ply", Ply)
    register("dense", Dense)
    register("tum", Tum)
    register("kitti", Kitti)

    register("sift", SiftExtractor)
    register("aliked", Aliked)
    register("disk", Disk)

    register("nearest", Nearest)
    register("lightglue", LightGlue)

    register("geometric", GeometricJudge)
    register("doppelgangers", Doppelgangers)
    register("attention", Attention)

    register("auto", AutoBackbone)
    register("geometric", GeometricBackbone)
    register("vggt", Vggt)
    register("vggt-omega", VggtOmega)
    register("pi3", Pi3)
    register("mapanything", MapAnything)
    register("da3", Da3)
    register("saved", Saved)

    register("auto", AutoDepth)
    register("stereo", Stereo)
    register("backbone", DepthFromBackbone)
    register("files", Files)
