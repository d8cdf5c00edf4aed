"""The state that both optimisers refine, and matching each view's edge points to the edges of its targets."""

import math
from dataclasses import dataclass

import numpy as np

from recon.core import Array, Cameras, Scene
from recon.geometry.arrays import Record
from recon.geometry.jit import kernel
from recon.geometry.poses import compose, invert
from recon.plugins.refine.epo.edges import BRIGHTNESS, CONTRAST, NORMAL_X, NORMAL_Y, EdgeMap, X, Y

WARP_TERMS = 6
"""The number of coefficients of the quadratic that corrects a view's log depth."""
_BORDER_PX = 2  # within which a projected point is not matched
_OCCLUSION_DEPTH_RATIO = 1.15  # a point this much farther than the target's surface is hidden
_PROBE_STEP_PX = 1.5  # between the positions, across an edge, at which the nearest edge is looked up
_MAX_TANGENTIAL_DISTANCE_PX = 1.5  # along the edge, from a projected point to its match
_MIN_NORMAL_COSINE = 0.87  # between the gradients of matched edges
_MAX_CONTRAST_RATIO = 2.2  # between the sizes of those gradients
_MAX_BRIGHTNESS_RATIO = 1.5  # between their grey levels
_BRIGHTNESS_OFFSET = 20  # is added to both grey levels, so that noise does not decide the ratio in dark areas


@dataclass(frozen=True, eq=False)
class Alignment(Record):
    """The poses, cameras and edge depths of n registered views. A `view` here is an index from 0 to n."""

    cam_from_world: Array
    """(n, 3, 4)"""
    camera: Array
    """(n,): each view's row in `cameras`."""
    cameras: Cameras
    targets: list[Array]
    """For each view, the views into which its points are projected."""
    maps: list[EdgeMap]
    """For each view, its edges at the current level."""
    warp: Array
    """(n, WARP_TERMS): for each view, a quadratic over the image that corrects its log depth."""
    offsets: list[Array]
    """For each view, (p,): the whole correction of each point's log depth, the warp included."""

    @classmethod
    def from_scene(cls, scene: Scene, views: Array, targets: list[Array]) -> "Alignment":
        """The initial state of (n,) views of a scene. It has no edges until `with_maps` gives it some."""
        poses = scene.poses.cam_from_world[views]
        warp = np.zeros((len(views), WARP_TERMS))
        return cls(poses, scene.views.camera[views], scene.cameras, targets, maps=[], warp=warp, offsets=[])

    def with_maps(self, maps: list[EdgeMap]) -> "Alignment":
        """A copy with other edges, whose depths are corrected by the warps alone."""
        offsets = [warp_basis(edge_map) @ warp for edge_map, warp in zip(maps, self.warp, strict=True)]
        return self.replace(maps=maps, offsets=offsets)

    def focal(self, view: int) -> Array:
        """(2,): fx and fy, in the pixels of a view's edge map."""
        return self.cameras.params[self.camera[view], :2] * self.maps[view].scale

    def local_points(self, view: int) -> Array:
        """(p, 3): a view's points in its camera frame, at their corrected depth."""
        edge_map = self.maps[view]
        rays = np.column_stack([edge_map.points[:, :2] / self.focal(view), np.ones(len(edge_map.points))])
        depth = edge_map.depth * np.exp(self.offsets[view])
        return rays * depth[:, None]

    def target_from_view(self, view: int) -> Array:
        """(t, 3, 4): the pose of each of a view's targets relative to it."""
        return compose(self.cam_from_world[self.targets[view]], invert(self.cam_from_world[view]))

    def match_edges(self, view: int, radius_px: float) -> Array:
        """Match a view's p points to the nearest similar edge within `radius_px` in each of its t targets.

        Returns (t, p, 3): each edge as the line ax + by = c in the target's edge map, where (a, b) has unit length.
        It is zero where the point is hidden or has no match.
        """
        points = self.maps[view].points
        xyz = self.local_points(view)
        image_tangents = points[:, [NORMAL_Y, NORMAL_X]] * [-1, 1]
        tangents = np.column_stack([image_tangents / self.focal(view) * xyz[:, 2:], np.zeros(len(points))])
        radius = float(radius_px)  # so that one compiled kernel serves every call
        lines = np.zeros((len(self.targets[view]), len(points), 3))
        for target, pose, out in zip(self.targets[view], self.target_from_view(view), lines, strict=True):
            other = self.maps[target]
            if not len(other.edges):
                continue
            surface = other.surface * np.float32(np.exp(self.warp[target, 0]))
            intrinsics = np.concatenate([self.focal(target), other.centre])
            _match_points(points, xyz, tangents, pose, intrinsics, other.edges, other.nearest, surface, radius, out)
        return lines


