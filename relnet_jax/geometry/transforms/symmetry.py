"""The equivalent pose labels of symmetric objects, shared by the losses and the metrics."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from relnet_jax.geometry.transforms.rotations import (
    HIGHEST,
    compute_relative_rotation,
    make_yaw_rotation,
)
from relnet_jax.structures import Poses, Symmetry


def compute_equivalent_poses(
    poses: Poses, symmetries: Int[Array, "*objects"], yaws: Float[Array, "yaws *#objects"]
) -> Poses:
    """Rotates poses about their y axes by the symmetry rotation nearest to each yaw.

    Args:
        poses: Poses with the batch axes `*objects`.
        symmetries: `Symmetry` values `[*objects]`.
        yaws: `[Y, *objects]` in radians; the object axes may have length 1.

    Returns:
        Poses with the batch axes `[Y, *objects]`. For `Symmetry.BOX_ONLY`, odd multiples of 90
        degrees also swap the x and z sizes.
    """
    period = jnp.select(
        [symmetries == Symmetry.NONE, symmetries == Symmetry.HALF_TURN],
        [2 * jnp.pi, jnp.pi],
        jnp.pi / 2,
    )
    period_counts = jnp.round(yaws / period)
    symmetric_yaws = jnp.where(symmetries == Symmetry.ROUND, yaws, period_counts * period)
    is_swapped = (symmetries == Symmetry.BOX_ONLY) & (period_counts % 2 == 1)
    sizes = jnp.where(is_swapped[..., None], poses.sizes[..., ::-1], poses.sizes)
    return Poses(
        jnp.broadcast_to(poses.centers_camera, sizes.shape),
        sizes,
        jnp.matmul(poses.camera_from_object, make_yaw_rotation(symmetric_yaws), precision=HIGHEST),
    )


def make_uniform_yaws(count: int, object_axes: int) -> Float[Array, "yaws ..."]:
    """Makes uniformly spaced yaws in [0, 2π).

    Args:
        count: The number of yaws.
        object_axes: The number of trailing axes of length 1, for broadcasting over objects.

    Returns:
        Yaws `[count, 1, ...]` in radians.
    """
    return (jnp.arange(count) * (2 * jnp.pi / count)).reshape(count, *[1] * object_axes)


def compute_closest_yaw(
    camera_from_object: Float[Array, "*objects 3 3"], target: Float[Array, "*objects 3 3"]
) -> Float[Array, "*objects"]:
    """Computes the yaw about each object's y axis that minimises its angle to `target`.

    Args:
        camera_from_object: `[*objects, 3, 3]`.
        target: Rotations `[*objects, 3, 3]` into the same frame.

    Returns:
        Yaws `[*objects]` in radians, in [-π, π].
    """
    relative = compute_relative_rotation(camera_from_object, target)
    return jnp.arctan2(
        relative[..., 0, 2] - relative[..., 2, 0], relative[..., 0, 0] + relative[..., 2, 2]
    )


def select_best_labelling(
    poses: Poses,
    symmetries: Int[Array, "*objects"],
    yaws: Float[Array, "yaws *#objects"],
    cost: Callable[[Poses], Float[Array, "yaws *objects"]],
) -> Poses:
    """Selects each object's equivalent pose of minimum cost.

    Args:
        poses: Poses with the batch axes `*objects`.
        symmetries: `Symmetry` values `[*objects]`.
        yaws: The candidates `[Y, *objects]` in radians, as in `compute_equivalent_poses`.
        cost: Maps poses with the batch axes `[Y, *objects]` to costs of that shape.

    Returns:
        Poses with the batch axes `*objects`.
    """
    candidates = compute_equivalent_poses(poses, symmetries, yaws)
    best_indices = jnp.argmin(cost(candidates), axis=0)

    def gather_best(values: Array) -> Array:
        index = jnp.expand_dims(best_indices[None], range(best_indices.ndim + 1, values.ndim))
        return jnp.take_along_axis(values, index, axis=0)[0]

    return jax.tree.map(gather_best, candidates)
