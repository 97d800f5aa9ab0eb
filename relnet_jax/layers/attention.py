"""Multi-head attention, for the pretrained transformers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def compute_attention(
    queries: Float[Array, "batch queries width"],
    keys: Float[Array, "batch keys width"],
    values: Float[Array, "batch keys width"],
    head_count: int,
) -> Float[Array, "batch queries width"]:
    """Computes scaled dot-product attention, with the softmax in float32.

    Args:
        queries: Projected queries, `[batch, queries, width]`.
        keys: Projected keys, `[batch, keys, width]`.
        values: Projected values, `[batch, keys, width]`.
        head_count: Number of heads. It must divide `width`.

    Returns:
        The concatenated heads, `[batch, queries, width]`, in the dtype of `values`.
    """

    def split_heads(x: Array) -> Array:
        return x.reshape(*x.shape[:2], head_count, -1).swapaxes(1, 2)

    scale = (queries.shape[-1] // head_count) ** -0.5
    logits = (split_heads(queries * scale) @ split_heads(keys).swapaxes(2, 3)).astype(jnp.float32)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    # Normalising after the product divides far fewer elements.
    attended = (
        weights.astype(values.dtype) @ split_heads(values) / weights.sum(axis=-1, keepdims=True)
    )
    return attended.astype(values.dtype).swapaxes(1, 2).reshape(queries.shape)
