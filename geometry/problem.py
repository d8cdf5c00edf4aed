"""One bundle adjustment as a least-squares problem: its options, its unknowns, its cost and its steps."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.block_table import NODE_COLUMNS, Blocks
from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import intrinsics_sigma, intrinsics_vector, move_intrinsics
from recon.geometry.losses import Loss
from recon.geometry.parallel import for_each
from recon.geometry.point_systems import Weighting, refit_points
from recon.geometry.poses import centres_of, log_rotation, transposed
from recon.geometry.reprojection import Parameters, move_poses, write_residuals
from recon.geometry.schur import Scratch, eliminate_points
from recon.geometry.solver import NormalEquations, number_columns

NEGLIGIBLE_DAMPING = 1e-9
"""Enough damping to fix the gauge, for a Gauss-Newton step or a covariance."""
_VIRTUAL_LOSS = Loss("arctan", 5.0)
_POINT_ITERATIONS = 2  # in each step
_MIN_SPLIT_OBSERVATIONS = 6000  # a smaller problem is not worth a second thread
_PART_OBSERVATIONS = 40_000
_MAX_PARTS = 32
_PAIRS_PER_OBSERVATION = 30  # of observations in one track, that cost as much as one observation's Jacobian
_FIRST_BLOCK_CAPACITY = 512


@dataclass(frozen=True)
class PosePriors:
    """Priors on the views' poses."""

    cam_from_world: Array
    """(views, 3, 4) the expected poses."""
    sigma: Array
    """(views, 6) standard deviations of the rotation in radians and of the centre. Infinity is no prior; zero fixes."""


@dataclass(frozen=True)
class Adjustment:
    """The options of one bundle adjustment."""

    intrinsics: Array
    """(cameras, 8) bool: the intrinsics that are free, in the columns `FOCAL` to `D4`."""
    loss: Loss = Loss()
    """The loss on reprojection errors in sigmas. Virtual tracks have an arctan loss of their own."""
    iterations: int = 50
    """The maximum number of iterations."""
    tolerance: float = 1e-5
    """The solver stops when a step gains less than this fraction of the cost."""
    points: bool = True
    """Whether the points are free."""
    priors: PosePriors | None = None
    """Priors that constrain or fix the poses."""
    virtual_weight: float = 1.0
    """A factor on the cost of virtual tracks."""
    name: str = ""
    """If it is given, the solver logs under this name how it ended."""


