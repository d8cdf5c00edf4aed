"""The interfaces that plugins implement. A stage is a frozen dataclass whose fields are its options."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from recon.core.answers import DepthMap, Features, Group, LocalModel
from recon.core.scene import Part, Scene
from recon.core.view_graph import Candidates
from recon.core.views import View, Views
from recon.geometry.arrays import Array
from recon.geometry.cameras import Cameras

if TYPE_CHECKING:
    from recon.core.context import Context

Parts = tuple[Part, ...]


class Stage:
    """A step or a tool."""

    kind: ClassVar[str]
    learned: ClassVar[bool] = False
    """Whether it runs a network, and so belongs on a worker with a GPU."""

    @property
    def delegates(self) -> tuple[str, ...]:
        """The stages of its kind that it hands work to, through `context.stage`. Users may set their options."""
        return ()

    def uses_network(self, context: Context) -> bool:
        """Whether it, or a delegate, may run a network."""
        return self.learned or any(context.stage(self.kind, name).uses_network(context) for name in self.delegates)

    def fingerprint(self) -> object:
        """What decides its results besides its code and options, such as its weights. It goes into the cache's keys."""
        return None

    def missing(self) -> str | None:
        """If something must be installed first, a sentence that says how."""
        return None


class Step(Stage, ABC):
    """Takes a Scene and returns a Scene."""

    needs: ClassVar[Parts] = ()
    gives: ClassVar[Parts] = ()
    changes: ClassVar[Parts] = ()
    """What it may write besides what it gives, its notes and its extras. The runner holds it to that."""
    files: ClassVar[tuple[str, ...]] = ()
    """Files that it always writes. A run that would have to write over someone else's is refused at the start."""

    @abstractmethod
    def run(self, scene: Scene, context: Context) -> Scene:
        """Return a changed copy of `scene`."""


class Source(Step):
    """Lists the views at `context.input`, with their cameras."""

    kind = "source"
    gives: ClassVar[Parts] = ("views", "cameras")
    changes: ClassVar[Parts] = ("inputs",)


class Retriever(Step):
    """Proposes each view's neighbours."""

    kind = "retrieve"
    needs: ClassVar[Parts] = ("views",)
    gives: ClassVar[Parts] = ("candidates",)

    def find_pairs(self, views: Views, cameras: Cameras, context: Context) -> Candidates:
        """Answer as a tool: the candidates among some views alone, such as a video's keyframes."""
        return self.run(Scene(views, cameras), context).candidates


class GraphBuilder(Step):
    """Matches and verifies enough of the candidates to hold the views together."""

    kind = "graph"
    needs: ClassVar[Parts] = ("candidates",)
    changes: ClassVar[Parts] = ("candidates",)


class Calibrator(Step):
    """Estimates each camera's intrinsics for the whole scene, and which views share one."""

    kind = "calibrate"
    needs: ClassVar[Parts] = ("views",)
    changes: ClassVar[Parts] = ("cameras",)


class Clusterer(Step):
    """Splits the views into groups, has each reconstructed, and verifies the results."""

    kind = "cluster"
    needs: ClassVar[Parts] = ("candidates",)
    gives: ClassVar[Parts] = ("locals", "edges")
    changes: ClassVar[Parts] = ("candidates", "cameras")


class Merger(Step):
    """Brings local models into one frame."""

    kind = "merge"
    needs: ClassVar[Parts] = ("locals", "edges")
    gives: ClassVar[Parts] = ("poses",)
    changes: ClassVar[Parts] = ("cameras", "candidates", "locals", "edges")


class Mapper(Step):
    """Goes straight from candidates to a model."""

    kind = "map"
    needs: ClassVar[Parts] = ("candidates",)
    gives: ClassVar[Parts] = ("poses", "tracks", "edges")
    changes: ClassVar[Parts] = ("cameras", "candidates")


class Linker(Step):
    """Finds more edges or views, given poses."""

    kind = "link"
    needs: ClassVar[Parts] = ("poses",)
    gives: ClassVar[Parts] = ("edges",)
    changes: ClassVar[Parts] = ("cameras", "candidates", "locals", "poses", "tracks")


class Tracker(Step):
    """Adds a named, triangulated set of tracks."""

    kind = "tracks"
    needs: ClassVar[Parts] = ("poses", "edges")
    gives: ClassVar[Parts] = ("tracks",)


class Refiner(Step):
    """Improves poses, cameras or points."""

    kind = "refine"
    needs: ClassVar[Parts] = ("poses", "tracks")
    changes: ClassVar[Parts] = ("cameras", "poses", "tracks")


class Assessor(Step):
    """Flags the views that may be wrong, and gives the verdict."""

    kind = "assess"
    needs: ClassVar[Parts] = ("poses",)
    gives: ClassVar[Parts] = ("assessment",)


class Exporter(Step):
    """Writes files."""

    kind = "export"
    needs: ClassVar[Parts] = ("poses",)

    @abstractmethod
    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        """Write below `folder`. What is there moves to the output folder once the whole run has succeeded."""

    def run(self, scene: Scene, context: Context) -> Scene:
        """Write the files, and pass the scene on."""
        self.write(scene, context, context.staging)
        return scene


class Extractor(Stage, ABC):
    """Finds keypoints."""

    kind = "features"

    @abstractmethod
    def extract(self, view: View, effort: int, context: Context) -> Features:
        """The view's features at an effort from 0 to `MAX_EFFORT`."""


class Matcher(Stage, ABC):
    """Matches keypoints."""

    kind = "matcher"

    @abstractmethod
    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        """(m, 2) indices into the two views' features at this effort, not yet verified."""


class Judge(Stage, ABC):
    """Tells true pairs from look-alikes."""

    kind = "judge"

    @abstractmethod
    def judge(self, group: Group, context: Context) -> Array:
        """How surely each of the group's pairs shows one place, from 0 to 1."""


class Backbone(Stage, ABC):
    """Reconstructs a group on its own."""

    kind = "backbone"

    @abstractmethod
    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        """A model of as many of the views as hold together, or None."""


class DepthEstimator(Stage, ABC):
    """Gives dense depth."""

    kind = "depth"

    @abstractmethod
    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        """The depth of the first view, in the units of `model`, which poses it and its neighbours."""

    def measured(self, view: View) -> DepthMap | None:
        """A view's depth if it is known without poses, as from a sensor. All views have one unit."""
        return None


STEP_KINDS = (
    "source", "retrieve", "graph", "calibrate", "cluster", "merge", "map", "link", "tracks", "refine", "assess",
    "export",
)  # fmt: skip
TOOL_KINDS = ("features", "matcher", "judge", "backbone", "depth")
"""A tool may use those before it, and a backbone may use measured depth."""