def warp_basis(edge_map: EdgeMap) -> Array:
    """(p, WARP_TERMS): the terms of the quadratic at each point, in coordinates that run from about -1 to 1."""
    x, y = (edge_map.points[:, :2] / edge_map.nearest.shape[::-1] * 2).T
    return np.column_stack([np.ones_like(x), x, y, x * y, x * x - 1 / 3, y * y - 1 / 3])


@kernel
def _match_points(
    points: Array,
    xyz: Array,
    tangents: Array,
    pose: Array,
    intrinsics: Array,
    edges: Array,
    nearest: Array,
    surface: Array,
    radius: float,
    lines: Array,
) -> None:
    """Write each point's matching line in one target to `lines`. `intrinsics` is the target's fx, fy, cx and cy."""
    height, width = nearest.shape
    for p in range(len(points)):
        x = pose[0, 0] * xyz[p, 0] + pose[0, 1] * xyz[p, 1] + pose[0, 2] * xyz[p, 2] + pose[0, 3]
        y = pose[1, 0] * xyz[p, 0] + pose[1, 1] * xyz[p, 1] + pose[1, 2] * xyz[p, 2] + pose[1, 3]
        z = pose[2, 0] * xyz[p, 0] + pose[2, 1] * xyz[p, 1] + pose[2, 2] * xyz[p, 2] + pose[2, 3]
        u, v = intrinsics[0] * x / z, intrinsics[1] * y / z
        column, row = u + intrinsics[2], v + intrinsics[3]
        if not (z > 0 and _BORDER_PX < column < width - _BORDER_PX and _BORDER_PX < row < height - _BORDER_PX):
            continue
        surface_depth = surface[int(row * surface.shape[0] / height), int(column * surface.shape[1] / width)]
        if z > _OCCLUSION_DEPTH_RATIO * surface_depth:
            continue

        # The edge's normal in the target is perpendicular to its projected tangent.
        dz = (pose[2, 0] * tangents[p, 0] + pose[2, 1] * tangents[p, 1]) / z
        ny = -intrinsics[0] * (pose[0, 0] * tangents[p, 0] + pose[0, 1] * tangents[p, 1] - x * dz)
        nx = intrinsics[1] * (pose[1, 0] * tangents[p, 0] + pose[1, 1] * tangents[p, 1] - y * dz)
        length = math.sqrt(nx * nx + ny * ny)
        nx, ny = nx / length, ny / length

        # Probe outwards along the normal, on alternate sides.
        best_distance = radius
        for probe in range(2 * int(radius / _PROBE_STEP_PX) + 1):
            offset = _PROBE_STEP_PX * ((probe + 1) // 2) * (1 if probe % 2 else -1)
            if abs(offset) > best_distance + 1:
                break
            probe_row = min(max(int(row + offset * ny), 0), height - 1)
            probe_column = min(max(int(column + offset * nx), 0), width - 1)
            e = nearest[probe_row, probe_column]
            du, dv = edges[e, X] - u, edges[e, Y] - v
            distance = abs(du * nx + dv * ny)
            contrast = edges[e, CONTRAST] / points[p, CONTRAST]
            brightness = (edges[e, BRIGHTNESS] + _BRIGHTNESS_OFFSET) / (points[p, BRIGHTNESS] + _BRIGHTNESS_OFFSET)
            similar = (
                edges[e, NORMAL_X] * nx + edges[e, NORMAL_Y] * ny > _MIN_NORMAL_COSINE
                and abs(du * ny - dv * nx) < _MAX_TANGENTIAL_DISTANCE_PX
                and 1 / _MAX_CONTRAST_RATIO < contrast < _MAX_CONTRAST_RATIO
                and 1 / _MAX_BRIGHTNESS_RATIO < brightness < _MAX_BRIGHTNESS_RATIO
            )
            if similar and distance < best_distance:
                best_distance = distance
                lines[p, 0] = edges[e, NORMAL_X]
                lines[p, 1] = edges[e, NORMAL_Y]
                lines[p, 2] = edges[e, NORMAL_X] * edges[e, X] + edges[e, NORMAL_Y] * edges[e, Y]
