"""Edge alignment by Levenberg-Marquardt, with every point's depth eliminated.

A view's unknowns are a rotation and a translation in its camera's frame, its log focal length, and its depth warp.
"""

from collections.abc import Callable

import numpy as np

from recon.core import Array
from recon.geometry.jit import kernel
from recon.geometry.parallel import for_each
from recon.geometry.poses import centres_of, compose, exp_rotation, log_rotation, pose, rotate, transposed
from recon.geometry.solver import Loss, NormalEquations, Term, minimize, number_columns
from recon.plugins.refine.epo.alignment import WARP_TERMS, Alignment, warp_basis

_DEPTH_LOSS = Loss("cauchy", 2.0)
_DEPTH_ERROR = 0.01, 0.05  # of a point's log depth, at full confidence and at none
_WARP_ERROR = 0.01
_POSE_ERROR = 0.004  # radians, and over the depth. Edges are far from independent, so priors must be firm to count.


class EdgeProblem:
    """One set of matches. With `start` as None, only depth is free."""

    def __init__(self, state: Alignment, start: Alignment | None, reach: float) -> None:
        count, self.start, self.loss = len(state.maps), start, Loss("cauchy", reach / 4)
        self.lines = for_each(lambda view: state.lines(view, reach), count)
        self.bases = [warp_basis(edges) for edges in state.maps]
        self.sigmas = [np.interp(edges.points[:, 7], (0, 1), _DEPTH_ERROR[::-1]) for edges in state.maps]
        self.depths = np.array([np.median(m.points[:, 6]) if len(m.points) else 1.0 for m in state.maps])
        self.poses = number_columns(np.full((count, 6), start is not None))
        free = ~state.cameras.fixed & ~state.cameras.fisheye & (start is not None)
        self.focals = number_columns(free, self.poses.max() + 1)
        self.warps = number_columns(np.ones((count, WARP_TERMS), bool), self.poses.max() + 1 + free.sum())
        self.columns = np.column_stack([self.poses, self.focals[state.camera]])

    def solved(self, state: Alignment, iterations: int) -> Alignment:
        """The state after some steps."""
        return minimize(state, self.cost, self.linearize, iterations, 1e-3)

    def residuals(self, state: Alignment, view: int, differentiate: bool = False) -> tuple[Array, Array]:
        """For each target and point, the distance from its line, and its derivatives by the view's and the target's
        unknowns and the point's log depth."""
        lines, targets = self.lines[view], state.targets[view]
        residual, jacobian = np.zeros(lines.shape[:2]), np.zeros((*lines.shape[:2], 15 * differentiate), np.float32)
        focals = np.array([state.focal(target) for target in targets]).reshape(-1, 2)
        _distances(state.local_points(view), state.target_from_view(view), focals, lines, residual, jacobian)
        return residual, jacobian

    def cost(self, state: Alignment) -> float:
        """The robust sum of squares, with the priors."""

        def of(view: int) -> float:
            distances = self.loss.cost(self.residuals(state, view)[0] ** 2).sum()
            return float(distances + _DEPTH_LOSS.cost(self._bumps(state, view) ** 2).sum())

        return sum(for_each(of, len(self.lines))) + sum(term.cost for term in self._priors(state))

    def linearize(self, state: Alignment) -> Callable[[float], Alignment]:
        """The function from damping to the state after one step."""
        reduced, equations = (
            for_each(lambda v: self._reduce(state, v), len(self.lines)),
            NormalEquations(self.warps.max() + 1),
        )
        for columns, matrix, gradient, _, _ in reduced:
            equations.add_blocks(columns[None], columns[None], matrix[None] / 2)
            equations.add_gradient(columns, gradient)
        for term in self._priors(state):
            equations.add(term)

        def take_step(damping: float) -> Alignment:
            step = equations.step(damping)
            moves = [
                (own + coupling @ step[columns].astype(np.float32)) / (1 + damping)
                for columns, _, _, coupling, own in reduced
            ]
            return state.replace(
                cam_from_world=compose(
                    pose(exp_rotation(step[self.poses[:, :3]]), step[self.poses[:, 3:]]), state.cam_from_world
                ),
                cameras=state.cameras.with_focal(state.cameras.focal * np.exp(step[self.focals].clip(-1, 1))),
                warp=state.warp + step[self.warps],
                offsets=[old - move.clip(-0.1, 0.1) for old, move in zip(state.offsets, moves, strict=True)],
            )

        return take_step

    def _bumps(self, state: Alignment, view: int) -> Array:
        return (state.offsets[view] - self.bases[view] @ state.warp[view]) / self.sigmas[view]

    def _reduce(self, state: Alignment, view: int) -> tuple[Array, ...]:
        """A view's part of the normal equations, and what it takes to move its points afterwards."""
        (residual, jacobian), basis = self.residuals(state, view, True), self.bases[view]
        weighted = jacobian * self.loss.slope(residual**2).astype(np.float32)[..., None]
        blocks, pulls = transposed(weighted) @ jacobian, (residual.astype(np.float32)[:, None] @ weighted)[:, 0]
        columns = np.concatenate([self.warps[view], self.columns[view], self.columns[state.targets[view]].ravel()])
        matrix, gradient, own = np.zeros((len(columns),) * 2), np.zeros(len(columns)), np.arange(7) + WARP_TERMS
        for index, (block, pull) in enumerate(zip(blocks, pulls, strict=True), 1):
            both = np.concatenate([own, own + 7 * index])
            matrix[np.ix_(both, both)] += block[:14, :14]
            gradient[both] += pull[:14]
        bumps = self._bumps(state, view)
        firmness = _DEPTH_LOSS.slope(bumps**2) / self.sigmas[view] ** 2
        prior_pull = firmness * bumps * self.sigmas[view]
        matrix[:WARP_TERMS, :WARP_TERMS], gradient[:WARP_TERMS] = (basis.T * firmness) @ basis, -basis.T @ prior_pull

        mixed = weighted * jacobian[..., 14:]
        by_targets = mixed[..., 7:14].swapaxes(0, 1).reshape(len(basis), 7 * len(mixed))
        coupling = np.hstack([-basis * firmness[:, None], mixed[..., :7].sum(0), by_targets])
        stiffness, pull = firmness + mixed[..., 14].sum(0), prior_pull + (weighted[..., 14] * residual).sum(0)
        scaled = coupling / stiffness[:, None]
        return (
            columns,
            matrix - coupling.T @ scaled,
            gradient - scaled.T @ pull,
            scaled.astype(np.float32),
            pull / stiffness,
        )

    def _priors(self, state: Alignment) -> list[Term]:
        terms = [Term.prior(state.warp, np.full(state.warp.shape, _WARP_ERROR), self.warps)]
        if self.start:
            now, then = state.cam_from_world, self.start.cam_from_world
            turn = log_rotation(now[:, :, :3] @ transposed(then[:, :, :3]))
            offset = np.hstack([turn, rotate(now[:, :, :3], centres_of(then) - centres_of(now))])
            sigma = _POSE_ERROR * np.where(np.arange(6) < 3, 1, self.depths[:, None])
            zoom = np.log(state.cameras.focal / self.start.cameras.focal)
            terms += [Term.prior(offset, sigma, self.poses), Term.prior(zoom, 0 * zoom + 2 * _POSE_ERROR, self.focals)]
        return terms


