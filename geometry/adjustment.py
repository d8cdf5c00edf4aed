"""Bundle adjustment by Levenberg-Marquardt with the Schur complement."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from recon.geometry import reprojection
from recon.geometry.arrays import Array, offsets_of
from recon.geometry.bundle import Bundle
from recon.geometry.cameras import Cameras
from recon.geometry.parallel import in_parts
from recon.geometry.poses import centres_of, exp_rotation, log_rotation, pose_at, transposed
from recon.geometry.solver import MAX_LOG_STEP, Loss, NormalEquations, Term, minimize, number_columns

FOCAL, K1, CX, CY, ASPECT, K2, D3, D4 = range(8)
"""The intrinsics in the order in which they are adjusted: the columns of a (cameras, 8) mask of free intrinsics.

`FOCAL` is log fx and `ASPECT` is log(fy / fx). `D3` and `D4` are OpenCV's p1 and p2, or k3 and k4 for a fisheye.
"""
_K1_PARAM = 4  # the column of k1 in `Cameras.params`
_VIRTUAL_LOSS = Loss("arctan", 5.0)
_POSE_ONLY_TOLERANCE = 1e-3  # the fraction of the cost that a step of `refine_poses` must gain

# The standard deviations of the priors on the intrinsics.
_MIN_FOCAL_STD = 1e-6  # keeps the weight of a fixed focal length finite
_PRINCIPAL_POINT_STD_DIAGONALS = 0.01
_ASPECT_STD = 0.005
_RADIAL_STD = 0.1  # of k1 and k2
_TANGENTIAL_STD = 0.003  # of p1 and p2
_FISHEYE_HIGH_ORDER_STD = 0.02  # of k3 and k4

# Escaping from a bent model.
_MAX_UNDAMPED_STEPS = 6
_NEGLIGIBLE_DAMPING = 1e-8
_MIN_K1_STEP = 0.003  # with less, the distortion has converged
_MIN_KEPT_TRACK_FRACTION = 0.95  # if fewer can be triangulated after a step, the steps are diverging
_MAX_COST_RATIO = 0.99  # of the cost of an observation after and before, for the escape to be accepted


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


def free_intrinsics(cameras: Cameras, *columns: int) -> Array:
    """Return the (cameras, 8) mask that frees these columns, such as `FOCAL`, in every camera that is not fixed."""
    return ~cameras.fixed[:, None] & np.isin(np.arange(8), columns)


def adjust(bundle: Bundle, adjustment: Adjustment) -> Bundle:
    """Minimise the reprojection error over poses, points and the free intrinsics. Only the damping fixes the gauge."""
    if not len(bundle.tracks):
        return bundle
    problem = Problem(bundle, adjustment)
    return minimize(
        bundle,
        problem.cost,
        problem.linearize,
        iterations=adjustment.iterations,
        tolerance=adjustment.tolerance,
        unknowns=problem.size,
        name=adjustment.name,
    )


def escape_bent_minimum(bundle: Bundle, adjustment: Adjustment) -> Bundle | None:
    """Restart an adjustment that has stalled at a wrong radial distortion. Returns a bundle that fits better, or None.

    Wrong distortion bends a model, and the way back is a curved valley of the cost, along which damped steps only
    creep. Undamped ones cross it in a few, although the cost rises at first.
    """
    if not len(bundle.tracks) or not adjustment.intrinsics[:, K1].any():
        return None
    try:
        trial = _take_undamped_steps(bundle, adjustment)
    except np.linalg.LinAlgError:
        return None
    if trial is None:
        return None
    trial = adjust(trial, adjustment)
    improved = _mean_cost(trial, adjustment) < _MAX_COST_RATIO * _mean_cost(bundle, adjustment)
    return trial if improved else None


def _take_undamped_steps(bundle: Bundle, adjustment: Adjustment) -> Bundle | None:
    """Take Gauss-Newton steps until k1 converges. Returns None if it had already, or if the steps diverge."""
    trial = bundle
    for iteration in range(_MAX_UNDAMPED_STEPS):
        k1_before = trial.cameras.params[:, _K1_PARAM]
        take_step = Problem(trial, adjustment).linearize(trial)
        trial = take_step(_NEGLIGIBLE_DAMPING)
        if np.abs(trial.cameras.params[:, _K1_PARAM] - k1_before).max() < _MIN_K1_STEP:
            return trial if iteration > 0 else None
        trial = trial.triangulate(np.inf)
        if len(trial.tracks) < _MIN_KEPT_TRACK_FRACTION * len(bundle.tracks):
            return None
    return trial


def _mean_cost(bundle: Bundle, adjustment: Adjustment) -> float:
    """The cost for each observation."""
    return Problem(bundle, adjustment).cost(bundle) / len(bundle.tracks.view)


def refine_poses(bundle: Bundle, loss: Loss, iterations: int = 8) -> Bundle:
    """Fit each pose to its observations, with the points and the intrinsics fixed."""
    no_intrinsics = free_intrinsics(bundle.cameras)
    return adjust(bundle, Adjustment(no_intrinsics, loss, iterations, _POSE_ONLY_TOLERANCE, points=False))


def intrinsics_vector(params: Array) -> Array:
    """Convert (cameras, 8) `Cameras.params` to the (cameras, 8) adjusted intrinsics, `FOCAL` to `D4`."""
    fx, fy, cx, cy, k1, k2, d3, d4 = params.T
    return np.stack([np.log(fx), k1, cx, cy, np.log(fy / fx), k2, d3, d4], axis=1)


def intrinsics_sigma(cameras: Cameras) -> Array:
    """Return the (cameras, 8) standard deviations of the priors, in the order and units of `intrinsics_vector`."""
    sigma = np.empty((len(cameras), 8))
    sigma[:, FOCAL] = np.maximum(cameras.focal_std, _MIN_FOCAL_STD)
    sigma[:, [CX, CY]] = _PRINCIPAL_POINT_STD_DIAGONALS * cameras.diagonal[:, None]
    sigma[:, ASPECT] = _ASPECT_STD
    sigma[:, [K1, K2]] = _RADIAL_STD
    sigma[:, D3:] = _TANGENTIAL_STD
    sigma[cameras.fisheye, D3:] = _FISHEYE_HIGH_ORDER_STD
    return sigma


class Problem:
    """The unknowns and the sparsity pattern of one bundle adjustment.

    There are `size` unknowns besides the points. `pose_columns` (views, 6) and `camera_columns` (cameras, 8) give each
    parameter's index among them, or -1 if it is fixed. `columns` (views, width) gives those of each view's Jacobian.
    """

    def __init__(self, bundle: Bundle, adjustment: Adjustment) -> None:
        self.adjustment = adjustment
        self.observed = bundle.observation_counts > 0
        movable = np.repeat(self.observed[:, None], 6, axis=1)
        if adjustment.priors:
            movable &= adjustment.priors.sigma > 0
        used = np.bincount(bundle.camera[self.observed], minlength=len(bundle.cameras)) > 0
        free = adjustment.intrinsics & used[:, None]
        self.size = int(movable.sum() + free.sum())
        self.pose_columns = number_columns(movable)
        self.camera_columns = number_columns(free, int(movable.sum()))
        self.width = 14 if free[:, CX:].any() else 8
        self.columns = np.hstack([self.pose_columns, self.camera_columns[bundle.camera]])[:, : self.width]

        tracks = bundle.tracks
        self.normalized = np.flatnonzero(~tracks.in_pixels)
        self.structure = tracks.offsets, tracks.point, tracks.view, np.argsort(tracks.view, kind="stable")
        if not adjustment.points:  # then no two views are coupled, as if each observation had its own point
            self.structure = np.arange(len(tracks.view) + 1), np.arange(len(tracks.view)), *self.structure[2:]
        self.view_starts, self.pairs = offsets_of(bundle.observation_counts), np.empty((0, 2), np.int64)
        for _ in range(2):  # to count, then to list
            count = reprojection.block_pattern(*self.structure, np.full(len(self.observed), -1), self.pairs)
            self.pairs = np.resize(self.pairs, (count, 2))

    def cost(self, bundle: Bundle) -> float:
        """Return the robust sum of squared reprojection errors in sigmas, plus the cost of the priors."""
        return float(self._apply_loss(Loss.cost, bundle).sum()) + sum(t.cost for t in self._prior_terms(bundle))

    def linearize(self, bundle: Bundle) -> Callable[[float], Bundle]:
        """Linearize at `bundle`. Returns a function from a damping factor to the bundle after that damped step."""
        jacobian, residual = self.differentiate(bundle)

        def take_step(damping: float) -> Bundle:
            equations, factors, whitened = self.reduce(bundle, jacobian, residual, damping)
            step, tracks = equations.step(damping), bundle.tracks
            xyz = tracks.xyz.copy()
            reprojection.move_points(
                tracks.offsets, tracks.view, jacobian, whitened, residual, factors, step[self.columns], xyz
            )
            return self._apply_step(bundle, step).replace(tracks=tracks.replace(xyz=xyz))

        return take_step

    def differentiate(self, bundle: Bundle) -> tuple[Array, Array]:
        """Return the (observations, 2, width) Jacobian and the (observations, 2) residuals, weighted for the loss."""
        weight = bundle.tracks.weight * np.sqrt(self._apply_loss(Loss.slope, bundle))
        jacobian = np.empty((len(weight), 2, self.width))
        arguments = bundle.kernel_arguments()
        shared, (point, view) = arguments[:5], arguments[5:]
        in_parts(lambda p: reprojection.jacobians(*shared, point[p], view[p], weight[p], jacobian[p]), len(weight))
        return jacobian, bundle.residuals * weight[:, None]

    def pose_steps(self, bundle: Bundle, residuals: Iterable[Array]) -> Array:
        """Solve for the poses with each of k sets of (observations, 2) weighted residuals in place of the real ones.

        Returns (k, views, 6) Gauss-Newton steps: of the rotation in radians, and of the centre.
        """
        jacobian, residual = self.differentiate(bundle)
        equations, _, whitened = self.reduce(bundle, jacobian, residual, 1e-9)
        gradients = [self._eliminate(jacobian, whitened, each, self.pairs[:0])[1] for each in residuals]
        right = [np.bincount(self.columns.ravel() + 1, each.ravel(), self.size + 1)[1:] for each in gradients]
        steps = equations.solve(np.column_stack(right), 1e-9).T
        return np.pad(steps, ((0, 0), (0, 1)))[:, self.pose_columns]

    def reduce(
        self, bundle: Bundle, jacobian: Array, residual: Array, damping: float
    ) -> tuple[NormalEquations, Array, Array]:
        """Eliminate the points from the normal equations of a Jacobian and residuals from `differentiate`.

        Returns the reduced camera system, and the `factors` and `whitened` that `reprojection.move_points` needs.
        """
        factors, whitened = np.zeros((len(bundle.tracks), 6)), np.zeros((len(residual), 2, 3))
        if self.adjustment.points:
            reprojection.factor_points(bundle.tracks.offsets, jacobian, damping, factors, whitened)
        blocks, gradient = self._eliminate(jacobian, whitened, residual, self.pairs)
        equations = NormalEquations(self.size)
        equations.add_blocks(self.columns[self.pairs[:, 0]], self.columns[self.pairs[:, 1]], blocks)
        equations.add_gradient(self.columns, gradient)
        for term in self._prior_terms(bundle):
            equations.add(term)
        return equations, factors, whitened

    def _eliminate(self, jacobian: Array, whitened: Array, residual: Array, pairs: Array) -> tuple[Array, Array]:
        blocks, gradient = np.zeros((len(pairs), self.width, self.width)), np.zeros(self.columns.shape)
        offsets, point, view, by_view = self.structure

        def eliminate(part: slice) -> None:
            # A part is moved to begin with a view, so that no two parts write to one block.
            ends = np.append(view[by_view[part.start]], view[by_view[part.stop : part.stop + 1]])
            own = by_view[slice(*np.append(self.view_starts[ends], len(view))[:2])]
            rows = slice(*np.append(np.searchsorted(pairs[:, 0], ends), len(pairs))[:2])
            slots, unknowns = np.empty(len(self.observed), np.int64), (0,) * self.width
            reprojection.eliminate_points(
                offsets,
                point,
                view,
                own,
                pairs[rows],
                slots,
                jacobian,
                whitened,
                residual,
                unknowns,
                blocks[rows],
                gradient,
            )

        in_parts(eliminate, len(view))
        return blocks, gradient

    def _apply_loss(self, function: Callable[[Loss, Array], Array], bundle: Bundle) -> Array:
        squares = np.einsum("ij,ij->i", bundle.residuals, bundle.residuals) * bundle.tracks.weight**2
        values = function(self.adjustment.loss, squares)
        values[self.normalized] = self.adjustment.virtual_weight * function(_VIRTUAL_LOSS, squares[self.normalized])
        return values

    def _prior_terms(self, bundle: Bundle) -> list[Term]:
        cameras, priors = bundle.cameras, self.adjustment.priors
        offset = intrinsics_vector(cameras.params) - intrinsics_vector(cameras.prior)
        terms = [Term.prior(offset, intrinsics_sigma(cameras), self.camera_columns)]
        if priors:
            current, expected = bundle.cam_from_world, priors.cam_from_world
            rotation_error = log_rotation(current[:, :, :3] @ transposed(expected[:, :, :3]))
            offset = np.nan_to_num(np.hstack([rotation_error, centres_of(current) - centres_of(expected)]))
            terms.append(Term.prior(offset, priors.sigma, self.pose_columns))
        return terms

    def _apply_step(self, bundle: Bundle, step: Array) -> Bundle:
        poses, by_view, by_camera = bundle.cam_from_world, step[self.pose_columns], step[self.camera_columns]
        poses = pose_at(exp_rotation(by_view[:, :3]) @ poses[:, :, :3], centres_of(poses) + by_view[:, 3:])
        params = bundle.cameras.params.copy()
        params[:, :2] *= np.exp(np.clip(np.cumsum(by_camera[:, [FOCAL, ASPECT]], axis=1), -MAX_LOG_STEP, MAX_LOG_STEP))
        params[:, 2:] += by_camera[:, [CX, CY, K1, K2, D3, D4]]
        return bundle.replace(cam_from_world=poses, cameras=bundle.cameras.replace(params=params))
