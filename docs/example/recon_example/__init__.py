"""A step, a tool and a pipeline for recon."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from recon.core import Array, Context, Matcher, Refiner, Scene, Stage, View, hookimpl
from recon.plugins.common.descriptors import mutual_nearest


@dataclass(frozen=True)
class DropShortTracks(Refiner):
    """Removes the points that few views see."""

    min_views: int = 3
    """The fewest views that must see a point."""

    def run(self, scene: Scene, context: Context) -> Scene:
        long_enough = scene.tracks.lengths >= self.min_views
        return scene.replace(tracks=scene.tracks.select(long_enough | scene.tracks.virtual))


@dataclass(frozen=True)
class BestFew(Matcher):
    """Keeps only the closest matches of each pair."""

    count: int = 500
    """The number of matches to keep."""

    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        left = context.features(first, effort)
        right = context.features(second, effort)
        return mutual_nearest(left.descriptors, right.descriptors)[: self.count]


@hookimpl
def recon_stages(register: Callable[[str, type[Stage]], None]) -> None:
    register("drop-short", DropShortTracks)
    register("best-few", BestFew)


@hookimpl
def recon_pipelines(register: Callable[[str, Path], None]) -> None:
    register("lean", Path(__file__).with_name("lean.toml"))
