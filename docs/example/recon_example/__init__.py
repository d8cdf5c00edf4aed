"""A step, a tool and a pipeline for recon."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from recon.core import Array, Context, Matcher, Refiner, Scene, Stage, View, hookimpl
from recon.plugins.common.descriptors import mutual_nearest


@dataclass(frozen=True)
class DropShortTracks(Refiner):
    """Forget points that few views see."""

    min_views: int = 3
    """The fewest views that must see a point."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return scene.replace(tracks=scene.tracks.select(scene.tracks.lengths >= self.min_views))


@dataclass(frozen=True)
class BestFew(Matcher):
    """Keep only the closest matches of each pair."""

    count: int = 500
    """How many."""

    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        left, right = context.features(first, effort), context.features(second, effort)
        return mutual_nearest(left.descriptors, right.descriptors)[: self.count]


@hookimpl
def recon_stages(register: Callable[[str, type[Stage]], None]) -> None:
    register("drop-short", DropShortTracks)
    register("best-few", BestFew)


@hookimpl
def recon_pipelines(register: Callable[[str, Path], None]) -> None:
    register("lean", Path(__file__).with_name("lean.toml"))
