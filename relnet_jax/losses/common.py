"""Cross-entropies that the other losses share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Losses = dict[str, Float[Array, ""]]


def compute_nll(
    logits: Float[Array, "*#batch bins"], target_indices: Int[Array, "*#batch"]
) -> Float[Array, "*batch"]:
    """Computes the negative log-likelihood of a categorical distribution.

    Args:
        logits: `[*batch, bins]`.
        target_indices: Bin indices, `[*batch]`, optionally with additional leading axes.

    Returns:
        One loss per target index.
    """
    logits = logits.reshape((1,) * (target_indices.ndim + 1 - logits.ndim) + logits.shape)
    is_target = jax.nn.one_hot(target_indices, logits.shape[-1], dtype=bool)
    return -jnp.where(is_target, jax.nn.log_softmax(logits), 0).sum(axis=-1)


def compute_binary_cross_entropy(
    logits: Float[Array, "*batch"], targets: Array
) -> Float[Array, "*batch"]:
    """Computes the elementwise sigmoid cross-entropy.

    Args:
        logits: An array of any shape.
        targets: Booleans or probabilities, of the same shape.

    Returns:
        One loss per element.
    """
    return jax.nn.softplus(logits) - targets * logits


def compute_mean_cross_entropy(
    logits: Float[Array, "objects *cells"], targets: Array
) -> Float[Array, " objects"]:
    """Averages the sigmoid cross-entropy over each object's cells.

    Args:
        logits: `[objects, *cells]`.
        targets: Booleans or probabilities, of the same shape.

    Returns:
        Losses, `[objects]`.
    """
    return compute_binary_cross_entropy(logits, targets).reshape(len(logits), -1).mean(axis=1)
