"""Voxel grids. They are indexed [x, y, z], and their cells fill [-0.5, 0.5]³."""

import functools

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float, Shaped


def validate_cubic_grid(grid: Bool[Array, "side side side"]) -> int:
    """Returns the side of `grid`. Raises `ValueError` unless it is a boolean cube."""
    if grid.ndim != 3 or len(set(grid.shape)) != 1 or grid.dtype != bool:
        raise ValueError(f"grid must be a boolean cube, got {grid.dtype} with shape {grid.shape}")
    return len(grid)


def cell_centers(shape: tuple[int, ...]) -> Float[Array, "x y z 3"]:
    """Computes the centre of each cell of a grid that fills [-0.5, 0.5]³.

    Args:
        shape: The static cell counts (X, Y, Z).

    Returns:
        Coordinates `[X, Y, Z, 3]`.
    """
    return _compute_cell_centers(tuple(shape))


@functools.partial(jax.jit, static_argnames="shape")
def _compute_cell_centers(shape: tuple[int, ...]) -> Float[Array, "x y z 3"]:
    axes = [(jnp.arange(cell_count) + 0.5) / cell_count - 0.5 for cell_count in shape]
    return jnp.stack(jnp.meshgrid(*axes, indexing="ij"), axis=-1)


@jax.jit
def voxel_iou(a: Shaped[Array, "x y z"], b: Shaped[Array, "x y z"]) -> Float[Array, ""]:
    """Computes the intersection over union of two voxel grids.

    Args:
        a: Booleans or probabilities `[X, Y, Z]`.
        b: Booleans or probabilities of the same shape.

    Returns:
        A scalar in [0, 1]; 0 for two empty grids. For probabilities it is the expected intersection
        over the expected union, which is differentiable.

    Raises:
        ValueError: If the shapes differ.
    """
    if a.shape != b.shape:
        raise ValueError(f"a and b must have the same shape, got {a.shape} and {b.shape}")
    if a.dtype == b.dtype == bool:
        intersection, union = jnp.sum(a & b), jnp.sum(a | b)
    else:
        a, b = (grid.astype(jnp.result_type(grid, jnp.float32)) for grid in (a, b))
        intersection, union = jnp.sum(a * b), jnp.sum(a + b - a * b)
    return intersection / jnp.where(union > 0, union, 1)


@jax.jit
def sample_grid(
    grid: Shaped[Array, "x y z"], points: Float[Array, "*points 3"]
) -> Float[Array, "*points"]:
    """Interpolates a grid trilinearly between its cell centres, with zeros outside it.

    Args:
        grid: Values `[X, Y, Z]`, whose cells fill [-0.5, 0.5]³.
        points: `[..., 3]`, in those coordinates.

    Returns:
        Floats `[...]`, differentiable with respect to `grid` and `points`.
    """
    # Clipping changes no result, and prevents integer overflow for distant points.
    indices = [
        jnp.clip((points[..., axis] + 0.5) * cell_count - 0.5, -2, cell_count + 1)
        for axis, cell_count in enumerate(grid.shape)
    ]
    return map_coordinates(grid.astype(jnp.result_type(grid, jnp.float32)), indices, order=1)