class Problem:
    """The unknowns of one bundle adjustment, and the room to solve for them.

    There are `size` unknowns besides the points. `pose_columns` (views, 6) and `camera_columns` (cameras, 8) give each
    parameter's index among them, or -1 if it is fixed.
    """

    def __init__(self, bundle: Bundle, adjustment: Adjustment) -> None:
        self.adjustment = adjustment
        observed = bundle.observation_counts > 0
        movable = np.repeat(observed[:, None], 6, axis=1)
        if adjustment.priors:
            movable &= adjustment.priors.sigma > 0
        used = np.bincount(bundle.camera[observed], minlength=len(bundle.cameras)) > 0
        free = adjustment.intrinsics & used[:, None]
        self.size = int(movable.sum() + free.sum())
        self.pose_columns = number_columns(movable)
        self.camera_columns = number_columns(free, int(movable.sum()))

        views = len(observed)
        self._node_columns = np.full((views + len(free), NODE_COLUMNS), -1)
        self._node_columns[:views, :6] = self.pose_columns
        self._node_columns[views:] = self.camera_columns
        self._camera_node = np.where(free.any(1), views + np.arange(len(free)), -1)
        self._intrinsics_prior = None
        if free.any():
            self._intrinsics_prior = intrinsics_vector(bundle.cameras.prior), intrinsics_sigma(bundle.cameras)

        loss = adjustment.loss
        virtual = _VIRTUAL_LOSS.code, _VIRTUAL_LOSS.scale, float(adjustment.virtual_weight)
        self._weighting = Weighting(loss.code, float(loss.scale), *virtual)
        self._observations = bundle.observations
        self._virtual = np.flatnonzero(~bundle.tracks.in_pixels)
        self._weights = np.empty(len(bundle.tracks.view))
        self._residuals = np.empty((len(self._weights), 2))
        self._parts = _split_tracks(bundle.tracks.lengths)
        self._longest_track = int(bundle.tracks.lengths.max(initial=0))
        self._blocks = [Blocks.allocate(_FIRST_BLOCK_CAPACITY) for _ in self._parts]

    def cost(self, parameters: Parameters) -> float:
        """Return the robust sum of squared reprojection errors in sigmas, plus the cost of the priors."""
        observations = self._observations

        def cost_of_part(part: int) -> float:
            write_residuals(parameters, observations, *self._parts[part], self._residuals)
            start, stop = observations.offsets[list(self._parts[part])]
            x, y = self._residuals[start:stop].T
            squares = (x * x + y * y) * observations.weight[start:stop] ** 2
            costs = self.adjustment.loss.cost(squares)
            if len(self._virtual):
                virtual = self._virtual[slice(*np.searchsorted(self._virtual, [start, stop]))] - start
                costs[virtual] = self.adjustment.virtual_weight * _VIRTUAL_LOSS.cost(squares[virtual])
            return float(costs.sum())

        priors = sum(float(np.square(offset / sigma).sum()) for _, offset, sigma in self._find_priors(parameters))
        return sum(for_each(cost_of_part, len(self._parts))) + priors

    def linearize(self, parameters: Parameters) -> Callable[[float], Parameters]:
        """Return a function from a damping factor to the parameters after that damped step."""

        def take_step(damping: float) -> Parameters:
            step = self.reduce(parameters, damping).step(damping)
            poses = np.empty_like(parameters.cam_from_world)
            move_poses(parameters.cam_from_world, step[self.pose_columns], poses)
            params = parameters.params
            if self._intrinsics_prior:
                params = move_intrinsics(params, step[self.camera_columns])
            return self._refit_points(parameters.cam_from_world, Parameters(poses, params, parameters.xyz), damping)

        return take_step

    def reduce(self, parameters: Parameters, damping: float) -> NormalEquations:
        """Eliminate the points, and return the reduced camera system. It is valid until the next call."""
        return self._reduce(parameters, damping, np.zeros(len(self._weights), np.int32), np.ones((1, 1)))[0]

    def pose_steps(self, parameters: Parameters, group: Array, factors: Array) -> Array:
        """Solve for the poses k times, with the residuals of each observation multiplied by k factors in turn.

        `group` is (observations,) rows of the (groups, k) `factors`. Returns (k, views, 6) Gauss-Newton steps: of the
        rotation in radians, and of the centre.
        """
        equations, gradients = self._reduce(parameters, NEGLIGIBLE_DAMPING, group.astype(np.int32), factors)
        free = self._node_columns >= 0
        steps = equations.solve(gradients.swapaxes(1, 2)[free], NEGLIGIBLE_DAMPING).T
        return np.pad(steps, ((0, 0), (0, 1)))[:, self.pose_columns]

    def _reduce(
        self, parameters: Parameters, damping: float, group: Array, factors: Array
    ) -> tuple[NormalEquations, Array]:
        """The reduced system, and the (nodes, k, 8) gradients of the observations alone."""
        point_damping = damping if self.adjustment.points else np.inf

        def eliminate(part: int) -> Array:
            problem = parameters, self._observations, self._weighting, self._parts[part], self._camera_node
            scratch = Scratch.allocate(self._longest_track)
            while True:
                blocks = self._blocks[part]
                gradients = np.zeros((len(self._node_columns), factors.shape[1], NODE_COLUMNS))
                if eliminate_points(*problem, point_damping, group, factors, scratch, blocks, gradients, self._weights):
                    return gradients
                self._blocks[part] = Blocks.allocate(4 * len(blocks.nodes))

        gradients = np.sum(for_each(eliminate, len(self._parts)), axis=0)
        equations = NormalEquations(self.size)
        equations.add_gradient(self._node_columns, gradients[:, 0])
        for blocks in self._blocks:
            rows, columns = self._node_columns[blocks.nodes[: blocks.used[0]].T]
            equations.add_blocks(rows, columns, blocks.values[: blocks.used[0]])
        for columns, offset, sigma in self._find_priors(parameters):
            equations.add_priors(columns, offset, sigma)
        return equations, gradients

    def _refit_points(self, poses_before: Array, parameters: Parameters, damping: float) -> Parameters:
        if not self.adjustment.points:
            return parameters
        moved = parameters._replace(xyz=parameters.xyz.copy())
        problem = poses_before, moved, self._observations, self._weighting

        def refit(part: int) -> None:
            refit_points(*problem, self._parts[part], damping, self._weights, _POINT_ITERATIONS)

        for_each(refit, len(self._parts))
        return moved

    def _find_priors(self, parameters: Parameters) -> list[tuple[Array, Array, Array]]:
        """For the intrinsics and the poses: the free parameters' columns, offsets from their priors, and sigmas."""
        priors = []
        if self._intrinsics_prior:
            expected, sigma = self._intrinsics_prior
            priors.append((self.camera_columns, intrinsics_vector(parameters.params) - expected, sigma))
        known = self.adjustment.priors
        if known and np.isfinite(known.sigma[self.pose_columns >= 0]).any():
            current, expected = parameters.cam_from_world, known.cam_from_world
            rotation_error = log_rotation(current[:, :, :3] @ transposed(expected[:, :, :3]))
            offset = np.nan_to_num(np.hstack([rotation_error, centres_of(current) - centres_of(expected)]))
            priors.append((self.pose_columns, offset, known.sigma))
        return [(columns[columns >= 0], offset[columns >= 0], sigma[columns >= 0]) for columns, offset, sigma in priors]


def _split_tracks(lengths: Array) -> list[tuple[int, int]]:
    """Ranges of tracks of about equal work. They do not depend on the number of cores, so neither does the result."""
    observations = int(lengths.sum())
    if observations < _MIN_SPLIT_OBSERVATIONS:
        return [(0, len(lengths))]
    count = min(2 ** max((observations // _PART_OBSERVATIONS).bit_length() - 1, 1), _MAX_PARTS)
    work = np.cumsum(lengths * (_PAIRS_PER_OBSERVATION + lengths / 2))
    bounds = np.searchsorted(work, work[-1] * np.arange(1, count) / count).tolist()
    return list(itertools.pairwise([0, *bounds, len(lengths)]))
