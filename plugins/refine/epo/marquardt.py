"""Edge alignment by Levenberg-Marquardt, with each point's depth eliminated by the Schur complement.

A view's unknowns are a rotation and a translation in its camera's frame, its log focal length, and its depth warp.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recon.core import Array
from recon.geometry.jit import kernel
from recon.geometry.losses import Loss
from recon.geometry.parallel import for_each
from recon.geometry.poses import centres_of, compose, exp_rotation, log_rotation, pose, rotate, transposed
from recon.geometry.solver import NormalEquations, Term, minimize, number_columns
from recon.plugins.refine.epo.alignment import WARP_TERMS, Alignment, warp_basis

# The priors' standard deviations. Edges are far from independent, so a prior must be tight to have any effect.
_CONFIDENT_LOG_DEPTH_STD = 0.01  # of a point about its view's warp, at a confidence of 1
_UNCERTAIN_LOG_DEPTH_STD = 0.05  # and at a confidence of 0
_WARP_STD = 0.01  # of each coefficient
_POSE_STD = 0.004  # of a rotation in radians, and of a position over the view's median depth
_LOG_FOCAL_STD = 0.008
_DEPTH_LOSS = Loss("cauchy", 2.0)  # on a point's deviation from the warp, in standard deviations

_LOSS_SCALE_FRACTION = 0.25  # of the search radius: the scale of the Cauchy loss on the distances to edges
_TOLERANCE = 1e-3  # of the solver
_MAX_LOG_FOCAL_STEP = 1
_MAX_LOG_DEPTH_STEP = 0.1
_MIN_DEPTH_RATIO = 1e-3  # of a point's depth in a target to that in its own view: keeps its projection finite

# A residual's Jacobian has 7 columns for its view (rotation, translation, log focal length), 7 for the target, and
# one for the point's log depth.
_CAMERA_TERMS = 7
_DEPTH_COLUMN = 2 * _CAMERA_TERMS


class _ReducedSystem(NamedTuple):
    """One view's part of the normal equations, after the depths of its p points are eliminated."""

    columns: Array
    """(k,): the unknowns that it involves, which are the view's warp, its camera and its targets' cameras."""
    hessian: Array
    gradient: Array
    depth_coupling: Array
    """(p, k): for the back-substitution, each depth's row of the Hessian over its diagonal entry."""
    depth_gradient: Array
    """(p,): each depth's gradient over that entry."""


