"""The base classes that plugins derive from: one for each kind of step, and one for each kind of tool."""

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
"""Names of parts of the Scene."""

STEP_KINDS = (
    "source", "retrieve", "graph", "calibrate", "cluster", "merge", "map", "link", "tracks", "refine", "assess",
    "export",
)  # fmt: skip
"""The kinds of step, in the order that they usually run in."""
TOOL_KINDS = ("features", "matcher", "judge", "backbone", "depth")
"""The kinds of tool. A pipeline has one tool of each. A tool may use those before it, and measured depth."""
KINDS = STEP_KINDS + TOOL_KINDS
"""All kinds of stage."""


class Stage:
    """A step or a tool. A plugin derives from the base class of one kind, such as `Refiner` or `Matcher`.

    A stage is a frozen dataclass. Its fields are its options, which users set as KIND.NAME.OPTION, and the string under
    each is its help. Values are converted and checked by the field's type, with any `annotated_types` bounds.

    A stage is sent to workers, so it must pickle. Its results are cached by its code and its options, so it must seed
    whatever is random. Import heavy libraries inside its methods, so that listing the plugins stays fast.
    """

    kind: ClassVar[str]
    """The KIND in KIND.NAME. The base class sets it."""
    learned: ClassVar[bool] = False
    """Whether it runs a network, and so belongs on a worker with a GPU."""

    @property
    def delegates(self) -> tuple[str, ...]:
        """The names of the stages of its kind that it runs through `context.stage`. Users may set their options."""
        return ()

    def uses_network(self, context: Context) -> bool:
        """Tell whether it, or a delegate, may run a network."""
        return self.learned or any(context.stage(self.kind, name).uses_network(context) for name in self.delegates)

    def fingerprint(self) -> object:
        """Return whatever decides its results besides its code and options, such as the version of its weights.

        Cached results are computed again when this changes. An option that is a Path already stands for its files.
        """
        return None

    def missing(self) -> str | None:
        """Return a sentence that says what to install first, or None if the stage can run.

        Listings call this on an instance that was never initialized, where options have their defaults.
        """
        return None


class Step(Stage, ABC):
    """A stage that takes a Scene and returns a Scene. Its base class sets `needs`, `gives` and `changes`."""

    needs: ClassVar[Parts] = ()
    """The parts of the Scene that an earlier step must give. A pipeline in which none does is refused."""
    gives: ClassVar[Parts] = ()
    """The parts that it fills in, and that later steps may need."""
    changes: ClassVar[Parts] = ()
    """The parts that it may write besides those that it gives, the notes and the extras. Any other write is an error.

    A step that reads `scene.inputs` must list `inputs` here, unless it is an assessor.
    """
    files: ClassVar[tuple[str, ...]] = ()
    """The files that it always writes, as paths below the output folder.

    A run that would have to write over someone else's file is refused at the start.
    """
    stays_when_replaced: ClassVar[bool] = False
    """Whether it stays in the pipeline, after the new steps, when `--use` replaces the steps of its kind.

    This suits a step that is wanted whichever method runs before it. `--use KIND=`, with no name, still removes it.
    """

    @abstractmethod
    def run(self, scene: Scene, context: Context) -> Scene:
        """Return a changed copy of `scene`, whose own arrays must stay as they are.

        It is not called if the cache has the result, unless the step is a source or an exporter.
        """


class Source(Step):
    """Lists the images at `context.input`, with their cameras. It is the first step, and is given an empty scene.

    `run` returns `Scene(views, cameras)`: see `Views.listed`, `Cameras.guessed` and `Cameras.known`. Images that the
    source makes itself go below `context.staging / "images"`.
    """

    kind = "source"
    gives: ClassVar[Parts] = ("views", "cameras")
    changes: ClassVar[Parts] = ("inputs",)
    makes_own_input: ClassVar[bool] = False
    """Whether it makes its images from nothing, so that `context.input` need not exist."""


class Retriever(Step):
    """Proposes the pairs of views that may overlap.

    `run` sets `candidates` to `Candidates.untried(pairs, score)`, with each pair once and its lower row first.
    """

    kind = "retrieve"
    needs: ClassVar[Parts] = ("views",)
    gives: ClassVar[Parts] = ("candidates",)

    def find_pairs(self, views: Views, cameras: Cameras, context: Context) -> Candidates:
        """Retrieve for another step, among some views alone, such as keyframes. The pairs are rows of `views`."""
        return self.run(Scene(views, cameras), context).candidates


class GraphBuilder(Step):
    """Matches and verifies enough of the candidate pairs to connect the views.

    `run` fills in the columns of `candidates` from `status` on, for the pairs that it tries. The matches themselves
    stay in the cache, from where `recon.plugins.common.pairs.verified` gives them to this step and to later ones.
    """

    kind = "graph"
    needs: ClassVar[Parts] = ("candidates",)
    changes: ClassVar[Parts] = ("candidates",)


class Calibrator(Step):
    """Estimates each camera's intrinsics for the whole scene, and decides which views share a camera.

    `run` sets `cameras.params`, and marks what it has estimated in `cameras.calibrated`. It may add cameras and
    change `views.camera`. A camera whose `focal_std` is zero is fixed.
    """

    kind = "calibrate"
    needs: ClassVar[Parts] = ("views",)
    changes: ClassVar[Parts] = ("cameras",)


