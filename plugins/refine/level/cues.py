"""The evidence in a model and its photos for which way is up.

Each cue is a negative log-likelihood over directions. Its width is the cue's accuracy where it applies, and its height
is bounded, so that better evidence overrules a slope or a tilted camera.
"""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Scene
from recon.geometry.arrays import norm, spaced_indices, unit
from recon.geometry.orientation import orientation_rotation
from recon.geometry.poses import centres_of
from recon.plugins.refine.level.gimbal import read_gimbal_pitch

_MAX_SAMPLED_VIEWS = 100
_MAX_SAMPLED_POINTS = 1500

# How cameras are oriented.
_MAX_INDEPENDENT_VIEWS = 9  # one person's habits repeat, so more views add no evidence
_ROLL_STD_RAD = np.radians(3)
_PITCH_STD_RAD = np.radians(25)
_COST_LOOKING_DOWN = 2.5  # steeply, compared with looking ahead
_COST_LOOKING_UP = 5.0
_COST_UPSIDE_DOWN = 20.0
_COST_SIDEWAYS = 6.0  # of all the photos being stored on their sides, with no EXIF orientation that says so
_GIMBAL_STD_RAD = np.radians(1)
_COST_GIMBAL_WRONG = 15.0

# How cameras move.
_HEIGHT_STD_FRACTION = 0.08  # the cameras' spread in height, as a fraction of their whole spread
_COST_CLIMBING = 4.0  # in addition, for cameras that are straight above one another
_MIN_SPREAD_FRACTION = 0.3  # of the distance to the points: a smaller spread of the cameras is ever weaker evidence

# Planes among the points.
_MAX_PLANES = 3
_PLANE_TRIALS = 200  # of RANSAC, for each plane
_PLANE_THICKNESS_FRACTION = 0.02  # the inlier threshold, over the distance to the points
_MIN_REMAINING_FRACTION = 0.1  # of the points: more must be on no plane yet for another to be sought
_MIN_REMAINING_POINTS = 10  # the same, as a number
_PLANE_GAIN = 4.0  # the fall in cost for a horizontal or vertical plane that contains all the points
_GROUND_SLOPE_RAD = np.radians(8)  # at which the gain of a ground plane is halved
_WALL_LEAN_RAD = np.radians(4)  # at which that of a wall is halved


@dataclass(frozen=True)
class Cues:
    """One model's evidence for the up direction, in the model's own frame."""

    axes: Array
    """(views, 3, 3) each upright image's x, y and z axes, as rows."""
    gimbal_ups: Array
    """(k, 3) the up direction according to each photo that has a gimbal angle."""
    spread: Array
    """(3, 3) the covariance of the cameras' centres, scaled to a trace of at most 1."""
    normals: Array
    """(planes, 3) the unit normals of the largest planes among the points, toward the cameras."""
    fractions: Array
    """(planes,) the fraction of the points that lies on each plane."""

    def cost(self, ups: Array) -> Array:
        """Return the (n,) negative log-likelihoods, up to a constant, of each of (n, 3) unit vectors being up."""
        return self._orientation_cost(ups) + self._gimbal_cost(ups) + self._climbing_cost(ups) - self._plane_gain(ups)

    def _orientation_cost(self, ups: Array) -> Array:
        """A camera's x axis is level however it is pitched, it is not upside down, and it mostly looks ahead."""
        right, down, ahead = self.axes.swapaxes(0, 1) @ ups.T  # how far each axis points up, as (views, n)
        upright = _roll_cost(right) + _upside_down_cost(down)
        on_either_side = np.minimum(_upside_down_cost(right), _upside_down_cost(-right))
        sideways = _COST_SIDEWAYS + _roll_cost(down) + on_either_side
        return _pitch_cost(ahead) + np.minimum(upright, sideways)

    def _gimbal_cost(self, ups: Array) -> Array | float:
        """A drone's gimbal measures the pitch."""
        if not len(self.gimbal_ups):
            return 0.0
        squares = (1 - self.gimbal_ups @ ups.T) / _GIMBAL_STD_RAD**2
        return (_COST_GIMBAL_WRONG * squares / (_COST_GIMBAL_WRONG + squares)).mean(0)

    def _climbing_cost(self, ups: Array) -> Array:
        """People, cars and survey drones move at about one height."""
        height_variance = ((ups @ self.spread) * ups).sum(1)
        return 0.5 * np.log1p(height_variance / _HEIGHT_STD_FRACTION**2) + _COST_CLIMBING * height_variance

    def _plane_gain(self, ups: Array) -> Array:
        """A large plane is the ground or a table below the cameras, or a wall."""
        cosines = self.normals @ ups.T
        as_ground = 1 / (1 + 2 * (1 - cosines) / _GROUND_SLOPE_RAD**2)
        as_wall = 1 / (1 + (cosines / _WALL_LEAN_RAD) ** 2)
        return _PLANE_GAIN * self.fractions @ np.maximum(as_ground, as_wall)


