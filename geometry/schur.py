"""The Schur complement of bundle adjustment, built one track at a time, so that no whole Jacobian is ever stored.

The unknowns that are left are grouped into nodes: first one for each view's pose, then one for each camera. A node has
eight columns, so that each row of a block is one SIMD vector. A pose uses the first six.
"""

import math
from typing import NamedTuple

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.block_table import NODE_COLUMNS, Blocks, clear_block, find_block
from recon.geometry.jit import kernel
from recon.geometry.point_systems import Weighting, add_outer_product, factor_point, robust_weight
from recon.geometry.reprojection import (
    Observations,
    Parameters,
    derivative_by_point,
    derivative_by_rotation,
    project_point,
    write_intrinsics_derivatives,
)
from recon.geometry.simd import allocate, broadcast, load, store

_POSE_COLUMNS = 6


class Scratch(NamedTuple):
    """Room for one track of up to n observations. Its members are its n poses, and then its free cameras."""

    jacobian: Array
    """(n, 4, 8) the two weighted rows by the pose, then the two by the camera."""
    whitened: Array
    """(n, 2, 4) for each row, the derivative by the point times the point's inverse Cholesky factor; the residual."""
    camera_member: Array
    """(n,) the member that is each observation's camera, or -1."""
    node: Array
    """(2n,) each member's node."""
    coupling: Array
    """(2n, 3, 8) each member's whitened block with the point."""

    @classmethod
    def allocate(cls, length: int) -> "Scratch":
        """Return room for tracks of up to this length."""
        jacobian = allocate((length, 4, NODE_COLUMNS), np.float64)
        jacobian[:] = 0
        coupling = allocate((2 * length, 3, NODE_COLUMNS), np.float64)
        return cls(jacobian, np.empty((length, 2, 4)), np.empty(length, np.int64), np.empty(2 * length, int), coupling)


@kernel
def eliminate_points(
    parameters: Parameters,
    observations: Observations,
    weighting: Weighting,
    tracks: tuple[int, int],
    camera_node: Array,
    damping: float,
    group: Array,
    factors: Array,
    scratch: Scratch,
    blocks: Blocks,
    gradients: Array,
    weights: Array,
) -> bool:
    """Sum the reduced camera system of a range of tracks into `blocks` and `gradients`. Returns whether it fits.

    `camera_node` is -1 for a camera with no free intrinsics. An infinite `damping` fixes the points. There are k
    gradients, (nodes, k, 8): for each, the residuals of observation i are multiplied by one of the k `factors` in
    row `group[i]`. Each observation's weight under the loss is written to `weights`.
    """
    for block in range(blocks.used[0]):
        clear_block(blocks.values, block)
    for track in range(*tracks):
        start = observations.offsets[track]
        length = observations.offsets[track + 1] - start
        members = _differentiate_track(parameters, observations, weighting, track, camera_node, scratch, weights)
        _whiten_track(scratch, length, members, damping)
        _add_observation_blocks(scratch, length, blocks)
        if damping < np.inf:
            _subtract_point_blocks(scratch, length, members, blocks)
        for k in range(factors.shape[1]):
            _add_gradient(scratch, length, members, group[start:], factors, k, gradients)
        if blocks.used[0] == len(blocks.nodes):
            return False
    return True


@kernel
def _differentiate_track(
    parameters: Parameters,
    observations: Observations,
    weighting: Weighting,
    track: int,
    camera_node: Array,
    scratch: Scratch,
    weights: Array,
) -> int:
    """Write a track's weighted Jacobian, residuals and members to `scratch`. Returns the number of members."""
    start = observations.offsets[track]
    members = length = observations.offsets[track + 1] - start
    normalized = observations.normalized[track]
    point = parameters.xyz[track, 0], parameters.xyz[track, 1], parameters.xyz[track, 2]
    for n in range(length):
        i = start + n
        view = observations.observer[i]
        position, along_x, along_y = project_point(parameters, observations, i, normalized, point)
        weights[i] = robust_weight(weighting, normalized, observations.weight[i], along_x[0], along_y[0])
        root = math.sqrt(weights[i])
        for row in range(2):
            along = along_x if row == 0 else along_y
            by_rotation = derivative_by_rotation(position, along)
            by_point = derivative_by_point(parameters.cam_from_world, view, position, along)
            for axis in range(3):
                scratch.jacobian[n, row, axis] = root * by_rotation[axis]
                scratch.jacobian[n, row, 3 + axis] = -root * by_point[axis]
            scratch.whitened[n, row, 3] = root * along[0]
        scratch.node[n] = view

        camera = observations.camera[view]
        scratch.camera_member[n] = -1
        if camera_node[camera] >= 0 and not normalized and position[2] > 0:
            fisheye = observations.fisheye[camera]
            write_intrinsics_derivatives(parameters.params, camera, fisheye, position, root, scratch.jacobian[n, 2:])
            member = length
            while member < members and scratch.node[member] != camera_node[camera]:
                member += 1
            scratch.node[member] = camera_node[camera]
            scratch.camera_member[n] = member
            members = max(members, member + 1)
    return members