class Clusterer(Step):
    """Splits the views into overlapping groups, and has the backbone make a local model of each.

    `run` adds the models to `locals` and their verified pairs to `edges`. It only has to choose the groups: `infer`
    and `with_models`, from `recon.plugins.common.verification`, do the rest.
    """

    kind = "cluster"
    needs: ClassVar[Parts] = ("candidates",)
    gives: ClassVar[Parts] = ("locals", "edges")
    changes: ClassVar[Parts] = ("candidates", "cameras")


class Merger(Step):
    """Brings the local models into one frame, through the views that they share.

    `run` sets `poses`, with a row for every view: see `Poses.of`. Views that cannot be joined form separate components.
    """

    kind = "merge"
    needs: ClassVar[Parts] = ("locals", "edges")
    gives: ClassVar[Parts] = ("poses",)
    changes: ClassVar[Parts] = ("cameras", "candidates", "locals", "edges")


class Mapper(Step):
    """Goes from the view graph straight to a model, as COLMAP's mapper does, in place of clustering and merging.

    `run` sets `poses`, adds its points with `Scene.with_tracks`, and lists the covisible pairs with `Edges.of`.
    """

    kind = "map"
    needs: ClassVar[Parts] = ("candidates",)
    gives: ClassVar[Parts] = ("poses", "tracks", "edges")
    changes: ClassVar[Parts] = ("cameras", "candidates")


class Linker(Step):
    """Uses the poses to close loops, join components or register more views.

    `run` adds what it verifies to `edges`. It may correct the poses itself, or add local models for a later merge.
    """

    kind = "link"
    needs: ClassVar[Parts] = ("poses",)
    gives: ClassVar[Parts] = ("edges",)
    changes: ClassVar[Parts] = ("cameras", "candidates", "locals", "poses", "tracks")


class Tracker(Step):
    """Adds a set of triangulated tracks, which only registered views observe.

    `run` returns `scene.with_tracks(name, tracks)`. `recon.plugins.common.tracks` builds tracks from matches.
    """

    kind = "tracks"
    needs: ClassVar[Parts] = ("poses", "edges")
    gives: ClassVar[Parts] = ("tracks",)


class Refiner(Step):
    """Improves the poses, cameras or points, as bundle adjustment does.

    `run` typically works on `scene.bundle`, and returns `scene.with_bundle(result)`.
    """

    kind = "refine"
    needs: ClassVar[Parts] = ("poses", "tracks")
    changes: ClassVar[Parts] = ("cameras", "poses", "tracks")


class Assessor(Step):
    """Flags the views whose poses may be wrong, and gives the verdict.

    `run` sets `assessment`, with a flag for every view. It is called only if some view is registered.
    """

    kind = "assess"
    needs: ClassVar[Parts] = ("poses",)
    gives: ClassVar[Parts] = ("assessment",)


class Exporter(Step):
    """Writes the model to files. It implements `write` in place of `run`, and lists fixed file names in `files`."""

    kind = "export"
    needs: ClassVar[Parts] = ("poses",)

    @abstractmethod
    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        """Write files below `folder`, which exists. They move to the output folder once the whole run has succeeded.

        The scene may have unregistered views, several components, and virtual tracks, which are not points.
        """

    def run(self, scene: Scene, context: Context) -> Scene:
        """Write the files, and return the scene unchanged."""
        self.write(scene, context, context.staging)
        return scene


class Extractor(Stage, ABC):
    """Detects and describes keypoints. Stages ask for them with `context.features`."""

    kind = "features"

    @abstractmethod
    def extract(self, view: View, effort: int, context: Context) -> Features:
        """Return a view's features at an effort from 0 to `MAX_EFFORT`.

        Above effort 0 they must begin with `context.features(view, effort - 1)`, and need add nothing to those.
        `recon.plugins.common.images` reads the view's pixels and its mask.
        """


class Matcher(Stage, ABC):
    """Matches the keypoints of two views. Stages ask for the matches with `context.matches`."""

    kind = "matcher"

    @abstractmethod
    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        """Return (m, 2) int: rows of `context.features(first, effort)` and of `context.features(second, effort)`.

        Geometric verification comes later. Where a keypoint has several matches, it keeps the first.
        """


class Judge(Stage, ABC):
    """Tells true pairs from doppelgangers, which match through repeated structure. Asked with `context.judge`."""

    kind = "judge"

    @abstractmethod
    def judge(self, group: Group, context: Context) -> Array:
        """Return (m,) float: for each of `group.pairs`, the confidence from 0 to 1 that both views show one place."""


class Backbone(Stage, ABC):
    """Reconstructs a small group of views on its own. Stages ask for that with `context.reconstruct`."""

    kind = "backbone"

    @abstractmethod
    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        """Return a model of as many of the group's views as it can register together, or None if it fails.

        The model's `view` holds rows of `group.views`. Its frame and scale are free, but its depth must agree with its
        poses: that is how the model is verified afterwards.
        """


class DepthEstimator(Stage, ABC):
    """Gives a view's dense depth. Stages ask for it with `context.depth` and `context.measured_depth`."""

    kind = "depth"

    @abstractmethod
    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        """Return the depth of `views[0]`, in the units of `model`.

        The other views are its neighbours. Row i of `model` holds the pose, camera and coarse depth of `views[i]`.
        """

    def measured(self, view: View) -> DepthMap | None:
        """Return a view's depth if it is known without poses, as from a sensor. All views must have the same unit."""
        return None