def _pitch_cost(ahead: Array) -> Array:
    """The cost of optical axes that are not level. It is quadratic at first, and then saturates."""
    ceiling = np.where(ahead < 0, _COST_LOOKING_DOWN, _COST_LOOKING_UP)
    exponent = -0.5 * (ahead / _PITCH_STD_RAD) ** 2 / ceiling * _COST_LOOKING_DOWN
    return (ceiling * -np.expm1(exponent)).mean(0)


def _roll_cost(level_axis: Array) -> Array:
    """The cost of axes that should be level and are not, by Student's t with three degrees of freedom."""
    count = min(len(level_axis), _MAX_INDEPENDENT_VIEWS)
    return 2 * count * np.log1p((level_axis / _ROLL_STD_RAD) ** 2 / 3).mean(0)


def _upside_down_cost(downward_axis: Array) -> Array:
    """The cost of axes that should point down and point up."""
    return _COST_UPSIDE_DOWN * (np.maximum(downward_axis, 0) ** 2).mean(0)


def gather_cues(scene: Scene, views: Array) -> Cues:
    """Collect the cues of the model that has these (n,) view indices."""
    poses = scene.poses.cam_from_world
    sample = views[spaced_indices(len(views), _MAX_SAMPLED_VIEWS)]
    upright_from_cam = np.array([orientation_rotation(code) for code in scene.views.upright[sample].tolist()])
    axes = upright_from_cam @ poses[sample, :, :3]
    pitch = np.array([read_gimbal_pitch(path) for path in scene.views.path[sample].tolist()])
    gimbal_ups = np.sin(pitch)[:, None] * axes[:, 2] - np.cos(pitch)[:, None] * axes[:, 1]

    points, origins = _sample_points(scene, views)
    point_distance = float(np.median(norm(points - origins))) if len(points) else 0.0
    spread = np.cov(centres_of(poses[views]).T, bias=True)
    spread /= max(np.trace(spread) + (_MIN_SPREAD_FRACTION * point_distance) ** 2, 1e-300)
    normals, fractions = _find_planes(points, origins, _PLANE_THICKNESS_FRACTION * point_distance)
    return Cues(axes, gimbal_ups[np.isfinite(pitch)], spread, normals, fractions)


def _sample_points(scene: Scene, views: Array) -> tuple[Array, Array]:
    """Sample a model's real points, each with the centre of the first camera that observes it."""
    tracks = scene.tracks
    first_view = tracks.view[tracks.offsets[:-1]]
    rows = np.flatnonzero(np.isin(first_view, views) & ~tracks.virtual)
    rows = rows[spaced_indices(len(rows), _MAX_SAMPLED_POINTS)]
    return tracks.xyz[rows], centres_of(scene.poses.cam_from_world[first_view[rows]])


def _find_planes(points: Array, origins: Array, thickness: float) -> tuple[Array, Array]:
    """Find the largest planes by sequential RANSAC. Returns their normals, toward `origins`, and inlier fractions."""
    rng = np.random.default_rng(0)
    count = len(points)
    min_remaining = max(_MIN_REMAINING_FRACTION * count, _MIN_REMAINING_POINTS)
    normals: list[Array] = []
    fractions: list[float] = []
    while len(normals) < _MAX_PLANES and len(points) > min_remaining:
        inliers = _find_plane_inliers(points, thickness, rng)
        if inliers.sum() < 3:
            break
        _, principal_axes = np.linalg.eigh(np.cov(points[inliers].T))
        normal = principal_axes[:, 0]
        faces_cameras = np.median((origins - points)[inliers] @ normal) > 0
        normals.append(normal if faces_cameras else -normal)
        fractions.append(inliers.sum() / count)
        points, origins = points[~inliers], origins[~inliers]
    return np.reshape(normals, (-1, 3)), np.array(fractions)


def _find_plane_inliers(points: Array, thickness: float, rng: np.random.Generator) -> Array:
    """Mask the inliers of the best plane through three random points."""
    first, second, third = points[rng.integers(len(points), size=(3, _PLANE_TRIALS))]
    normals = unit(np.cross(second - first, third - first))
    offsets = (normals * first).sum(1)
    inliers = np.abs(normals @ points.T - offsets[:, None]) < thickness
    scores = np.where(normals.any(1), inliers.sum(1), 0)  # a degenerate sample has no normal
    return inliers[scores.argmax()]