class EdgeProblem:
    """The least-squares problem of the edge matches that are found within `radius_px` at one state.

    Priors tie the poses and focal lengths to those of `start`. If `start` is None they are fixed, and only the depth
    is free.
    """

    def __init__(self, state: Alignment, start: Alignment | None, radius_px: float) -> None:
        count = len(state.maps)
        self.start = start
        self.loss = Loss("cauchy", _LOSS_SCALE_FRACTION * radius_px)
        self.lines = for_each(lambda view: state.match_edges(view, radius_px), count)
        self.warp_bases = [warp_basis(edge_map) for edge_map in state.maps]
        std_range = (_UNCERTAIN_LOG_DEPTH_STD, _CONFIDENT_LOG_DEPTH_STD)
        self.log_depth_stds = [np.interp(edge_map.confidence, (0, 1), std_range) for edge_map in state.maps]
        self.median_depths = np.array([np.median(each.depth) if len(each.depth) else 1.0 for each in state.maps])

        cameras_are_free = start is not None
        free_focals = ~state.cameras.fixed & ~state.cameras.fisheye & cameras_are_free
        self.pose_columns = number_columns(np.full((count, 6), cameras_are_free))
        first_focal = self.pose_columns.max() + 1
        self.focal_columns = number_columns(free_focals, first_focal)
        self.warp_columns = number_columns(np.ones((count, WARP_TERMS), bool), first_focal + free_focals.sum())
        self.camera_columns = np.column_stack([self.pose_columns, self.focal_columns[state.camera]])

    def solve(self, state: Alignment, iterations: int) -> Alignment:
        """Take up to `iterations` Levenberg-Marquardt steps from a state, and return the new one."""
        return minimize(state, self.cost, self.linearize, iterations, _TOLERANCE)

    def residuals(self, state: Alignment, view: int, differentiate: bool = False) -> tuple[Array, Array]:
        """The signed distance of a view's p points from their matched lines in its t targets.

        Returns (t, p) distances in the edge maps' pixels, 0 without a match, and their (t, p, 15) float32 Jacobian.
        Without `differentiate`, the Jacobian has no columns.
        """
        lines = self.lines[view]
        residual = np.zeros(lines.shape[:2])
        jacobian_width = _DEPTH_COLUMN + 1 if differentiate else 0
        jacobian = np.zeros((*residual.shape, jacobian_width), np.float32)
        focals = np.array([state.focal(target) for target in state.targets[view]]).reshape(-1, 2)
        _line_distances(state.local_points(view), state.target_from_view(view), focals, lines, residual, jacobian)
        return residual, jacobian

    def cost(self, state: Alignment) -> float:
        """The robust sum of squared residuals, with the priors."""
        view_costs = for_each(lambda view: self._view_cost(state, view), len(self.lines))
        return sum(view_costs) + sum(term.cost for term in self._priors(state))

    def linearize(self, state: Alignment) -> Callable[[float], Alignment]:
        """Build the normal equations at a state. Returns the function from a damping to the state after one step."""
        systems = for_each(lambda view: self._eliminate_depths(state, view), len(self.lines))
        equations = NormalEquations(self.warp_columns.max() + 1)
        for system in systems:
            columns = system.columns[None]
            equations.add_blocks(columns, columns, system.hessian[None] / 2)  # it adds the transpose too
            equations.add_gradient(system.columns, system.gradient)
        for term in self._priors(state):
            equations.add(term)
        return lambda damping: self._apply_step(state, systems, equations.step(damping), damping)

    def _view_cost(self, state: Alignment, view: int) -> float:
        distances, _ = self.residuals(state, view)
        deviations = self._depth_deviations(state, view)
        return float(self.loss.cost(distances**2).sum() + _DEPTH_LOSS.cost(deviations**2).sum())

    def _depth_deviations(self, state: Alignment, view: int) -> Array:
        """How far each point's depth correction is from its view's warp, in standard deviations."""
        return (state.offsets[view] - self.warp_bases[view] @ state.warp[view]) / self.log_depth_stds[view]

    def _apply_step(self, state: Alignment, systems: list[_ReducedSystem], step: Array, damping: float) -> Alignment:
        """Update the cameras and warps, and back-substitute for the points' depths."""
        offsets = []
        for offset, system in zip(state.offsets, systems, strict=True):
            own_step = step[system.columns].astype(np.float32)
            descent = (system.depth_gradient + system.depth_coupling @ own_step) / (1 + damping)
            offsets.append(offset - descent.clip(-_MAX_LOG_DEPTH_STEP, _MAX_LOG_DEPTH_STEP))
        rotations = exp_rotation(step[self.pose_columns[:, :3]])
        translations = step[self.pose_columns[:, 3:]]
        log_focal_step = step[self.focal_columns].clip(-_MAX_LOG_FOCAL_STEP, _MAX_LOG_FOCAL_STEP)
        return state.replace(
            cam_from_world=compose(pose(rotations, translations), state.cam_from_world),
            cameras=state.cameras.with_focal(state.cameras.focal * np.exp(log_focal_step)),
            warp=state.warp + step[self.warp_columns],
            offsets=offsets,
        )

    def _eliminate_depths(self, state: Alignment, view: int) -> _ReducedSystem:
        residual, jacobian = self.residuals(state, view, differentiate=True)
        weighted = jacobian * self.loss.slope(residual**2).astype(np.float32)[..., None]
        target_columns = self.camera_columns[state.targets[view]].ravel()
        columns = np.concatenate([self.warp_columns[view], self.camera_columns[view], target_columns])
        hessian, gradient = _accumulate_camera_blocks(residual, jacobian, weighted, len(columns))

        # The prior that ties each point's depth to the warp.
        basis = self.warp_bases[view]
        std = self.log_depth_stds[view]
        deviations = self._depth_deviations(state, view)
        prior_weight = _DEPTH_LOSS.slope(deviations**2) / std**2
        prior_gradient = prior_weight * deviations * std
        hessian[:WARP_TERMS, :WARP_TERMS] = (basis.T * prior_weight) @ basis
        gradient[:WARP_TERMS] = -basis.T @ prior_gradient

        # Each depth's row of the normal equations.
        by_depth = weighted * jacobian[..., _DEPTH_COLUMN:]
        with_warp = -basis * prior_weight[:, None]
        with_view = by_depth[..., :_CAMERA_TERMS].sum(0)
        with_targets = by_depth[..., _CAMERA_TERMS:_DEPTH_COLUMN].swapaxes(0, 1)
        coupling = np.hstack([with_warp, with_view, with_targets.reshape(len(basis), len(target_columns))])
        depth_hessian = prior_weight + by_depth[..., _DEPTH_COLUMN].sum(0)
        depth_gradient = prior_gradient + (weighted[..., _DEPTH_COLUMN] * residual).sum(0)

        scaled_coupling = coupling / depth_hessian[:, None]
        return _ReducedSystem(
            columns=columns,
            hessian=hessian - coupling.T @ scaled_coupling,
            gradient=gradient - scaled_coupling.T @ depth_gradient,
            depth_coupling=scaled_coupling.astype(np.float32),
            depth_gradient=depth_gradient / depth_hessian,
        )

    def _priors(self, state: Alignment) -> list[Term]:
        warp_prior = Term.prior(state.warp, np.full(state.warp.shape, _WARP_STD), self.warp_columns)
        if self.start is None:
            return [warp_prior]

        poses = state.cam_from_world
        initial = self.start.cam_from_world
        rotation_error = log_rotation(poses[:, :, :3] @ transposed(initial[:, :, :3]))
        position_error = rotate(poses[:, :, :3], centres_of(initial) - centres_of(poses))
        pose_std = np.full((len(poses), 6), _POSE_STD)
        pose_std[:, 3:] *= self.median_depths[:, None]
        pose_prior = Term.prior(np.hstack([rotation_error, position_error]), pose_std, self.pose_columns)

        log_focal_ratio = np.log(state.cameras.focal / self.start.cameras.focal)
        focal_prior = Term.prior(log_focal_ratio, np.full_like(log_focal_ratio, _LOG_FOCAL_STD), self.focal_columns)
        return [warp_prior, pose_prior, focal_prior]


