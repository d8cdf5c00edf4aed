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
"""What a step can need, give or change. `constraints` are the tracks that are no points."""


@dataclass(frozen=True, eq=False)
class Edges(Table):
    """Pairs of views that are verified to overlap. A pair has a row for each local model that verified it."""

    pairs: Array
    weight: Array
    """Their covisibility, from 0 to 1."""
    local: Array
    """The index of that local model, or -1 if the global poses verified the pair."""
    loop: Array
    """Whether the edge closes a loop."""

    @classmethod
    def of(cls, pairs: Any = (), weight: Any = (), local: int = -1, loop: bool = False) -> Self:
        """Edges of one origin."""
        pairs = np.asarray(pairs, np.int64).reshape(-1, 2)
        return cls(pairs, np.asarray(weight, float), np.full(len(pairs), local), np.full(len(pairs), loop))


@dataclass(frozen=True, eq=False)
class Poses(Table):
    """One row a view."""

    cam_from_world: Array
    """NaN for a view that is left out."""
    component: Array
    """Which separate model the view is in, largest first; -1 if it is left out."""

    @classmethod
    def of(cls, cam_from_world: Array, labels: Array) -> Self:
        """Poses from any component labels. A view with a negative label, or alone under its own, is left out."""
        sizes = np.bincount(labels + 1)[labels + 1]
        component = largest_first(np.where(sizes > 1, labels, -1))
        return cls(np.where(component[:, None, None] >= 0, cam_from_world, np.nan), component)

    @classmethod
    def unknown(cls, count: int = 0) -> Self:
        """No view posed."""
        return cls(np.full((count, 3, 4), np.nan), np.full(count, -1))

    @property
    def posed(self) -> Array:
        """Which views have a pose."""
        return self.component >= 0

    def together(self, pairs: Array) -> Array:
        """Which of (m, 2) pairs have both views in one component."""
        first, second = self.component[pairs.T]
        return (first == second) & (first >= 0)

    @property
    def models(self) -> list[Array]:
        """The views of each component."""
        return [np.flatnonzero(self.component == c) for c in range(self.component.max(initial=-1) + 1)]


@dataclass(frozen=True, eq=False)
class Note(Record):
    """Something that the user should be told, about one image or about the run."""

    text: str
    image: str = ""


@dataclass(frozen=True, eq=False)
class Assessment(Record):
    """How far a finished model can be trusted."""

    verdict: Literal["sound", "partial", "unsound"]
    summary: str
    """The verdict and its causes, as a sentence for the user."""
    flags: Array
    """(views,) why each view's pose may be wrong; empty where nothing speaks against it."""
    advice: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Scene(Record):
    """A reconstruction in progress. Steps return a changed copy, made with `replace`."""

    views: Views
    cameras: Cameras
    candidates: Candidates = field(default_factory=Candidates.untried)
    locals: tuple[LocalModel, ...] = ()
    edges: Edges = field(default_factory=Edges.of)
    poses: Poses = field(default_factory=Poses.unknown)
    tracks: Tracks = field(default_factory=Tracks.empty)
    notes: tuple[Note, ...] = ()
    extras: Mapping[str, Any] = field(default_factory=dict)
    """Arrays, numbers and text, or lists and dicts of them, each under the name of the plugin that made it."""
    assessment: Assessment | None = None
    """The verdict, once an `assess` step has run. `recon.pipelines.run` always gives one."""
    inputs: Inventory = field(default_factory=Inventory.of)
    """The files that the source came across."""

    @classmethod
    def empty(cls) -> Self:
        """What a source starts from."""
        return cls(Views.listed([], [], [], np.empty((0, 2), int), []), Cameras.guessed((1, 1)).select([]))

    @property
    def bundle(self) -> Bundle:
        """The poses, cameras and tracks, for `recon.geometry` to work on."""
        return Bundle(self.poses.cam_from_world, self.views.camera, self.cameras, self.tracks)

    def with_bundle(self, bundle: Bundle) -> Self:
        """With a bundle's poses, cameras and tracks."""
        poses = self.poses.replace(cam_from_world=bundle.cam_from_world)
        views = self.views.replace(camera=bundle.camera)
        return self.replace(views=views, cameras=bundle.cameras, poses=poses, tracks=bundle.tracks)

    def with_tracks(self, name: str, tracks: Tracks, kind: TrackKind = TrackKind.REAL) -> Self:
        """With `tracks` as the set of that name, beside the other sets."""
        named = tracks.replace(name=np.full(len(tracks), name), kind=np.full(len(tracks), kind, np.int8))
        return self.replace(tracks=Tracks.concatenate([self.tracks.select(self.tracks.name != name), named]))

    def noting(self, text: str, *views: int) -> Self:
        """With a note on the run, or on each of some views."""
        notes = [Note(text, str(self.views.name[view])) for view in views] or [Note(text)]
        return self.replace(notes=(*self.notes, *notes))

    def group(self, members: Array, consecutive: bool = False) -> Group:
        """Some views, with the verified pairs among them."""
        candidates = self.candidates
        rows = candidates.rows_within(members)
        rows = rows[candidates.verified[rows]]
        order = np.argsort(members)
        pairs = order[np.searchsorted(members, candidates.pairs[rows], sorter=order)]
        used, camera = np.unique(self.views.camera[members], return_inverse=True)
        views = self.views.select(members).replace(camera=camera)
        return Group(views, self.cameras.select(used), pairs, candidates.effort[rows], consecutive)
