import functools

import jax
import numpy as np
import pytest

from relnet_jax.geometry.volumes import octrees
from relnet_jax.geometry.volumes.octrees import CellState, Octree, OctreeLevel
from relnet_jax.geometry.volumes.shape_layers import (
    compute_depth_maps,
    decode_shape_layers,
    encode_shape_layers,
)


def make_test_grids(side):
    """Returns six grids: empty, full, a block, a chequerboard, dense noise and sparse noise."""
    rng, cells = np.random.default_rng(0), np.indices((side,) * 3)
    noise = rng.random(cells.shape[1:])
    block = (cells[0] < side / 2) & (cells[1] > 0) & (cells[2] < 3)
    return np.stack([noise < 0, noise < 1, block, cells.sum(0) % 2 == 0, noise < 0.5, noise < 0.02])


def make_nested_shells(side, radii):
    """Returns the exclusive or of concentric balls."""
    x, y, z = (axis + 0.5 - side / 2 for axis in np.indices((side,) * 3, np.float32, sparse=True))
    return np.logical_xor.reduce([x**2 + y**2 + z**2 < radius**2 for radius in radii])


def test_states_match_block_means_and_any_grid_round_trips():
    @jax.jit
    @jax.vmap
    def encode_and_decode(grid):
        tree = octrees.encode_octree(grid, root_side=3)
        return octrees.octree_states(grid, 3), tree, octrees.decode_octree(tree)

    grids = make_test_grids(12)
    levels, trees, decoded = jax.device_get(encode_and_decode(grids))
    np.testing.assert_array_equal(decoded, grids)
    assert not trees.overflowed.any()
    for side, states in zip((3, 6, 12), levels, strict=True):
        occupied_fractions = grids.reshape(-1, *(side, 12 // side) * 3).mean(axis=(2, 4, 6))
        np.testing.assert_array_equal(
            states, np.where(occupied_fractions % 1, CellState.MIXED, occupied_fractions)
        )
    for states, level in zip(levels, trees.levels, strict=False):
        mixed = np.sum(states == CellState.MIXED, axis=(1, 2, 3))
        np.testing.assert_array_equal(level.mask.sum(axis=1), mixed)


def test_one_cell_fits_unit_capacities_and_two_overflow():
    grid = np.zeros((4, 4, 4), bool)
    grid[2, 1, 0] = True
    tree = jax.device_get(octrees.encode_octree(grid, (1, 1)))
    assert tree.root == CellState.MIXED and not tree.overflowed
    assert [level.parents.tolist() for level in tree.levels] == [[[0, 0, 0]], [[1, 0, 0]]]
    assert tree.levels[0].states.tolist() == [[0, 0, 0, 0, 2, 0, 0, 0]]
    assert tree.levels[1].states.tolist() == [[0, 0, 1, 0, 0, 0, 0, 0]]

    two_cell_grid = grid.copy()
    two_cell_grid[3, 3, 3] = True
    tree = octrees.encode_octree(two_cell_grid, (1, 1))
    assert tree.overflowed
    np.testing.assert_array_equal(octrees.decode_octree(tree, False), grid)
    two_cell_grid[2:, 2:, 2:] = True
    np.testing.assert_array_equal(octrees.decode_octree(tree), two_cell_grid)


def test_decoding_takes_cells_in_any_order_and_ignores_padding():
    grid = make_test_grids(4)[4]
    root, states = octrees.octree_states(grid, 2)
    parents = np.random.default_rng(0).permutation(np.argwhere(np.ones((2, 2, 2))))
    children = np.r_[octrees.child_states(states, parents), np.ones((2, 8), np.uint8)]
    level = OctreeLevel(np.r_[parents, [[0, 0, 0], [-1, 99, 0]]], children, np.arange(10) < 8)
    np.testing.assert_array_equal(octrees.decode_octree(Octree(root, (level,))), grid)


def test_depth_maps_of_a_single_cell():
    grid = np.zeros((4, 4, 4), bool)
    grid[0, 1, 2] = True
    maps = np.asarray(jax.jit(compute_depth_maps)(grid))
    assert maps[range(6), [1, 1, 0, 0, 0, 0], [2, 2, 2, 2, 1, 1]].tolist() == [0, 3, 1, 2, 2, 1]
    assert np.sum(maps != 4) == 6


def compute_reference_layers(grid, layers):
    """Returns the shape after each layer, by Richter and Roth's recursion."""
    reconstruction, stages = np.zeros_like(grid), []
    for layer in range(layers):
        target = reconstruction & ~grid if layer % 2 else grid & ~reconstruction
        enclosed = np.ones_like(grid)
        for axis in range(3):
            cumulative = target.cumsum(axis)
            enclosed &= (cumulative > 0) & (cumulative - target < target.sum(axis, keepdims=True))
        reconstruction = reconstruction & ~enclosed if layer % 2 else reconstruction | enclosed
        stages.append(reconstruction)
    return stages


def test_layers_match_the_reference_and_report_overflow():
    grids = make_test_grids(9)
    default_layers = jax.device_get(jax.vmap(encode_shape_layers)(grids))
    assert not default_layers.overflowed.any()
    np.testing.assert_array_equal(jax.vmap(decode_shape_layers)(default_layers.depths), grids)

    two_layers = jax.device_get(jax.vmap(functools.partial(encode_shape_layers, layers=2))(grids))
    expected = np.stack([compute_reference_layers(grid, 2)[-1] for grid in grids])
    np.testing.assert_array_equal(jax.vmap(decode_shape_layers)(two_layers.depths), expected)
    np.testing.assert_array_equal(two_layers.wrong_cells, np.sum(expected != grids, axis=(1, 2, 3)))
    assert two_layers.overflowed.tolist() == [False, False, False, True, False, False]


def test_predicted_depths_are_rounded_and_clipped():
    depths = np.broadcast_to(np.array([0.6, 1.4, -7, 0, 0.4, 2.6])[:, None, None], (1, 6, 4, 4))
    expected = np.zeros((4, 4, 4), bool)
    expected[1:3, :, :1] = True
    np.testing.assert_array_equal(decode_shape_layers(depths), expected)
    assert not np.any(decode_shape_layers(depths + 256))


def test_octree_and_shape_layers_are_lossless_at_side_128():
    grid = make_nested_shells(128, (60, 40, 9))
    tree = octrees.encode_octree(grid, 128**2, root_side=16)
    assert not tree.overflowed and np.array_equal(octrees.decode_octree(tree), grid)
    layers = encode_shape_layers(grid, 3)
    assert not layers.overflowed and np.array_equal(decode_shape_layers(layers.depths), grid)


@pytest.mark.parametrize(
    ("encode", "grid", "message"),
    [
        (octrees.encode_octree, np.ones((6, 6, 6), bool), "power of two"),
        (octrees.encode_octree, np.ones((4, 4, 4)), "boolean cube"),
        (
            lambda grid: octrees.encode_octree(grid, (1,)),
            np.ones((4, 4, 4), bool),
            "capacity must give 2",
        ),
        (encode_shape_layers, np.ones((4, 4, 2), bool), "boolean cube"),
        (
            lambda grid: encode_shape_layers(grid, 0),
            np.ones((4, 4, 4), bool),
            "layers must be at least 1",
        ),
    ],
)
def test_invalid_arguments_raise(encode, grid, message):
    with pytest.raises(ValueError, match=message):
        encode(grid)