@kernel
def _distances(local: Array, poses: Array, focals: Array, lines: Array, residual: Array, jacobian: Array) -> None:
    for k in range(len(poses)):
        m = poses[k]
        for p in range(len(local)):
            if lines[k, p, 0] == 0 and lines[k, p, 1] == 0:
                continue
            px, py, pz = local[p, 0], local[p, 1], local[p, 2]
            x, y = (
                m[0, 0] * px + m[0, 1] * py + m[0, 2] * pz + m[0, 3],
                m[1, 0] * px + m[1, 1] * py + m[1, 2] * pz + m[1, 3],
            )
            z = max(m[2, 0] * px + m[2, 1] * py + m[2, 2] * pz + m[2, 3], 1e-3 * pz)
            a, b = lines[k, p, 0] * focals[k, 0] / z, lines[k, p, 1] * focals[k, 1] / z
            across = a * x + b * y
            residual[k, p], c = across - lines[k, p, 2], -across / z
            if jacobian.shape[2]:
                d, e, f = (
                    m[0, 0] * a + m[1, 0] * b + m[2, 0] * c,
                    m[0, 1] * a + m[1, 1] * b + m[2, 1] * c,
                    m[0, 2] * a + m[1, 2] * b + m[2, 2] * c,
                )
                out = jacobian[k, p]
                out[0], out[1], out[2] = e * pz - f * py, f * px - d * pz, d * py - e * px
                out[3], out[4], out[5], out[6] = -d, -e, -f, -d * px - e * py
                out[7], out[8], out[9] = y * c - z * b, z * a - x * c, x * b - y * a
                out[10], out[11], out[12], out[13], out[14] = a, b, c, across, d * px + e * py + f * pz
