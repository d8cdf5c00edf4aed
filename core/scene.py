"""The Scene: everything that is known so far, handed from step to step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from recon.core.answers import Group, LocalModel
from recon.core.inventory import Inventory
from recon.core.view_graph import Candidates
from recon.core.views import Views
from recon.geometry.arrays import Array, Record, Table
from recon.geometry.bundle import Bundle
from recon.geometry.cameras import Cameras
from recon.geometry.graphs import largest_first
from recon.geometry.tracks import TrackKind, Tracks

Part = Literal[
    "views", "cameras", "candidates", "locals", "edges", "poses", "tracks", "constraints", "assessment", "inputs"
]
"""What a step can need, give or change. Each is a field of the Scene, except `constraints`.

`constraints` are the virtual and ray tracks, which constrain the poses but are not exported as points. `cameras`
includes the column `views.camera`, and `views` includes `cameras`.
"""


@dataclass(frozen=True, eq=False)
class Edges(Table):
    """The pose graph: pairs of views that poses have shown to overlap.

    A pair has one row for each local model that verified it.
    """

    pairs: Array
    """(m, 2) int64: rows of the scene's views."""
    weight: Array
    """(m,) float: the covisibility of the two views, from 0 to 1."""
    local: Array
    """(m,) int: the index in `Scene.locals` of the model that verified the pair, or -1 if the global poses did."""
    loop: Array
    """(m,) bool: whether the edge closes a loop."""

    @classmethod
    def of(cls, pairs: Any = (), weight: Any = (), local: int = -1, loop: bool = False) -> Self:
        """Make edges from (m, 2) pairs and (m,) weights, all with the same `local` and `loop`."""
        pairs = np.asarray(pairs, np.int64).reshape(-1, 2)
        count = len(pairs)
        return cls(pairs, np.asarray(weight, float), np.full(count, local), np.full(count, loop))


@dataclass(frozen=True, eq=False)
class Poses(Table):
    """The global poses, one row for each of the scene's n views. It has no rows until a step gives poses."""

    cam_from_world: Array
    """(n, 3, 4) float64: the pose in the frame of the view's component. NaN for an unregistered view."""
    component: Array
    """(n,) int: which separate model the view is in, 0 for the largest. -1 for an unregistered view."""

    @classmethod
    def of(cls, cam_from_world: Array, labels: Array) -> Self:
        """Make poses from (n, 3, 4) matrices and (n,) integer labels of components, which are renumbered by size.

        A view is unregistered if its label is -1, or if no other view has its label.
        """
        sizes = np.bincount(labels + 1)[labels + 1]
        component = largest_first(np.where(sizes > 1, labels, -1))
        registered = component >= 0
        return cls(np.where(registered[:, None, None], cam_from_world, np.nan), component)

    @classmethod
    def unknown(cls, count: int = 0) -> Self:
        """Make `count` rows, all unregistered."""
        return cls(np.full((count, 3, 4), np.nan), np.full(count, -1))

    @property
    def posed(self) -> Array:
        """(n,) bool: whether each view is registered."""
        return self.component >= 0

    def together(self, pairs: Array) -> Array:
        """Tell which of (m, 2) pairs have both views registered in one component. Returns (m,) bool."""
        first, second = self.component[pairs.T]
        return (first == second) & (first >= 0)

    @property
    def models(self) -> list[Array]:
        """The rows of the views of each component, largest component first."""
        count = self.component.max(initial=-1) + 1
        return [np.flatnonzero(self.component == component) for component in range(count)]


@dataclass(frozen=True, eq=False)
class Note(Record):
    """Something that the user should be told, about one image or about the run. `Scene.noting` adds one."""

    text: str
    """The message, as the report and the log show it."""
    image: str = ""
    """The name of the image that it is about. Empty if it is about the run."""


