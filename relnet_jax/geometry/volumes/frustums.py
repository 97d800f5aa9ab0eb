"""Grids aligned with the camera's rays, in which Mesh R-CNN predicts its voxels.

Frustum coordinates fill [-0.5, 0.5]³: x is linear in the pixel column, y in the pixel row and z in
depth, from near to far. Each column of cells along z therefore projects to one image patch, and the
transform to the camera frame preserves a mesh's winding.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from relnet_jax.geometry.meshes.vertex_features import project_points
from relnet_jax.geometry.points.depth import compute_pixel_rays
from relnet_jax.geometry.transforms.object_frames import camera_from_cube, cube_from_camera
from relnet_jax.geometry.volumes.voxels import cell_centers, sample_grid
from relnet_jax.structures import Poses

_EPSILON = 1e-6  # The lower bound on extents and depths, in pixels or metres.


class Frustum(NamedTuple):
    """The volume that projects into a pixel box, between a near and a far depth in metres."""

    box_xyxy: Float[Array, "*batch 4"]
    intrinsics: Float[Array, "*batch 3 3"]
    depth_range: Float[Array, "*batch 2"]


@jax.jit
def cuboid_depth_range(pose: Poses) -> Float[Array, "*objects 2"]:
    """Computes the minimum and maximum depth of each cuboid's corners.

    Args:
        pose: Cuboids in the camera frame, with any batch axes.

    Returns:
        Near and far depths `[..., 2]`, in metres.
    """
    half_extent = jnp.sum(jnp.abs(pose.camera_from_object[..., 2, :]) * pose.sizes, axis=-1) / 2
    depth = pose.centers_camera[..., 2]
    return jnp.stack([depth - half_extent, depth + half_extent], axis=-1)


@jax.jit
def camera_from_frustum(
    points_frustum: Float[Array, "*points 3"], frustum: Frustum
) -> Float[Array, "*points 3"]:
    """Transforms points from frustum coordinates to the camera frame.

    Args:
        points_frustum: `[..., 3]`, where the frustum is [-0.5, 0.5]³.
        frustum: One frustum, with a positive near depth.

    Returns:
        `[..., 3]`, in metres.
    """
    u, v, depth = (
        low + (points_frustum[..., axis] + 0.5) * extent
        for axis, (low, extent) in enumerate(_get_axis_ranges(frustum))
    )
    rays = compute_pixel_rays(jnp.stack([u, v], axis=-1).reshape(-1, 2), frustum.intrinsics)
    return rays.reshape(points_frustum.shape) * depth[..., None]


@jax.jit
def frustum_from_camera(
    points_camera: Float[Array, "*points 3"], frustum: Frustum
) -> Float[Array, "*points 3"]:
    """Transforms points from the camera frame to frustum coordinates.

    Args:
        points_camera: `[..., 3]`, in metres.
        frustum: One frustum, with a positive near depth.

    Returns:
        `[..., 3]`, where the frustum is [-0.5, 0.5]³. Points behind the camera give finite values.
    """
    points = points_camera.reshape(-1, 3)
    projected = *project_points(points, frustum.intrinsics, near=_EPSILON).T, points[:, 2]
    return jnp.stack(
        [
            (coordinate - low) / extent - 0.5
            for coordinate, (low, extent) in zip(projected, _get_axis_ranges(frustum), strict=True)
        ],
        axis=-1,
    ).reshape(points_camera.shape)


@functools.partial(jax.jit, static_argnames="shape")
def resample_to_frustum(
    grid_object: Shaped[Array, "_ _ _"], pose: Poses, frustum: Frustum, shape: tuple[int, int, int]
) -> Float[Array, "x y z"]:
    """Resamples an object-frame grid trilinearly at the cell centres of a frustum.

    Args:
        grid_object: Values `[x, y, z]`, whose cells fill the object's cuboid.
        pose: That cuboid, in the camera frame.
        frustum: One frustum, with a positive near depth.
        shape: The static output shape.

    Returns:
        Floats of that shape, in frustum coordinates. Values outside the input grid are zero.
    """
    points_camera = camera_from_frustum(cell_centers(shape).reshape(-1, 3), frustum)
    points = cube_from_camera(points_camera, pose._replace(sizes=jnp.maximum(pose.sizes, _EPSILON)))
    return sample_grid(grid_object, points).reshape(shape)


@functools.partial(jax.jit, static_argnames="shape")
def resample_to_object(
    grid_frustum: Shaped[Array, "_ _ _"], pose: Poses, frustum: Frustum, shape: tuple[int, int, int]
) -> Float[Array, "x y z"]:
    """Resamples a frustum grid trilinearly at the cell centres of an object's cuboid.

    Args:
        grid_frustum: Values `[x, y, z]`, whose cells fill the frustum.
        pose: One cuboid, in the camera frame.
        frustum: One frustum, with a positive near depth.
        shape: The static output shape.

    Returns:
        Floats of that shape, in the object frame. Values outside the input grid are zero.
    """
    points_camera = camera_from_cube(cell_centers(shape).reshape(-1, 3), pose)
    return sample_grid(grid_frustum, frustum_from_camera(points_camera, frustum)).reshape(shape)


def _get_axis_ranges(frustum: Frustum) -> list[tuple[Array, Array]]:
    """Returns the start and the extent of the frustum in pixel x, pixel y and depth."""
    left, top, right, bottom = frustum.box_xyxy
    near, far = frustum.depth_range
    bounds = (left, right), (top, bottom), (near, far)
    return [(low, jnp.maximum(high - low, _EPSILON)) for low, high in bounds]
