"""Depth maps as points and normals. Depth is camera z, and is valid if positive and finite."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from relnet_jax.geometry.vector_ops import dot, stack_components


def compute_pixel_rays(
    pixels: Float[Array, "*#batch points 2"], intrinsics: Float[Array, "*#batch 3 3"]
) -> Float[Array, "*batch points 3"]:
    """Unprojects pixel coordinates to the plane z = 1.

    Args:
        pixels: x and y `[..., P, 2]`. Pixel centres lie at half-integers.
        intrinsics: `[..., 3, 3]`, in pixels, with optional skew.

    Returns:
        Rays `[..., P, 3]` in the camera frame.
    """
    (fx, skew, cx), (_, fy, cy), _ = jnp.moveaxis(intrinsics, (-2, -1), (0, 1))[..., None]
    y = (pixels[..., 1] - cy) / fy
    x = (pixels[..., 0] - cx - skew * y) / fx
    return jnp.stack([x, y, jnp.ones_like(y)], axis=-1)


def compute_grid_rays(
    rows: int, columns: int, cell: float, intrinsics: Float[Array, "*batch 3 3"]
) -> Float[Array, "*batch rows columns 3"]:
    """Unprojects the cell centres of a regular grid to the plane z = 1.

    Args:
        rows: The grid height in cells.
        columns: The grid width in cells.
        cell: The side of a cell in pixels. The grid starts at the image's top-left corner.
        intrinsics: `[..., 3, 3]`, in pixels.

    Returns:
        Rays `[..., rows, columns, 3]` in the camera frame.
    """
    centers = (jnp.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) * cell
    batch = intrinsics.shape[:-2]
    rays = compute_pixel_rays(centers[(None,) * len(batch)], intrinsics)
    return rays.reshape(*batch, rows, columns, 3)


def _zero_invalid_depth(depth: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    return jnp.where((depth > 0) & (depth < jnp.inf), depth, 0)


@jax.jit
def unproject(
    depth: Float[Array, "rows columns"], intrinsics: Float[Array, "3 3"]
) -> Float[Array, "rows columns 3"]:
    """Converts a depth map to a point map.

    Args:
        depth: `[rows, columns]`, along camera z, in any length unit.
        intrinsics: `[3, 3]`, in pixels of `depth`.

    Returns:
        `[rows, columns, 3]` in the camera frame and the unit of `depth`. Pixels whose depth is not
        positive and finite give zero.
    """
    rows, columns = depth.shape
    return compute_grid_rays(rows, columns, 1, intrinsics) * _zero_invalid_depth(depth)[..., None]


def _compute_slopes(
    depth: Float[Array, "rows columns"], axis: int
) -> tuple[Float[Array, "rows columns"], Bool[Array, "rows columns"]]:
    """Returns the one-sided difference along `axis` over the neighbour's depth, and its mask.

    Uses the neighbour that is closer in depth, so that no normal spans a depth discontinuity.
    """
    padded = jnp.pad(depth, [(int(axis == index),) * 2 for index in range(2)])
    previous, following = (
        jax.lax.slice_in_dim(padded, start, start + depth.shape[axis], axis=axis)
        for start in (0, 2)
    )
    distances = [
        jnp.where(shifted > 0, jnp.abs(shifted - depth), jnp.inf)
        for shifted in (previous, following)
    ]
    difference = jnp.where(distances[0] < distances[1], depth - previous, following - depth)
    neighbour = jnp.where(distances[0] < distances[1], previous, following)
    is_valid = (neighbour > 0) & (depth > 0)
    return difference / jnp.where(is_valid, neighbour, 1), is_valid


@jax.jit
def normals_from_depth(
    depth: Float[Array, "rows columns"], intrinsics: Float[Array, "3 3"]
) -> Float[Array, "rows columns 3"]:
    """Estimates surface normals from a depth map, preserving depth discontinuities.

    Args:
        depth: `[rows, columns]`, along camera z. Values that are not positive and finite are
            invalid.
        intrinsics: `[3, 3]`, in pixels of `depth`.

    Returns:
        Unit normals `[rows, columns, 3]` in the camera frame, facing the camera. A pixel gives zero
        if it is invalid, or has no valid neighbour along one of the image axes.
    """
    depth = _zero_invalid_depth(depth)
    slope_y, is_valid_y = _compute_slopes(depth, axis=0)
    slope_x, is_valid_x = _compute_slopes(depth, axis=1)
    (fx, skew, cx), (_, fy, cy), _ = intrinsics
    v, u = (index + 0.5 for index in jnp.indices(depth.shape, sparse=True))
    # On a plane, inverse depth is linear in (u, v), and its coefficients times K are the normal.
    normal = [
        fx * slope_x,
        skew * slope_x + fy * slope_y,
        (cx - u) * slope_x + (cy - v) * slope_y - 1,
    ]
    inverse_length = jnp.where(is_valid_y & is_valid_x, jax.lax.rsqrt(dot(normal, normal)), 0)
    return stack_components(normal) * inverse_length[..., None]
