"""A sparse symmetric matrix of 8 x 8 blocks, which a kernel can add to without knowing its pattern beforehand."""

from typing import NamedTuple

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel
from recon.geometry.simd import DOUBLE_LANES, allocate, broadcast, store

NODE_COLUMNS = DOUBLE_LANES
"""The side of a block. The rows and columns of one block on the diagonal are called a node."""


class Blocks(NamedTuple):
    """The blocks of a symmetric matrix, in a hash table. Each stands for itself and its transpose."""

    table: Array
    """(4 * capacity, 2) open addressing: the key of two nodes, or -1, and their block."""
    nodes: Array
    """(capacity, 2) each block's row and column."""
    values: Array
    """(capacity, 8, 8) where a block on the diagonal is halved."""
    used: Array
    """(1,) the blocks in use. When it reaches the capacity, some have been lost."""

    @classmethod
    def allocate(cls, capacity: int) -> "Blocks":
        """Return an empty table for a power of two of blocks."""
        values = allocate((capacity, NODE_COLUMNS, NODE_COLUMNS), np.float64)
        return cls(np.full((4 * capacity, 2), -1), np.empty((capacity, 2), np.int64), values, np.zeros(1, np.int64))


@kernel
def find_block(blocks: Blocks, row: int, column: int) -> int:
    """The block of two nodes, which is added if it is new. A full table gives block 0."""
    table = blocks.table
    key, mask = (row << 32) + column, len(table) - 1
    slot = (row * 40503 + column) & mask
    while table[np.uint64(slot), 0] != key:
        if table[slot, 0] < 0:
            block = blocks.used[0]
            if block == len(blocks.nodes):
                return 0
            blocks.used[0] += 1
            table[slot, 0], table[slot, 1] = key, block
            blocks.nodes[block, 0], blocks.nodes[block, 1] = row, column
            clear_block(blocks.values, block)
            break
        slot = (slot + 97) & mask
    return table[np.uint64(slot), 1]


@kernel
def clear_block(values: Array, block: int) -> None:
    """Set one block of `Blocks.values` to zero."""
    for row in range(NODE_COLUMNS):
        store(values, (block, row, 0), broadcast(0.0))
