"""BatchNorm whose statistics exclude padding."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

_MOMENTUM = 0.9
_EPSILON = 1e-5

Rows = Float[Array, "rows channels"]
ChannelPair = Float[Array, "2 channels"]


class BatchNorm(nn.Module):
    """Normalises each channel over all other axes, and so across the shards of a batch.

    `affine` stacks the scale and the bias, and `moments` the running mean and variance: XLA
    compiles several kernels per array, and a network has dozens of these layers.
    """

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*batch channels"],
        train: bool,
        counts: Shaped[Array, "*leading"] | None = None,
    ) -> Float[Array, "*batch channels"]:
        """Normalises `x`.

        Args:
            x: Activations, `[*batch, channels]`.
            train: Whether to use batch statistics and update the running moments.
            counts: Multiplicity of each entry along the leading axes; zero for padding. None counts
                every entry once.

        Returns:
            An array with the shape and dtype of `x`.
        """
        channels = x.shape[-1]
        affine = self.param("affine", lambda _: make_identity_value("affine", channels))
        running = self.variable("batch_stats", "moments", make_identity_value, "moments", channels)
        rows = x.reshape(-1, channels)
        if not train:
            return _normalize(rows, affine, running.value).reshape(x.shape)

        total_count, row_weights = jnp.float32(len(rows)), None
        if counts is not None:
            counts = jnp.repeat(counts.ravel(), len(rows) // counts.size).astype(jnp.float32)
            total_count = counts.sum()
            row_weights = (counts / jnp.maximum(total_count, 1))[:, None]
            rows = jnp.where(row_weights > 0, rows, 0)
        rows, moments = _normalize_batch(rows, affine, row_weights)
        # Fewer than two rows (no pair, or one shape) give no variance estimate.
        update_rate = jnp.where(total_count > 1, 1 - _MOMENTUM, 0.0)
        unbiased = moments * jnp.array([[1.0], [total_count / jnp.maximum(total_count - 1, 1)]])
        running.value += update_rate * (jax.lax.stop_gradient(unbiased) - running.value)
        return rows.reshape(x.shape)


def make_identity_value(name: str, channels: int) -> Any:
    """Returns the `[2, channels]` value of "affine" or "moments" that leaves inputs unchanged."""
    column = {"affine": [[1], [0]], "moments": [[0], [1]]}[name]
    return np.tile(np.array(column, np.float32), channels)


def _normalize(rows: Rows, affine: ChannelPair, moments: ChannelPair) -> Rows:
    gain = affine[:1] * jax.lax.rsqrt(moments[1:] + _EPSILON)
    return ((rows - moments[:1]) * gain + affine[1:]).astype(rows.dtype)


def _compute_mean(
    rows: Rows, row_weights: Float[Array, "rows 1"] | None
) -> Float[Array, "1 channels"]:
    if row_weights is None:
        return rows.mean(axis=0, keepdims=True, dtype=jnp.float32)
    return (row_weights * rows).sum(axis=0, keepdims=True)


@jax.custom_vjp
def _normalize_batch(
    rows: Rows, affine: ChannelPair, row_weights: Array | None
) -> tuple[Rows, ChannelPair]:
    mean = _compute_mean(rows, row_weights)
    moments = jnp.concatenate([mean, _compute_mean((rows - mean) ** 2, row_weights)])
    return _normalize(rows, affine, moments), moments


def _normalize_batch_fwd(
    rows: Rows, affine: ChannelPair, row_weights: Array | None
) -> tuple[tuple[Rows, ChannelPair], tuple]:
    normalized, moments = _normalize_batch(rows, affine, row_weights)
    return (normalized, moments), (rows, affine, row_weights, moments)


def _normalize_batch_bwd(
    residuals: tuple, cotangents: tuple[Rows, ChannelPair]
) -> tuple[Rows, ChannelPair, None]:
    """Computes the closed-form VJP, which needs two reductions where autodiff needs five."""
    rows, affine, row_weights, moments = residuals
    cotangent = cotangents[0].astype(jnp.float32)
    inverse_std = jax.lax.rsqrt(moments[1:] + _EPSILON)
    standardized = (rows - moments[:1]) * inverse_std
    sums = jnp.stack([(cotangent * standardized).sum(axis=0), cotangent.sum(axis=0)])
    moments_term = (standardized * sums[:1] + sums[1:]) * (
        1 / len(rows) if row_weights is None else row_weights
    )
    gradient = (cotangent - moments_term) * (affine[:1] * inverse_std)
    return gradient.astype(rows.dtype), sums, None


_normalize_batch.defvjp(_normalize_batch_fwd, _normalize_batch_bwd)
