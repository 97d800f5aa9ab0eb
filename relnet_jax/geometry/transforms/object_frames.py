"""The unit-cube coordinates in which shapes are predicted: object-centred or viewer-centred.

Unit-cube coordinates are a cuboid's local coordinates divided by its sizes, so that the cuboid is
[-0.5, 0.5]³.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from relnet_jax.geometry.transforms.rotations import (
    HIGHEST,
    compute_relative_rotation,
    normalize_vectors,
)
from relnet_jax.structures import Poses


@jax.jit
def compute_view_cuboid(pose: Poses) -> Poses:
    """Computes the smallest camera-facing cuboid that contains an object's cuboid.

    Args:
        pose: Cuboids in the camera frame, in metres, with any batch axes.

    Returns:
        Cuboids with the same centres, +z towards the camera and +y towards the top of the image.
    """
    towards_camera = normalize_vectors(-pose.centers_camera)
    up_camera = jnp.zeros_like(towards_camera).at[..., 1].set(-1)
    right = normalize_vectors(jnp.cross(up_camera, towards_camera))
    rotation = jnp.stack([right, jnp.cross(towards_camera, right), towards_camera], axis=-1)
    view_from_object = compute_relative_rotation(rotation, pose.camera_from_object)
    projected_extents = jnp.abs(view_from_object) * pose.sizes[..., None, :]
    return Poses(pose.centers_camera, projected_extents.sum(axis=-1), rotation)


@jax.jit
def cube_from_cube(target: Poses, source: Poses) -> Float[Array, "*objects 3 3"]:
    """Computes the linear map between the unit cubes of two concentric cuboids.

    Args:
        target: The cuboids to map to, with any batch axes.
        source: The cuboids to map from.

    Returns:
        Matrices `[..., 3, 3]` that act on column vectors.
    """
    rotation = compute_relative_rotation(target.camera_from_object, source.camera_from_object)
    return rotation * source.sizes[..., None, :] / target.sizes[..., None]


def camera_from_cube(
    points: Float[Array, "*objects points 3"], cuboid: Poses
) -> Float[Array, "*objects points 3"]:
    """Transforms points from a cuboid's unit cube to the camera frame.

    Args:
        points: `[..., P, 3]`, in unit-cube coordinates.
        cuboid: Poses with the batch axes `...`.

    Returns:
        `[..., P, 3]`, in metres.
    """
    rotation = jnp.swapaxes(cuboid.camera_from_object, -1, -2)
    offsets = jnp.matmul(points * cuboid.sizes[..., None, :], rotation, precision=HIGHEST)
    return offsets + cuboid.centers_camera[..., None, :]


def cube_from_camera(
    points: Float[Array, "*objects points 3"], cuboid: Poses
) -> Float[Array, "*objects points 3"]:
    """Transforms points from the camera frame to a cuboid's unit cube.

    Args:
        points: `[..., P, 3]`, in metres.
        cuboid: Poses with the batch axes `...` and positive sizes.

    Returns:
        `[..., P, 3]`, in unit-cube coordinates.
    """
    offsets = points - cuboid.centers_camera[..., None, :]
    return (
        jnp.matmul(offsets, cuboid.camera_from_object, precision=HIGHEST)
        / cuboid.sizes[..., None, :]
    )
