"""Operations on padded arrays. A mask of None means that every entry is valid."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped


def zero_padding(
    values: Shaped[Array, "*shape"], mask: Bool[Array, "..."] | None
) -> Shaped[Array, "*shape"]:
    """Sets padded entries to zero, so that a NaN in them reaches no result or gradient.

    Args:
        values: `[*entries, *features]`.
        mask: `[*entries]`, true for valid entries.

    Returns:
        An array with the shape of `values`.
    """
    if mask is None:
        return jnp.asarray(values)
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, values.ndim)), values, 0)


def masked_mean(
    values: Shaped[Array, "..."], mask: Bool[Array, "..."] | None
) -> Float[Array, "..."]:
    """Averages the valid entries over the leading axes that `mask` covers.

    Args:
        values: `[*entries, *features]`. Padding may hold NaN.
        mask: `[*entries]`, true for valid entries. None averages over the whole first axis.

    Returns:
        The mean `[*features]`, or zeros if no entry is valid.
    """
    if mask is None:
        return jnp.sum(values, axis=0) / max(len(values), 1)
    total = zero_padding(values, mask).sum(axis=tuple(range(mask.ndim)))
    return total / jnp.maximum(mask.sum(), 1)


def take_rows(
    values: Shaped[Array, "rows *rest"], indices: Int[Array, "*indices"]
) -> Shaped[Array, "..."]:
    """Gathers `values[indices]` with clipped indices, which is faster than the default mode.

    Args:
        values: `[rows, *features]`.
        indices: Row indices of any shape. Negative ones are clipped to zero, not wrapped.

    Returns:
        `[*indices.shape, *features]`; zeros if `values` has no rows.
    """
    if len(values) == 0:
        return jnp.zeros((*indices.shape, *values.shape[1:]), values.dtype)
    return jnp.asarray(values).at[indices].get(mode="clip", wrap_negative_indices=False)
