"""Rotation matrices and unit vectors, over any batch axes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# Accelerators otherwise multiply float32 with ten bits of mantissa or fewer.
HIGHEST = jax.lax.Precision.HIGHEST


def normalize_vectors(vectors: Float[Array, "*batch dims"]) -> Float[Array, "*batch dims"]:
    """Scales vectors to unit length.

    Args:
        vectors: `[..., D]`.

    Returns:
        `[..., D]`. A vector of length at most 1e-6 gives zero, with finite gradients.
    """
    squared_length = jnp.sum(vectors**2, axis=-1, keepdims=True)
    is_zero = squared_length <= 1e-12
    return jnp.where(is_zero, 0, vectors * jax.lax.rsqrt(jnp.where(is_zero, 1, squared_length)))


def make_yaw_rotation(angle: Float[Array, "*batch"]) -> Float[Array, "*batch 3 3"]:
    """Makes right-handed rotations about the y axis.

    Args:
        angle: `[...]`, in radians. A yaw of π/2 maps +z to +x.

    Returns:
        Matrices `[..., 3, 3]`.
    """
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    zero, one = jnp.zeros_like(cos), jnp.ones_like(cos)
    entries = jnp.stack([cos, zero, sin, zero, one, zero, -sin, zero, cos], axis=-1)
    return entries.reshape(*entries.shape[:-1], 3, 3)


def compute_relative_rotation(
    first: Float[Array, "*#batch 3 3"], second: Float[Array, "*#batch 3 3"]
) -> Float[Array, "*batch 3 3"]:
    """Computes the rotation R for which `first @ R == second`.

    Args:
        first: Matrices `[..., 3, 3]`.
        second: Matrices that broadcast against `first`.

    Returns:
        Matrices `[..., 3, 3]`.
    """
    return jnp.matmul(jnp.swapaxes(first, -1, -2), second, precision=HIGHEST)


def compute_geodesic_angle(
    first: Float[Array, "*#batch 3 3"], second: Float[Array, "*#batch 3 3"]
) -> Float[Array, "*batch"]:
    """Computes the angle between rotations by `arctan2`, which is accurate near zero.

    Args:
        first: Matrices `[..., 3, 3]`.
        second: Matrices that broadcast against `first`.

    Returns:
        Angles `[...]` in radians, in [0, π].
    """
    relative = compute_relative_rotation(first, second)
    skew = relative - jnp.swapaxes(relative, -1, -2)
    twice_sine = jnp.sqrt(jnp.sum(skew**2, axis=(-1, -2)) / 2 + 1e-24)
    return jnp.arctan2(twice_sine, jnp.trace(relative, axis1=-2, axis2=-1) - 1)
