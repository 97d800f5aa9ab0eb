"""The relative poses of 3D-RelNet, section 3.2. Entry `[m, n]` is n relative to m."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from relnet_jax.geometry.transforms.rotations import HIGHEST, normalize_vectors


def compute_pair_differences(
    values: Float[Array, "*batch objects dims"],
) -> Float[Array, "*batch objects objects dims"]:
    """Computes the difference for each ordered pair of objects.

    Args:
        values: `[..., N, D]`.

    Returns:
        `[..., N, N, D]`, with `values[n] - values[m]` at `[m, n]`.
    """
    return values[..., None, :, :] - values[..., :, None, :]


def stack_log_depths_and_sizes(
    centers_camera: Float[Array, "*objects 3"], log_sizes: Float[Array, "*objects 3"]
) -> Float[Array, "*objects 4"]:
    """Concatenates each object's log depth and log sizes, whose differences are log ratios.

    Args:
        centers_camera: `[..., 3]`, in metres. Depths are clipped to at least 0.1.
        log_sizes: `[..., 3]`, natural logarithms of metres.

    Returns:
        `[..., 4]`, with the log depth first.
    """
    return jnp.concatenate([jnp.log(centers_camera[..., 2:].clip(0.1)), log_sizes], axis=-1)


def make_pair_mask(mask: Bool[Array, "*batch objects"]) -> Bool[Array, "*batch objects objects"]:
    """Makes the mask of the ordered pairs of distinct valid objects.

    Args:
        mask: `[..., N]`, true for valid objects.

    Returns:
        `[..., N, N]`, false on the diagonal.
    """
    return mask[..., :, None] & mask[..., None, :] & ~jnp.eye(mask.shape[-1], dtype=bool)


def compute_relative_directions(
    centers_camera: Float[Array, "*#batch objects 3"],
    camera_from_object: Float[Array, "*#batch objects 3 3"],
) -> Float[Array, "*batch objects objects 3"]:
    """Computes the unit direction between each ordered pair of objects.

    Args:
        centers_camera: `[..., N, 3]`, in metres.
        camera_from_object: `[..., N, 3, 3]`.

    Returns:
        `[..., N, N, 3]`: at `[m, n]`, the unit vector from m towards n, in m's frame. Centres
        within a micrometre give zero, with finite gradients.
    """
    offsets_camera = compute_pair_differences(centers_camera)
    return normalize_vectors(jnp.matmul(offsets_camera, camera_from_object, precision=HIGHEST))
