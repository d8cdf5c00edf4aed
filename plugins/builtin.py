"""The built-in stages, registered through the same hook as anyone else's."""

from collections.abc import Callable
from importlib import import_module

from recon.core import Stage, hookimpl

_STAGES = {
    "source": {
        "auto": "auto:Auto",
        "folder": "folder:Folder",
        "video": "video:Video",
        "rendered": "rendered:Rendered",
        "model": "model:Model",
    },
    "retrieve": {
        "auto": "auto:Auto",
        "vlad": "vlad:Vlad",
        "dino": "learned:Dino",
        "salad": "learned:Salad",
        "sequence": "simple:Sequence",
        "gps": "simple:Gps",
        "exhaustive": "simple:Exhaustive",
    },
    "graph": {"auto": "auto:Auto"},
    "calibrate": {"auto": "auto:Auto"},
    "cluster": {"mst": "mst:Mst", "stars": "stars:Stars", "single": "single:Single", "chunks": "chunks:Chunks"},
    "merge": {"averaging": "averaging:Averaging", "hierarchical": "hierarchical:Hierarchical", "chain": "chain:Chain"},
    "link": {"global": "global_model:Global", "loops": "loops:Loops", "rescue": "rescue:Rescue"},
    "tracks": {
        "sift": "sift:Sift",
        "geosift": "geosift:Geosift",
        "backbone": "backbone:FromBackbone",
        "rays": "rays:Rays",
        "virtual": "virtual:Virtual",
        "deep": "deep:Deep",
    },
    "map": {"colmap": "colmap:Colmap", "glomap": "colmap:Glomap"},
    "refine": {
        "schur": "schur:Schur",
        "ceres": "ceres:Ceres",
        "patches": "patches:Patches",
        "level": "level:Level",
        "ray-field": "ray_field:RayField",
        "epo": "epo:Epo",
    },
    "assess": {"auto": "auto:Auto"},
    "export": {
        "colmap": "colmap:Colmap",
        "colmap-text": "colmap:ColmapText",
        "report": "report:Report",
        "splat": "trainers:Splat",
        "nerfstudio": "trainers:Nerfstudio",
        "openmvs": "trainers:OpenMvs",
        "ply": "plain:Ply",
        "dense": "dense:Dense",
        "tum": "plain:Tum",
        "kitti": "plain:Kitti",
    },
    "features": {"sift": "sift:Sift", "aliked": "learned:Aliked", "disk": "learned:Disk"},
    "matcher": {"nearest": "nearest:Nearest", "lightglue": "lightglue:LightGlue"},
    "judge": {
        "geometric": "geometric:Geometric",
        "doppelgangers": "doppelgangers:Doppelgangers",
        "attention": "attention:Attention",
    },
    "backbone": {
        "auto": "auto:Auto",
        "geometric": "geometric:Geometric",
        "vggt": "vggt:Vggt",
        "vggt-omega": "vggt:VggtOmega",
        "pi3": "pi3:Pi3",
        "mapanything": "mapanything:MapAnything",
        "da3": "da3:Da3",
        "saved": "saved:Saved",
    },
    "depth": {
        "auto": "auto:Auto",
        "stereo": "stereo:Stereo",
        "backbone": "backbone:FromBackbone",
        "files": "files:Files",
    },
}


@hookimpl
def recon_stages(register: Callable[[str, type[Stage]], None]) -> None:
    """Each stage lives in the folder of its kind."""
    for kind, stages in _STAGES.items():
        for name, place in stages.items():
            module, cls = place.split(":")
            register(name, getattr(import_module(f"recon.plugins.{kind}.{module}"), cls))
