"""Bundle adjustment on the shared solver."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from recon.geometry import reprojection
from recon.geometry.arrays import Array, offsets_of
from recon.geometry.bundle import Bundle
from recon.geometry.cameras import Cameras
from recon.geometry.parallel import in_parts
from recon.geometry.poses import centres_of, exp_rotation, log_rotation, pose_at, transposed
from recon.geometry.solver import Loss, NormalEquations, Term, minimize, number_columns

FOCAL, K1, CX, CY, ASPECT, K2, D3, D4 = range(8)
"""The columns of a mask of free intrinsics."""
_VIRTUAL_LOSS = Loss("arctan", 5.0)
_UNDAMPED_STEPS, _NEARLY_UNDAMPED = 6, 1e-8
_MIN_K1_STEP = 0.003  # with less, the distortion has converged
_MIN_KEPT, _MAX_COST_RATIO = 0.95, 0.99  # of the tracks, and of the cost of an observation, for an unbent bundle


@dataclass(frozen=True)
class PosePriors:
    """What is known of the views' poses beforehand."""

    cam_from_world: Array
    sigma: Array
    """(n, 6) standard deviations of rotation (radians) and centre. Infinity is no prior; zero holds it fixed."""


@dataclass(frozen=True)
class Adjustment:
    """What to adjust, and how hard."""

    intrinsics: Array
    """(cameras, 8): which intrinsics are free."""
    loss: Loss = Loss()
    """On reprojection errors times their weights. Virtual tracks have an arctan loss of their own."""
    iterations: int = 50
    tolerance: float = 1e-5
    points: bool = True
    """Whether the points are free."""
    priors: PosePriors | None = None
    virtual: float = 1.0
    """A factor on the cost of virtual tracks."""
    name: str = ""
    """If it is given, the solver logs how it ended."""


def free_intrinsics(cameras: Cameras, *columns: int) -> Array:
    """A mask that frees these intrinsics in every camera that is not fixed."""
    return ~cameras.fixed[:, None] & np.isin(np.arange(8), columns)


def adjust(bundle: Bundle, adjustment: Adjustment) -> Bundle:
    """Minimise reprojection error over poses, points and the free intrinsics. Damping holds the gauge."""
    if not len(bundle.tracks):
        return bundle
    problem = Problem(bundle, adjustment)
    limits = adjustment.iterations, adjustment.tolerance
    return minimize(bundle, problem.cost, problem.linearize, *limits, problem.size, adjustment.name)


def escape_bent_minimum(bundle: Bundle, adjustment: Adjustment) -> Bundle | None:
    """A bundle that fits better with other intrinsics, if an adjustment has stalled on the way to them.

    Wrong distortion bends a model, and the way back is a curved valley of the cost, along which damped steps only
    creep. Undamped ones cross it in a few, although the cost rises at first.
    """
    if not len(bundle.tracks) or not adjustment.intrinsics[:, K1].any():
        return None
    trial = bundle
    try:
        for steps in range(_UNDAMPED_STEPS):
            before, trial = trial, Problem(trial, adjustment).linearize(trial)(_NEARLY_UNDAMPED)
            if np.abs(trial.cameras.params[:, 4] - before.cameras.params[:, 4]).max() < _MIN_K1_STEP:
                if not steps:
                    return None
                break
            trial = trial.triangulate(np.inf)
            if len(trial.tracks) < _MIN_KEPT * len(bundle.tracks):
                return None
    except np.linalg.LinAlgError:
        return None
    trial = adjust(trial, adjustment)
    now, then = (Problem(each, adjustment).cost(each) / len(each.tracks.view) for each in (trial, bundle))
    return trial if now < _MAX_COST_RATIO * then else None


def refine_poses(bundle: Bundle, loss: Loss, iterations: int = 8) -> Bundle:
    """With each pose fitted to its points, and nothing else moved."""
    return adjust(bundle, Adjustment(free_intrinsics(bundle.cameras), loss, iterations, 1e-3, points=False))


def intrinsics_vector(params: Array) -> Array:
    """Camera parameters in the order and the units in which they are adjusted."""
    fx, fy, cx, cy, k1, k2, d3, d4 = params.T
    return np.stack([np.log(fx), k1, cx, cy, np.log(fy / fx), k2, d3, d4], axis=1)


def intrinsics_sigma(cameras: Cameras) -> Array:
    """How far each adjusted intrinsic is expected to lie from its prior."""
    sigma = np.tile([1, 0.1, 1, 1, 0.005, 0.1, 0.003, 0.003], (len(cameras), 1))
    sigma[:, FOCAL] = np.maximum(cameras.focal_std, 1e-6)
    sigma[:, [CX, CY]] = 0.01 * cameras.diagonal[:, None]
    sigma[cameras.fisheye, D3:] = 0.02
    return sigma


