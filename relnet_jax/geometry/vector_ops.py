"""3D vectors as three component arrays, since XLA is slow along an axis of length 3."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

Vector = Sequence[Array] | Array


def subtract(a: Vector, b: Vector) -> Vector:
    return [a[axis] - b[axis] for axis in range(3)]


def scale(a: Vector, factor: Array) -> Vector:
    return [a[axis] * factor for axis in range(3)]


def dot(a: Vector, b: Vector) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vector, b: Vector) -> Vector:
    return [a[axis - 2] * b[axis - 1] - a[axis - 1] * b[axis - 2] for axis in range(3)]


def stack_components(a: Vector) -> Array:
    """Stacks the three components along a new last axis."""
    # `jnp.where` fuses into one loop; `jnp.stack` would write each column and then copy it.
    x, y, z = (component[..., None] for component in a)
    axes = jax.lax.broadcasted_iota(jnp.int32, (*x.shape[:-1], 3), x.ndim - 1)
    return jnp.where(axes == 0, x, jnp.where(axes == 1, y, z))
