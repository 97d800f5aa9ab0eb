"""The gravity-aligned `level` frame, and yaw distributions in it.

The frame has y opposite to gravity and z horizontal, towards the viewer. The rotation of an upright
object in this frame is a pure yaw.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from relnet_jax.geometry.transforms.rotations import HIGHEST, make_yaw_rotation, normalize_vectors
from relnet_jax.geometry.transforms.symmetry import make_uniform_yaws

_MODE_MIN_COSINE = 0.85  # Bins within 32 degrees of the argmax belong to its mode.


def camera_from_level(up_camera: Float[Array, "*batch 3"]) -> Float[Array, "*batch 3 3"]:
    """Computes the rotation from the level frame to the camera frame.

    Args:
        up_camera: The up direction `[..., 3]` in the camera frame, of any non-zero length.

    Returns:
        `[..., 3, 3]`. The level x axis is the camera's, projected onto the horizontal plane.
    """
    up = normalize_vectors(up_camera)
    right = normalize_vectors(jnp.zeros_like(up).at[..., 0].set(1) - up[..., :1] * up)
    return jnp.stack([right, up, jnp.cross(right, up)], axis=-1)


def make_yaw_bins(count: int) -> Float[Array, "count 3 3"]:
    """Makes rotation bins at uniformly spaced yaws, starting at zero.

    Args:
        count: The number of bins.

    Returns:
        `level_from_object` matrices `[count, 3, 3]`.
    """
    return make_yaw_rotation(make_uniform_yaws(count, 0))


def filter_yaw_logits(logits: Float[Array, "*objects bins"]) -> Float[Array, "*objects bins"]:
    """Projects yaw logits onto Fourier harmonics 1 and 2.

    These harmonics discriminate between yaws 90 degrees apart, but barely shift a mode.

    Args:
        logits: `[..., bins]`, over uniform yaw bins.

    Returns:
        Filtered logits `[..., bins]`.
    """
    yaws = make_uniform_yaws(logits.shape[-1], 0)
    differences = yaws[:, None] - yaws[None, :]
    harmonics = jnp.cos(differences) + jnp.cos(2 * differences)
    return jnp.matmul(logits, harmonics, precision=HIGHEST) * (2 / len(yaws))


def decode_yaw(logits: Float[Array, "*objects bins"]) -> Float[Array, "*objects"]:
    """Decodes a continuous yaw as the circular mean of the most probable mode.

    Args:
        logits: `[..., bins]`, over uniform yaw bins.

    Returns:
        Yaws `[...]` in radians, not wrapped to any interval.
    """
    yaws = make_uniform_yaws(logits.shape[-1], 0)
    argmax_yaw = yaws[logits.argmax(axis=-1)]
    offsets = jnp.broadcast_to(yaws, logits.shape) - argmax_yaw[..., None]
    weights = jax.nn.softmax(logits, where=jnp.cos(offsets) > _MODE_MIN_COSINE)
    sine, cosine = ((weights * function(offsets)).sum(axis=-1) for function in (jnp.sin, jnp.cos))
    return argmax_yaw + jnp.arctan2(sine, cosine)
