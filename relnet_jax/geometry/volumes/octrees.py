"""Octrees of voxel grids, level by level, as Octree Generating Networks predict them."""

import enum
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Shaped, UInt8

from relnet_jax.geometry.compaction import find_true_indices, pack_mask
from relnet_jax.geometry.volumes.voxels import validate_cubic_grid

# Child 4i + 2j + k has the offset (i, j, k).
_CHILD_OFFSETS = np.array(list(itertools.product((0, 1), repeat=3)), np.int32)


class CellState(enum.IntEnum):
    """Whether none, all or some of an octree cell's voxels are occupied."""

    EMPTY = 0
    FULL = 1
    MIXED = 2


class OctreeLevel(NamedTuple):
    """The [x, y, z] indices of one level's subdivided cells, and their children's states."""

    parents: Int[Array, "*batch parents 3"]
    states: UInt8[Array, "*batch parents 8"]
    mask: Bool[Array, "*batch parents"]


class Octree(NamedTuple):
    """The states of a coarse grid, and the levels that each double its resolution."""

    root: UInt8[Array, "*batch root root root"]
    levels: tuple[OctreeLevel, ...]
    # Whether the mixed cells of any level exceeded its capacity. None if unknown.
    overflowed: Bool[Array, "*batch"] | None = None


@functools.partial(jax.jit, static_argnames="root_side")
def octree_states(
    grid: Bool[Array, "side side side"], root_side: int = 1
) -> tuple[UInt8[Array, "_ _ _"], ...]:
    """Computes the `CellState` of every cell at every octree level.

    Args:
        grid: Booleans `[side, side, side]`, where `side` is `root_side` times a power of two.
        root_side: The static side of the coarsest level.

    Returns:
        One cubic uint8 grid per level, with sides that double from `root_side` to `side`.

    Raises:
        ValueError: If `grid` is not a boolean cube of such a side.
    """
    side = validate_cubic_grid(grid)
    if root_side < 1 or side % root_side or (side // root_side).bit_count() != 1:
        raise ValueError(f"the side of grid must be {root_side=} times a power of two, got {side}")
    # In `state + 1`, bit 0 means "has an empty voxel" and bit 1 means "has an occupied voxel".
    level_flags = [grid.astype(jnp.uint8) + 1]
    while len(level_flags[0]) > root_side:
        cells = level_flags[0]
        cells = cells[::2] | cells[1::2]
        cells = cells[:, ::2] | cells[:, 1::2]
        level_flags.insert(0, cells[:, :, ::2] | cells[:, :, 1::2])
    return tuple(cells - 1 for cells in level_flags)


@jax.jit
def child_cells(parents: Int[Array, "parents 3"]) -> Int[Array, "parents 8 3"]:
    """Computes the indices of each cell's eight children.

    Args:
        parents: [x, y, z] cell indices `[N, 3]`.

    Returns:
        Cell indices `[N, 8, 3]` in the next finer level. z varies fastest.
    """
    return 2 * parents[:, None] + _CHILD_OFFSETS[None]


@jax.jit
def child_states(
    finer_states: UInt8[Array, "side side side"], parents: Int[Array, "parents 3"]
) -> UInt8[Array, "parents 8"]:
    """Gathers the states of each cell's eight children.

    Args:
        finer_states: The children's level of `octree_states`, `[side, side, side]`.
        parents: [x, y, z] cell indices `[N, 3]` in the next coarser level.

    Returns:
        `CellState` values `[N, 8]`, ordered as `child_cells`.
    """
    x, y, z = jnp.unstack(child_cells(parents), axis=-1)
    return finer_states[x, y, z]


@functools.partial(jax.jit, static_argnames=("capacity", "root_side"))
def encode_octree(
    grid: Bool[Array, "side side side"],
    capacity: int | tuple[int, ...] | None = None,
    root_side: int = 1,
) -> Octree:
    """Encodes a voxel grid as an octree with padded levels.

    Args:
        grid: Booleans `[side, side, side]`, where `side` is `root_side` times a power of two.
        capacity: The static maximum number of subdivided cells: one value for all levels, or a
            tuple with one per level, coarsest first. The default suffices for any grid.
        root_side: The static side of the coarsest level.

    Returns:
        The octree. Mixed cells beyond a capacity are not subdivided, and set `overflowed`.

    Raises:
        ValueError: If `grid` is not a boolean cube of such a side, or `capacity` is not positive or
            has the wrong length.
    """
    root, *finer_levels = octree_states(grid, root_side)
    capacities: Sequence[int] = (
        capacity
        if isinstance(capacity, tuple)
        else [grid.size if capacity is None else capacity] * len(finer_levels)
    )
    if len(capacities) != len(finer_levels) or min(capacities, default=1) < 1:
        raise ValueError(f"capacity must give {len(finer_levels)} positive values, got {capacity}")

    cells = jnp.indices(root.shape).reshape(3, -1).T
    states, overflowed, levels = root, jnp.array(False), []
    for finer_states, level_capacity in zip(finer_levels, capacities, strict=True):
        mixed = pack_mask(states.ravel() == CellState.MIXED)
        cell_indices, mask = find_true_indices(mixed, min(level_capacity, states.size))
        overflowed |= mixed.true_count > level_capacity
        parents = jnp.where(mask[:, None], cells[cell_indices], 0)
        states = jnp.where(mask[:, None], child_states(finer_states, parents), 0)
        levels.append(OctreeLevel(parents, states, mask))
        cells = child_cells(parents).reshape(-1, 3)
    return Octree(root, tuple(levels), overflowed)


@jax.jit
def decode_octree(octree: Octree, mixed_is_full: bool = True) -> Bool[Array, "side side side"]:
    """Decodes an octree to a voxel grid.

    Args:
        octree: One octree. A level may list its parents in any order, without duplicates.
        mixed_is_full: The value of mixed cells that no level subdivides, as after an overflow.

    Returns:
        Booleans `[side, side, side]`, where `side` is the root's times `2**len(octree.levels)`.
    """

    def is_full(states: Array) -> Array:
        return jnp.where(states == CellState.MIXED, mixed_is_full, states == CellState.FULL)

    grid = is_full(octree.root)
    for level in octree.levels:
        grid = refine_grid(grid, level.parents, is_full(level.states), level.mask)
    return grid


def refine_grid(
    grid: Shaped[Array, "side side side"],
    parents: Int[Array, "parents 3"],
    children: Shaped[Array, "parents 8"],
    mask: Bool[Array, " parents"],
) -> Shaped[Array, "2*side 2*side 2*side"]:
    """Upsamples a grid by 2, and overwrites the children of the listed cells.

    Args:
        grid: `[side, side, side]`.
        parents: [x, y, z] cell indices `[N, 3]` into `grid`, without duplicates.
        children: Their children's values `[N, 8]`, ordered as `child_cells`.
        mask: `[N]`, true for valid parents.

    Returns:
        `[2 * side, 2 * side, 2 * side]`. All other cells inherit their parent's value.
    """
    side, (x, y, z) = len(grid), parents.astype(jnp.int32).T
    rows = jnp.where(mask, (x * side + y) * side + z, grid.size)
    child_values = (
        jnp.broadcast_to(grid.reshape(-1, 1), (grid.size, 8)).at[rows].set(children, mode="drop")
    )
    return (
        child_values.reshape(side, side, side, 2, 2, 2)
        .transpose(0, 3, 1, 4, 2, 5)
        .reshape((2 * side,) * 3)
    )
