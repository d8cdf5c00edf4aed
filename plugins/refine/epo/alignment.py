"""The state that both optimisers change, and matching each view's edge points to the edges of its neighbours."""

import math
from dataclasses import dataclass

import numpy as np

from recon.core import Array, Cameras
from recon.geometry.arrays import Record
from recon.geometry.jit import kernel
from recon.geometry.poses import compose, invert
from recon.plugins.refine.epo.edges import EdgeMap

WARP_TERMS = 6
_MIN_COSINE = 0.87  # between the gradients of matched edges
_MAX_CONTRAST, _MAX_BRIGHTNESS = 2.2, 1.5  # ratios
_HIDDEN = 1.15


@dataclass(frozen=True, eq=False)
class Alignment(Record):
    """Posed views, each with the views that it is compared with."""

    cam_from_world: Array
    camera: Array
    cameras: Cameras
    targets: list[Array]
    maps: list[EdgeMap]
    warp: Array
    """For each view, a quadratic over the image that corrects its log depth."""
    offsets: list[Array]
    """For each view's points, the whole correction of their log depth."""

    def with_maps(self, maps: list[EdgeMap]) -> "Alignment":
        """On other edges, whose depths keep only the smooth part of the correction."""
        return self.replace(maps=maps, offsets=[warp_basis(m) @ w for m, w in zip(maps, self.warp, strict=True)])

    def focal(self, view: int) -> Array:
        """fx and fy in the pixels of a view's edge map."""
        return self.cameras.params[self.camera[view], :2] * self.maps[view].zoom

    def local_points(self, view: int) -> Array:
        """A view's points in its own frame."""
        points = self.maps[view].points
        rays = np.column_stack([points[:, :2] / self.focal(view), np.ones(len(points))])
        return rays * (points[:, 6] * np.exp(self.offsets[view]))[:, None]

    def target_from_view(self, view: int) -> Array:
        """The relative pose of each of a view's targets."""
        return compose(self.cam_from_world[self.targets[view]], invert(self.cam_from_world[view]))

    def lines(self, view: int, reach: float) -> Array:
        """For each target and point, the matching edge within `reach` pixels as (a, b, c), where ax + by = c.

        It is zero where the point is hidden or no edge looks like its own.
        """
        own, local = self.maps[view].points, self.local_points(view)
        lines = np.zeros((len(self.targets[view]), len(own), 3))
        along = np.column_stack([own[:, [3, 2]] * [-1, 1] / self.focal(view) * local[:, 2:], np.zeros(len(own))])
        for target, pose, out in zip(self.targets[view], self.target_from_view(view), lines, strict=True):
            other, surface = self.maps[target], self.maps[target].surface * np.float32(np.exp(self.warp[target, 0]))
            if len(other.edges):
                lens = np.concatenate([self.focal(target), other.centre])
                _match(own, local, along, pose, lens, other.edges, other.nearest, surface, float(reach), out)
        return lines


def warp_basis(edges: EdgeMap) -> Array:
    """The terms of the quadratic at each point."""
    x, y = (edges.points[:, :2] / edges.nearest.shape[::-1] * 2).T
    return np.column_stack([1 + 0 * x, x, y, x * y, x * x - 1 / 3, y * y - 1 / 3])


@kernel
def _match(
    own: Array,
    local: Array,
    along: Array,
    pose: Array,
    lens: Array,
    edges: Array,
    nearest: Array,
    surface: Array,
    reach: float,
    out: Array,
) -> None:
    height, width = nearest.shape
    for p in range(len(own)):
        x = pose[0, 0] * local[p, 0] + pose[0, 1] * local[p, 1] + pose[0, 2] * local[p, 2] + pose[0, 3]
        y = pose[1, 0] * local[p, 0] + pose[1, 1] * local[p, 1] + pose[1, 2] * local[p, 2] + pose[1, 3]
        z = pose[2, 0] * local[p, 0] + pose[2, 1] * local[p, 1] + pose[2, 2] * local[p, 2] + pose[2, 3]
        u, v = lens[0] * x / z, lens[1] * y / z
        column, row = u + lens[2], v + lens[3]
        if not (z > 0 and 2 < column < width - 2 and 2 < row < height - 2):
            continue
        if z > _HIDDEN * surface[int(row * surface.shape[0] / height), int(column * surface.shape[1] / width)]:
            continue
        dz = (pose[2, 0] * along[p, 0] + pose[2, 1] * along[p, 1]) / z
        b = -lens[0] * (pose[0, 0] * along[p, 0] + pose[0, 1] * along[p, 1] - x * dz)
        a = lens[1] * (pose[1, 0] * along[p, 0] + pose[1, 1] * along[p, 1] - y * dz)
        length = math.sqrt(a * a + b * b)
        a, b, least = a / length, b / length, reach
        for probe in range(2 * int(reach / 1.5) + 1):  # across the edge, on both sides in turn
            away = 1.5 * ((probe + 1) // 2) * (1 if probe % 2 else -1)
            if abs(away) > least + 1:
                break
            e = nearest[min(max(int(row + away * b), 0), height - 1), min(max(int(column + away * a), 0), width - 1)]
            du, dv = edges[e, 0] - u, edges[e, 1] - v
            distance, contrast, brightness = (
                abs(du * a + dv * b),
                edges[e, 4] / own[p, 4],
                (edges[e, 5] + 20) / (own[p, 5] + 20),
            )
            alike = edges[e, 2] * a + edges[e, 3] * b > _MIN_COSINE and abs(du * b - dv * a) < 1.5
            alike = (
                alike
                and 1 / _MAX_CONTRAST < contrast < _MAX_CONTRAST
                and 1 / _MAX_BRIGHTNESS < brightness < _MAX_BRIGHTNESS
            )
            if alike and distance < least:
                least, out[p, 0], out[p, 1] = distance, edges[e, 2], edges[e, 3]
                out[p, 2] = edges[e, 2] * edges[e, 0] + edges[e, 3] * edges[e, 1]