@dataclass(frozen=True, eq=False)
class Assessment(Record):
    """How reliable a finished model is."""

    verdict: Literal["sound", "partial", "unsound"]
    """`sound` if all images are in one model and none is flagged, `unsound` if the model as a whole cannot be relied
    on, and otherwise `partial`."""
    summary: str
    """The verdict and its causes, as a sentence for the user."""
    flags: Array
    """(views,) str: why each view's pose may be wrong. Empty where nothing speaks against it."""
    advice: tuple[str, ...] = ()
    """What the user could do to get a better model, a sentence or two each."""


@dataclass(frozen=True, eq=False)
class Scene(Record):
    """A reconstruction in progress. A step returns a changed copy, made with `replace`.

    A part is empty until a step gives it. All parts refer to a view by its row in `views`.
    """

    views: Views
    """The images."""
    cameras: Cameras
    """The intrinsics. `views.camera` holds each view's row here."""
    candidates: Candidates = field(default_factory=Candidates.untried)
    """The view graph: the pairs that may overlap, and what matching them has shown."""
    locals: tuple[LocalModel, ...] = ()
    """The verified local models, each in a frame of its own."""
    edges: Edges = field(default_factory=Edges.of)
    """The pose graph: the pairs that a local model or the global poses have verified."""
    poses: Poses = field(default_factory=Poses.unknown)
    """The global poses."""
    tracks: Tracks = field(default_factory=Tracks.empty)
    """The 3D points and their observations. Points are finite, and only registered views observe them."""
    notes: tuple[Note, ...] = ()
    """Messages for the user, in the order in which steps added them."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """Arrays, numbers and text, or lists and dicts of them, each under the name of the plugin that made it."""
    assessment: Assessment | None = None
    """The verdict, once an `assess` step has run. `recon.pipelines.run` always gives one."""
    inputs: Inventory = field(default_factory=Inventory.of)
    """The files that the source came across, and what became of each."""

    @classmethod
    def empty(cls) -> Self:
        """Make the scene without views that a source is given."""
        views = Views.listed(name=[], path=[], key=[], size=np.empty((0, 2), int), camera=[])
        cameras = Cameras.guessed((1, 1)).select([])
        return cls(views, cameras)

    @property
    def bundle(self) -> Bundle:
        """The poses, cameras and tracks, in the form that `recon.geometry` works on."""
        return Bundle(self.poses.cam_from_world, self.views.camera, self.cameras, self.tracks)

    def with_bundle(self, bundle: Bundle) -> Self:
        """Return a copy with a bundle's poses, cameras and tracks. The components stay as they are."""
        poses = self.poses.replace(cam_from_world=bundle.cam_from_world)
        views = self.views.replace(camera=bundle.camera)
        return self.replace(views=views, cameras=bundle.cameras, poses=poses, tracks=bundle.tracks)

    def with_tracks(self, name: str, tracks: Tracks, kind: TrackKind = TrackKind.REAL) -> Self:
        """Return a copy with `tracks`, all of one `kind`, in place of the tracks called `name`. Other tracks stay."""
        count = len(tracks)
        named = tracks.replace(name=np.full(count, name), kind=np.full(count, kind, np.int8))
        others = self.tracks.select(self.tracks.name != name)
        return self.replace(tracks=Tracks.concatenate([others, named]))

    def noting(self, text: str, *views: int) -> Self:
        """Return a copy with a note on each of some rows of the views or, if none is given, on the run."""
        images = [str(self.views.name[view]) for view in views] if views else [""]
        added = tuple(Note(text, image) for image in images)
        return self.replace(notes=(*self.notes, *added))

    def group(self, members: Array, consecutive: bool = False) -> Group:
        """Make a group of the views at (n,) distinct rows, in that order, with the verified pairs among them."""
        candidates = self.candidates
        rows = candidates.rows_within(members)
        rows = rows[candidates.verified[rows]]
        order = np.argsort(members)
        pairs = order[np.searchsorted(members, candidates.pairs[rows], sorter=order)]
        used_cameras, camera = np.unique(self.views.camera[members], return_inverse=True)
        views = self.views.select(members).replace(camera=camera)
        return Group(views, self.cameras.select(used_cameras), pairs, candidates.effort[rows], consecutive)
