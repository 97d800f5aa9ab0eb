"""Losses on depth and normal maps. Ground truth that is zero or not finite is ignored."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from relnet_jax.geometry.padding import masked_mean
from relnet_jax.geometry.transforms.rotations import normalize_vectors
from relnet_jax.geometry.validation.array_specs import DepthMaps, Normals
from relnet_jax.geometry.validation.decorator import validate_arguments

Maps = Float[Array, "*batch rows columns"]


def _compute_log_errors(
    log_depths: Maps, depths: Maps
) -> tuple[Maps, Float[Array, "*batch"], Array]:
    """Returns the log errors minus each map's mean, that mean, and the mask of valid depths."""
    valid_mask = (depths > 0) & (depths < jnp.inf)
    errors = jnp.where(valid_mask, log_depths - jnp.log(jnp.where(valid_mask, depths, 1)), 0)
    means = errors.sum(axis=(-2, -1)) / jnp.maximum(valid_mask.sum(axis=(-2, -1)), 1)
    return errors - means[..., None, None], means, valid_mask


@validate_arguments(
    log_depths=DepthMaps("*batch rows columns"), depths=DepthMaps("*batch rows columns")
)
@jax.jit
def scale_invariant_loss(log_depths: Maps, depths: Maps) -> Float[Array, ""]:
    """Computes the variance of the log error (Eigen et al., 2014), invariant to each map's scale.

    Args:
        log_depths: Predicted natural logarithms of depth, `[*batch, rows, columns]`.
        depths: Ground truth of the same shape. Non-positive and non-finite values are ignored.

    Returns:
        The scalar mean over all valid pixels.
    """
    centered_errors, _, valid_mask = _compute_log_errors(log_depths, depths)
    return masked_mean(centered_errors**2, valid_mask)


@jax.jit
def compute_log_depth_loss(
    log_depths: Maps, depths: Maps, is_metric: Bool[Array, "*batch"]
) -> Float[Array, ""]:
    """Computes the scale-invariant absolute log error, plus half the log-scale error if metric.

    Args:
        log_depths: Predicted natural logarithms of depth in metres, `[*batch, rows, columns]`.
        depths: Ground truth of the same shape. Non-positive and non-finite values are ignored.
        is_metric: Whether each ground-truth map is in metres, `[*batch]`.

    Returns:
        The scalar loss.
    """
    centered_errors, scale_errors, valid_mask = _compute_log_errors(log_depths, depths)
    has_scale = is_metric & valid_mask.any(axis=(-2, -1))
    return (
        masked_mean(jnp.abs(centered_errors), valid_mask)
        + masked_mean(jnp.abs(scale_errors), has_scale) / 2
    )


@validate_arguments(normals=Normals("*pixels 3"), true_normals=Normals("*pixels 3"))
@jax.jit
def cosine_loss(
    normals: Float[Array, "*pixels 3"], true_normals: Float[Array, "*pixels 3"]
) -> Float[Array, ""]:
    """Computes one minus the mean cosine between normals. Neither input needs unit length.

    Args:
        normals: Predictions, `[*pixels, 3]`.
        true_normals: Ground truth of the same shape. Zero and non-finite vectors are ignored.

    Returns:
        The scalar loss, in [0, 2].
    """
    magnitudes = jnp.abs(true_normals).sum(axis=-1, keepdims=True)
    valid_mask = (magnitudes > 0) & (magnitudes < jnp.inf)
    predicted, expected = (
        normalize_vectors(jnp.where(valid_mask, vectors, 0)) for vectors in (normals, true_normals)
    )
    return masked_mean(1 - (predicted * expected).sum(axis=-1), valid_mask[..., 0])
