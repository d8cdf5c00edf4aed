"""What a model and its photos say about which way is up.

Each cue is a cost on directions, in natural-log units of odds. Its width is the cue's accuracy where it holds, and its
height is limited, so that a slope or a tilted camera is overruled by better evidence.
"""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Scene
from recon.geometry.arrays import norm, spaced_indices, unit
from recon.geometry.orientation import orientation_rotation
from recon.geometry.poses import centres_of
from recon.plugins.refine.level.gimbal import read_gimbal_pitch

_MAX_VIEWS, _MAX_POINTS = 100, 1500  # that are sampled
_INDEPENDENT_VIEWS = 9  # one person's habits repeat, so more views tell no more
_ROLL_STD = np.radians(3)
_PITCH_STD = np.radians(25)
_COST_LOOKING_DOWN, _COST_LOOKING_UP = 2.5, 5.0  # steeply, against looking ahead
_COST_UPSIDE_DOWN = 20.0
_COST_SIDEWAYS = 6.0  # of all the photos being stored on their sides, with no tag that says so
_GIMBAL_STD, _COST_GIMBAL_WRONG = np.radians(1), 15.0
_CLIMB_STD = 0.08  # the cameras' spread in height, as a fraction of their whole spread
_COST_CLIMBING = 4.0  # more, for cameras that are straight above one another
_MIN_SPREAD = 0.3  # of the distance to the points: a smaller spread of the cameras says ever less
_PLANES, _PLANE_TRIALS = 3, 200
_PLANE_THICKNESS = 0.02  # of the distance to the points
_GROUND_SLOPE, _WALL_LEAN = np.radians(8), np.radians(4)  # at which a plane's gain is halved
_PLANE_GAIN = 4.0  # of a level or plumb plane that holds all the points


@dataclass(frozen=True)
class Cues:
    """One model's evidence, in its own frame."""

    axes: Array
    """(views, 3, 3) each upright image's x, y and z axes, as rows."""
    gimbal_ups: Array
    """(n, 3) the up direction by each photo that has a gimbal angle."""
    spread: Array
    """(3, 3) the covariance of the cameras' centres, scaled to a trace of at most 1."""
    normals: Array
    """(planes, 3) of the points' largest planes, toward the cameras."""
    fractions: Array
    """(planes,) of the points that lie on each."""

    def cost(self, ups: Array) -> Array:
        """(n,) how unlikely it is for each of (n, 3) unit vectors to be up."""
        return self._holding_cost(ups) + self._gimbal_cost(ups) + self._climbing_cost(ups) - self._plane_gain(ups)

    def _holding_cost(self, ups: Array) -> Array:
        """A camera's x axis is level however it is pitched, it is not upside down, and it mostly looks ahead."""
        right, down, ahead = self.axes.swapaxes(0, 1) @ ups.T
        steep = np.where(ahead < 0, _COST_LOOKING_DOWN, _COST_LOOKING_UP)
        pitching = (steep * -np.expm1(-0.5 * (ahead / _PITCH_STD) ** 2 / steep * _COST_LOOKING_DOWN)).mean(0)
        count = min(len(self.axes), _INDEPENDENT_VIEWS)

        def rolling(level: Array) -> Array:  # Student's t with three degrees of freedom
            return 2 * count * np.log1p((level / _ROLL_STD) ** 2 / 3).mean(0)

        def inverting(downward: Array) -> Array:
            return _COST_UPSIDE_DOWN * (np.maximum(downward, 0) ** 2).mean(0)

        sideways = _COST_SIDEWAYS + rolling(down) + np.minimum(inverting(right), inverting(-right))
        return pitching + np.minimum(rolling(right) + inverting(down), sideways)

    def _gimbal_cost(self, ups: Array) -> Array | float:
        if not len(self.gimbal_ups):
            return 0.0
        squares = (1 - self.gimbal_ups @ ups.T) / _GIMBAL_STD**2
        return (_COST_GIMBAL_WRONG * squares / (_COST_GIMBAL_WRONG + squares)).mean(0)

    def _climbing_cost(self, ups: Array) -> Array:
        """People, cars and survey drones move at about one height."""
        squares = ((ups @ self.spread) * ups).sum(1)
        return 0.5 * np.log1p(squares / _CLIMB_STD**2) + _COST_CLIMBING * squares

    def _plane_gain(self, ups: Array) -> Array:
        """A large plane is the ground or a table below the cameras, or a wall."""
        cosines = self.normals @ ups.T
        ground, wall = 1 / (1 + 2 * (1 - cosines) / _GROUND_SLOPE**2), 1 / (1 + (cosines / _WALL_LEAN) ** 2)
        return _PLANE_GAIN * self.fractions @ np.maximum(ground, wall)


def gather_cues(scene: Scene, views: Array) -> Cues:
    """The cues of the model that has these views."""
    sample, tracks = views[spaced_indices(len(views), _MAX_VIEWS)], scene.tracks
    poses = scene.poses.cam_from_world
    axes = (
        np.array([orientation_rotation(code) for code in scene.views.upright[sample].tolist()]) @ poses[sample, :, :3]
    )
    pitch = np.array([read_gimbal_pitch(path) for path in scene.views.path[sample].tolist()])[:, None]
    gimbal_ups = np.sin(pitch) * axes[:, 2] - np.cos(pitch) * axes[:, 1]

    first = tracks.view[tracks.offsets[:-1]]
    own = np.flatnonzero(np.isin(first, views) & ~tracks.virtual)
    own = own[spaced_indices(len(own), _MAX_POINTS)]
    points, origins = tracks.xyz[own], centres_of(poses[first[own]])
    distance = float(np.median(norm(points - origins))) if len(own) else 0.0
    covariance = np.cov(centres_of(poses[views]).T, bias=True)
    covariance /= max(np.trace(covariance) + (_MIN_SPREAD * distance) ** 2, 1e-300)
    planes = _find_planes(points, origins, _PLANE_THICKNESS * distance)
    return Cues(axes, gimbal_ups[np.isfinite(pitch[:, 0])], covariance, *planes)


def _find_planes(points: Array, origins: Array, thickness: float) -> tuple[Array, Array]:
    """By sequential RANSAC: the largest planes' normals toward the points' cameras, and their fractions of points."""
    rng, count = np.random.default_rng(0), len(points)
    normals, fractions = list[Array](), list[float]()
    while len(normals) < _PLANES and len(points) > max(0.1 * count, 10):
        first, second, third = points[rng.integers(len(points), size=(3, _PLANE_TRIALS))]
        trials = unit(np.cross(second - first, third - first))
        near = np.abs(trials @ points.T - (trials * first).sum(1)[:, None]) < thickness
        inliers = near[(near.sum(1) * trials.any(1)).argmax()]
        if inliers.sum() < 3:
            break
        normal = np.linalg.eigh(np.cov(points[inliers].T))[1][:, 0]
        normals.append(normal if np.median((origins - points)[inliers] @ normal) > 0 else -normal)
        fractions.append(inliers.sum() / count)
        points, origins = points[~inliers], origins[~inliers]
    return np.reshape(normals, (-1, 3)), np.array(fractions)