class Problem:
    """The unknowns and the sparsity of one adjustment."""

    def __init__(self, bundle: Bundle, adjustment: Adjustment) -> None:
        self.adjustment = adjustment
        self.seen = bundle.observation_counts > 0
        movable = np.repeat(self.seen[:, None], 6, axis=1)
        if adjustment.priors:
            movable &= adjustment.priors.sigma > 0
        used = np.bincount(bundle.camera[self.seen], minlength=len(bundle.cameras)) > 0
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
            count = reprojection.block_pattern(*self.structure, np.full(len(self.seen), -1), self.pairs)
            self.pairs = np.resize(self.pairs, (count, 2))

    def cost(self, bundle: Bundle) -> float:
        """The robust sum of squares, with the priors."""
        return float(self._robust(Loss.cost, bundle).sum()) + sum(t.cost for t in self._priors(bundle))

    def linearize(self, bundle: Bundle) -> Callable[[float], Bundle]:
        """The function from damping to the bundle after one step."""
        jacobian, residual = self.differentiate(bundle)

        def take_step(damping: float) -> Bundle:
            equations, factors, whitened = self.reduce(bundle, jacobian, residual, damping)
            step, tracks = equations.step(damping), bundle.tracks
            xyz = tracks.xyz.copy()
            reprojection.move_points(
                tracks.offsets, tracks.view, jacobian, whitened, residual, factors, step[self.columns], xyz
            )
            return self._moved(bundle, step).replace(tracks=tracks.replace(xyz=xyz))

        return take_step

    def differentiate(self, bundle: Bundle) -> tuple[Array, Array]:
        """The Jacobian and the residuals, weighted for the loss."""
        weight = bundle.tracks.weight * np.sqrt(self._robust(Loss.slope, bundle))
        jacobian = np.empty((len(weight), 2, self.width))
        arguments = bundle.kernel_arguments()
        shared, (point, view) = arguments[:5], arguments[5:]
        in_parts(lambda p: reprojection.jacobians(*shared, point[p], view[p], weight[p], jacobian[p]), len(weight))
        return jacobian, bundle.residuals * weight[:, None]

    def pose_steps(self, bundle: Bundle, residuals: Iterable[Array]) -> Array:
        """The step of every pose for each of several sets of weighted residuals, in place of the real ones."""
        jacobian, residual = self.differentiate(bundle)
        equations, _, whitened = self.reduce(bundle, jacobian, residual, 1e-9)
        gradients = [self._eliminate(jacobian, whitened, each, self.pairs[:0])[1] for each in residuals]
        right = [np.bincount(self.columns.ravel() + 1, each.ravel(), self.size + 1)[1:] for each in gradients]
        steps = equations.solve(np.column_stack(right), 1e-9).T
        return np.pad(steps, ((0, 0), (0, 1)))[:, self.pose_columns]

    def reduce(
        self, bundle: Bundle, jacobian: Array, residual: Array, damping: float
    ) -> tuple[NormalEquations, Array, Array]:
        """The normal equations with the points eliminated, and the factors that bring them back."""
        factors, whitened = np.zeros((len(bundle.tracks), 6)), np.zeros((len(residual), 2, 3))
        if self.adjustment.points:
            reprojection.factor_points(bundle.tracks.offsets, jacobian, damping, factors, whitened)
        blocks, gradient = self._eliminate(jacobian, whitened, residual, self.pairs)
        equations = NormalEquations(self.size)
        equations.add_blocks(self.columns[self.pairs[:, 0]], self.columns[self.pairs[:, 1]], blocks)
        equations.add_gradient(self.columns, gradient)
        for term in self._priors(bundle):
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
            slots, unknowns = np.empty(len(self.seen), np.int64), (0,) * self.width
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

    def _robust(self, function: Callable[[Loss, Array], Array], bundle: Bundle) -> Array:
        squares = np.einsum("ij,ij->i", bundle.residuals, bundle.residuals) * bundle.tracks.weight**2
        values = function(self.adjustment.loss, squares)
        values[self.normalized] = self.adjustment.virtual * function(_VIRTUAL_LOSS, squares[self.normalized])
        return values

    def _priors(self, bundle: Bundle) -> list[Term]:
        cameras, priors = bundle.cameras, self.adjustment.priors
        offset = intrinsics_vector(cameras.params) - intrinsics_vector(cameras.prior)
        terms = [Term.prior(offset, intrinsics_sigma(cameras), self.camera_columns)]
        if priors:
            now, then = bundle.cam_from_world, priors.cam_from_world
            turn = log_rotation(now[:, :, :3] @ transposed(then[:, :, :3]))
            offset = np.nan_to_num(np.hstack([turn, centres_of(now) - centres_of(then)]))
            terms.append(Term.prior(offset, priors.sigma, self.pose_columns))
        return terms

    def _moved(self, bundle: Bundle, step: Array) -> Bundle:
        poses, by_view, by_camera = bundle.cam_from_world, step[self.pose_columns], step[self.camera_columns]
        poses = pose_at(exp_rotation(by_view[:, :3]) @ poses[:, :, :3], centres_of(poses) + by_view[:, 3:])
        params = bundle.cameras.params.copy()
        params[:, :2] *= np.exp(np.clip(np.cumsum(by_camera[:, [FOCAL, ASPECT]], axis=1), -1, 1))
        params[:, 2:] += by_camera[:, [CX, CY, K1, K2, D3, D4]]
        return bundle.replace(cam_from_world=poses, cameras=bundle.cameras.replace(params=params))
