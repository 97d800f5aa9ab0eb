"""Nested shape layers (Matryoshka networks, Richter and Roth 2018).

Each layer is the volume enclosed by six axis-aligned depth maps. The first layer encloses the
shape, and each later one encloses the residual error of those before it; layers are alternately
added and subtracted. Each lies strictly inside the previous one, so `ceil(side / 2)` layers
suffice.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Real, UInt

from relnet_jax.geometry.volumes.voxels import validate_cubic_grid


class ShapeLayers(NamedTuple):
    """Each layer's depth maps, and the number of cells that the decoded grid gets wrong."""

    depths: UInt[Array, "*batch layers 6 side side"]
    wrong_cells: Int[Array, "*batch"]
    overflowed: Bool[Array, "*batch"]


def compute_depth_maps(grid: Bool[Array, "side side side"]) -> UInt[Array, "6 side side"]:
    """Counts the empty cells before the first occupied one, from -x, +x, -y, +y, -z and +z.

    The depth of a ray with no hit is `side`. Each map is indexed by the other two axes, in order.
    """
    side = validate_cubic_grid(grid)
    dtype = np.min_scalar_type(side)
    maps = []
    for axis in range(3):
        indices = jax.lax.broadcasted_iota(dtype, grid.shape, axis)
        maps += [
            jnp.where(grid, distances, side).min(axis)
            for distances in (indices, side - 1 - indices)
        ]
    return jnp.stack(maps)


def find_enclosed_cells(depths: UInt[Array, "6 side side"]) -> Bool[Array, "side side side"]:
    """Returns the cells that lie behind all six maps of `compute_depth_maps`."""
    side = depths.shape[-1]
    inside = jnp.ones((side,) * 3, bool)
    for axis in range(3):
        indices = jax.lax.broadcasted_iota(depths.dtype, inside.shape, axis)
        low, high = (jnp.expand_dims(depths[2 * axis + end], axis) for end in (0, 1))
        inside &= (indices >= low) & (side - 1 - indices >= high)
    return inside


@functools.partial(jax.jit, static_argnames="layers")
def encode_shape_layers(
    grid: Bool[Array, "side side side"], layers: int | None = None
) -> ShapeLayers:
    """Encodes a voxel grid as nested shape layers.

    Args:
        grid: Booleans `[side, side, side]`.
        layers: The static number of layers. The default of `ceil(side / 2)` suffices for any grid.

    Returns:
        `depths` `[layers, 6, side, side]` in cells, from -x, +x, -y, +y, -z and +z, with the
        smallest unsigned dtype that holds `side`; unused layers equal `side`. `wrong_cells` counts
        the errors of the decoded grid, and `overflowed` is true if there are any.

    Raises:
        ValueError: If `grid` is not a boolean cube, or `layers` is less than 1.
    """
    side = validate_cubic_grid(grid)
    if layers is None:
        layers = (side + 1) // 2
    if layers < 1:
        raise ValueError(f"layers must be at least 1, got {layers}")

    def encode_layer(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        layer, depths, residual = state
        maps = compute_depth_maps(residual)
        return layer + 1, depths.at[layer].set(maps), find_enclosed_cells(maps) & ~residual

    empty = jnp.full((layers, 6, side, side), side, np.min_scalar_type(side))
    _, depths, residual = jax.lax.while_loop(
        lambda state: (state[0] < layers) & state[2].any(),
        encode_layer,
        (jnp.int32(0), empty, grid),
    )
    wrong_cells = residual.sum()
    return ShapeLayers(depths, wrong_cells, wrong_cells > 0)


@jax.jit
def decode_shape_layers(depths: Real[Array, "layers 6 side side"]) -> Bool[Array, "side side side"]:
    """Decodes nested shape layers, adding the even layers and subtracting the odd ones.

    Args:
        depths: `[layers, 6, side, side]` in cells, as from `encode_shape_layers`. Values are
            rounded and clipped to [0, side], and NaN is treated as `side`.

    Returns:
        Booleans `[side, side, side]`.

    Raises:
        ValueError: If `depths` has any other shape.
    """
    if depths.ndim != 4 or depths.shape[1:3] != (6, depths.shape[3]):
        raise ValueError(f"depths must have shape [layers, 6, side, side], got {depths.shape}")

    # Clipping and rounding stay out of the loop over cells, where XLA would repeat them.
    side = depths.shape[-1]
    if jnp.issubdtype(depths.dtype, jnp.floating):
        depths = jnp.round(jnp.nan_to_num(depths, nan=side))
    depths = jnp.clip(depths.astype(jnp.float32), 0, side).astype(np.min_scalar_type(side))

    def apply_layer(layer: Array, grid: Array) -> Array:
        return jnp.where(find_enclosed_cells(depths[layer]), layer % 2 == 0, grid)

    # Skips trailing empty layers, which most shapes have.
    is_nonempty = (depths[:, 0] < side).any(axis=(1, 2))
    layer_count = jnp.where(is_nonempty, jnp.arange(len(depths)) + 1, 0).max(initial=0)
    empty = jnp.zeros((side,) * 3, bool)
    return jax.lax.fori_loop(0, layer_count, apply_layer, empty) if len(depths) else empty
