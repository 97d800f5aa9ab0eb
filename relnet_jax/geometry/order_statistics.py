"""Order statistics whose gradients are always finite."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int


def select_max(values: Float[Array, "..."], axis: int) -> Float[Array, "..."]:
    """Selects the maximum along `axis`. Among ties, the first receives the gradient.

    The gradient of `jnp.max` divides by the number of values that equal the result. XLA may
    recompute the values with different rounding, which makes that number zero.

    Args:
        values: An array of any shape.
        axis: The axis to reduce.

    Returns:
        The maxima, with `axis` removed.
    """
    axis %= values.ndim
    indices = jax.lax.broadcasted_iota(jnp.int32, values.shape, axis)
    return jnp.where(indices == values.argmax(axis, keepdims=True), values, 0).sum(axis)


def select_by_rank(
    values: Float[Array, "*shape"], mask: Bool[Array, "*shape"], rank: Int[Array, ""]
) -> Float[Array, ""]:
    """Selects the value at index `rank` of the sorted valid values.

    Bisection on the floats' bit patterns is exact, and many times faster than XLA's sort.

    Args:
        values: An array of any shape.
        mask: True for valid entries, with the shape of `values`.
        rank: A zero-based rank, less than `mask.sum()`.

    Returns:
        A scalar, whose gradient goes to the selected entry.
    """
    values, bit_count = values.ravel(), 8 * values.dtype.itemsize
    unsigned = np.dtype(f"uint{bit_count}").type
    bits, sign = jax.lax.stop_gradient(values).view(unsigned), unsigned(1 << (bit_count - 1))
    keys = jnp.where(mask.ravel(), jnp.where(bits >= sign, ~bits, bits | sign), ~unsigned(0))

    def bisect_bit(step: Array, selected_key: Array) -> Array:
        candidate_key = selected_key | (sign >> step.astype(unsigned))
        return jnp.where((keys < candidate_key).sum() <= rank, candidate_key, selected_key)

    # Selects the nearest key rather than an equal one, since XLA may recompute `values`.
    selected_key = jax.lax.fori_loop(0, bit_count, bisect_bit, unsigned(0))
    return values[(jnp.maximum(keys, selected_key) - jnp.minimum(keys, selected_key)).argmin()]