@kernel
def _whiten_track(scratch: Scratch, length: int, members: int, damping: float) -> None:
    """Factor the point's system, and with that factor fill in `whitened` and `coupling`."""
    jacobian, whitened, coupling = scratch.jacobian, scratch.whitened, scratch.coupling
    system = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for n in range(length):
        for row in range(2):
            system = add_outer_product(system, (jacobian[n, row, 3], jacobian[n, row, 4], jacobian[n, row, 5]), 1.0)
    a, b, c, d, e, f = factor_point(system, damping) if damping < np.inf else (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)

    for member in range(length, members):
        for axis in range(3):
            store(coupling, (member, axis, 0), broadcast(0.0))
    for n in range(length):
        for row in range(2):
            x, y, z = -jacobian[n, row, 3], -jacobian[n, row, 4], -jacobian[n, row, 5]
            whitened[n, row, 0] = a * x
            whitened[n, row, 1] = b * x + c * y
            whitened[n, row, 2] = d * x + e * y + f * z
        member = scratch.camera_member[n]
        for axis in range(3):
            first, second = whitened[n, 0, axis], whitened[n, 1, axis]
            store(coupling, (n, axis, 0), load(jacobian, (n, 0, 0)) * first + load(jacobian, (n, 1, 0)) * second)
            if member >= 0:
                added = load(jacobian, (n, 2, 0)) * first + load(jacobian, (n, 3, 0)) * second
                store(coupling, (member, axis, 0), load(coupling, (member, axis, 0)) + added)


@kernel
def _add_observation_blocks(scratch: Scratch, length: int, blocks: Blocks) -> None:
    """Add each observation's J'J: of its pose, of its pose with its camera, and of its camera."""
    for n in range(length):
        pose = scratch.node[n]
        _add_products(blocks, pose, pose, _POSE_COLUMNS, scratch.jacobian[n], 0, 0, 0.5)
        if scratch.camera_member[n] >= 0:
            camera = scratch.node[scratch.camera_member[n]]
            _add_products(blocks, pose, camera, _POSE_COLUMNS, scratch.jacobian[n], 0, 2, 1.0)
            _add_products(blocks, camera, camera, NODE_COLUMNS, scratch.jacobian[n], 2, 2, 0.5)


@kernel
def _add_products(
    blocks: Blocks, row_node: int, column_node: int, rows: int, jacobian: Array, left: int, right: int, factor: float
) -> None:
    """Add the product of two rows of a (4, 8) Jacobian from `left`, transposed, and two from `right`."""
    block = find_block(blocks, row_node, column_node)
    first, second = load(jacobian, (right, 0)) * factor, load(jacobian, (right + 1, 0)) * factor
    for row in range(rows):
        at = (block, row, 0)
        store(
            blocks.values, at, load(blocks.values, at) + first * jacobian[left, row] + second * jacobian[left + 1, row]
        )


@kernel
def _subtract_point_blocks(scratch: Scratch, length: int, members: int, blocks: Blocks) -> None:
    """Subtract what eliminating the point takes from the block of each two members."""
    for first in range(length):
        for second in range(first, members):
            _subtract_coupling(scratch, first, second, _POSE_COLUMNS, blocks)
    for first in range(length, members):
        for second in range(first, members):
            _subtract_coupling(scratch, first, second, NODE_COLUMNS, blocks)


@kernel
def _subtract_coupling(scratch: Scratch, first: int, second: int, rows: int, blocks: Blocks) -> None:
    coupling, values = scratch.coupling, blocks.values
    block = find_block(blocks, scratch.node[first], scratch.node[second])
    factor = -0.5 if first == second else -1.0
    x = load(coupling, (second, 0, 0)) * factor
    y = load(coupling, (second, 1, 0)) * factor
    z = load(coupling, (second, 2, 0)) * factor
    left = coupling[first]
    for row in range(rows):
        at = (block, row, 0)
        store(values, at, load(values, at) + x * left[0, row] + y * left[1, row] + z * left[2, row])


@kernel
def _add_gradient(
    scratch: Scratch, length: int, members: int, group: Array, factors: Array, k: int, gradients: Array
) -> None:
    """Add a track's part of gradient k: J'r, less what its point absorbs."""
    jacobian, whitened, coupling = scratch.jacobian, scratch.whitened, scratch.coupling
    x = y = z = 0.0
    for n in range(length):
        first = whitened[n, 0, 3] * factors[group[n], k]
        second = whitened[n, 1, 3] * factors[group[n], k]
        x += whitened[n, 0, 0] * first + whitened[n, 1, 0] * second
        y += whitened[n, 0, 1] * first + whitened[n, 1, 1] * second
        z += whitened[n, 0, 2] * first + whitened[n, 1, 2] * second
        at = (scratch.node[n], k, 0)
        store(
            gradients, at, load(gradients, at) + load(jacobian, (n, 0, 0)) * first + load(jacobian, (n, 1, 0)) * second
        )
        if scratch.camera_member[n] >= 0:
            at = (scratch.node[scratch.camera_member[n]], k, 0)
            added = load(jacobian, (n, 2, 0)) * first + load(jacobian, (n, 3, 0)) * second
            store(gradients, at, load(gradients, at) + added)
    for member in range(members):
        absorbed = load(coupling, (member, 0, 0)) * x + load(coupling, (member, 1, 0)) * y
        absorbed += load(coupling, (member, 2, 0)) * z
        at = (scratch.node[member], k, 0)
        store(gradients, at, load(gradients, at) - absorbed)