def _accumulate_camera_blocks(residual: Array, jacobian: Array, weighted: Array, size: int) -> tuple[Array, Array]:
    """The Hessian and gradient of one view's edge residuals by the cameras, in the order of `_ReducedSystem`."""
    target_hessians = transposed(weighted) @ jacobian
    target_gradients = (residual.astype(np.float32)[:, None] @ weighted)[:, 0]
    hessian = np.zeros((size, size))
    gradient = np.zeros(size)
    own = WARP_TERMS + np.arange(_CAMERA_TERMS)
    for target in range(len(residual)):
        both = np.concatenate([own, own + _CAMERA_TERMS * (target + 1)])
        hessian[np.ix_(both, both)] += target_hessians[target, :_DEPTH_COLUMN, :_DEPTH_COLUMN]
        gradient[both] += target_gradients[target, :_DEPTH_COLUMN]
    return hessian, gradient


@kernel
def _line_distances(xyz: Array, poses: Array, focals: Array, lines: Array, residual: Array, jacobian: Array) -> None:
    """Fill in the arrays that `EdgeProblem.residuals` returns."""
    for k in range(len(poses)):
        m = poses[k]
        for p in range(len(xyz)):
            if lines[k, p, 0] == 0 and lines[k, p, 1] == 0:
                continue
            px, py, pz = xyz[p, 0], xyz[p, 1], xyz[p, 2]
            x = m[0, 0] * px + m[0, 1] * py + m[0, 2] * pz + m[0, 3]
            y = m[1, 0] * px + m[1, 1] * py + m[1, 2] * pz + m[1, 3]
            z = max(m[2, 0] * px + m[2, 1] * py + m[2, 2] * pz + m[2, 3], _MIN_DEPTH_RATIO * pz)
            # (tx, ty, tz) is the residual's gradient by the point in the target's frame.
            tx = lines[k, p, 0] * focals[k, 0] / z
            ty = lines[k, p, 1] * focals[k, 1] / z
            along_normal = tx * x + ty * y
            tz = -along_normal / z
            residual[k, p] = along_normal - lines[k, p, 2]
            if jacobian.shape[2]:
                # (vx, vy, vz) is the same gradient in the view's frame.
                vx = m[0, 0] * tx + m[1, 0] * ty + m[2, 0] * tz
                vy = m[0, 1] * tx + m[1, 1] * ty + m[2, 1] * tz
                vz = m[0, 2] * tx + m[1, 2] * ty + m[2, 2] * tz
                out = jacobian[k, p]
                out[0], out[1], out[2] = vy * pz - vz * py, vz * px - vx * pz, vx * py - vy * px
                out[3], out[4], out[5] = -vx, -vy, -vz
                out[6] = -vx * px - vy * py
                out[7], out[8], out[9] = y * tz - z * ty, z * tx - x * tz, x * ty - y * tx
                out[10], out[11], out[12] = tx, ty, tz
                out[13] = along_normal
                out[14] = vx * px + vy * py + vz * pz
