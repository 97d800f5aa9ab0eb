"""Building blocks of the heads. A block computes in the dtype of its input.

The `apply_*` functions create submodules, so they must be called inside a compact Linen module.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from relnet_jax.layers.convolution import convolve
from relnet_jax.layers.initializers import init_normal
from relnet_jax.layers.normalization import BatchNorm


def apply_norm_relu(x: Array, train: bool, counts: Array | None) -> Array:
    """Applies BatchNorm, then leaky ReLU with slope 0.2.

    Args:
        x: Activations, `[..., channels]`.
        train: Whether to use and update batch statistics.
        counts: Multiplicity of each entry along the leading axes, as in `BatchNorm`.

    Returns:
        Activations with the shape and dtype of `x`.
    """
    return nn.leaky_relu(BatchNorm()(x, train, counts), 0.2)


def apply_output_dense(x: Array, features: int, name: str | None = None) -> Array:
    """Applies a linear output layer, always in float32.

    Args:
        x: Activations, `[..., inputs]`.
        features: Number of output channels.
        name: Linen name of the layer. None numbers it automatically.

    Returns:
        Float32 outputs, `[..., features]`.
    """
    return nn.Dense(features, kernel_init=init_normal, name=name)(x.astype(jnp.float32))


def apply_dense(x: Array, features: int) -> Array:
    """Applies a hidden linear layer.

    Args:
        x: Activations, `[..., inputs]`.
        features: Number of output channels.

    Returns:
        Outputs in the dtype of `x`, `[..., features]`.
    """
    return nn.Dense(features, dtype=x.dtype, kernel_init=init_normal)(x)


def standardize(x: Array) -> Array:
    """Applies LayerNorm without scale and bias, which the next linear layer makes redundant.

    Args:
        x: Activations, `[..., channels]`.

    Returns:
        `x` with zero mean and unit variance over its last axis.
    """
    return jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-6).astype(x.dtype)


def depth_to_space(x: Array, factor: int) -> Array:
    """Rearranges channels into spatial blocks (pixel shuffle), for maps or volumes.

    Args:
        x: `[batch, *spatial, factor ** rank * channels]`, with `rank` spatial axes.
        factor: Upsampling factor along every spatial axis.

    Returns:
        `[batch, *(factor * spatial), channels]`.
    """
    batch_size, *spatial_shape, _ = x.shape
    rank = len(spatial_shape)
    permutation = [axis for outer in range(1, rank + 1) for axis in (outer, outer + rank)]
    x = x.reshape(batch_size, *spatial_shape, *[factor] * rank, -1).transpose(
        0, *permutation, 2 * rank + 1
    )
    return x.reshape(batch_size, *(size * factor for size in spatial_shape), -1)


class ResidualLayers(nn.Module):
    """Residual MLP blocks. LayerNorm lets photos of different data sets share a batch."""

    depth: int
    dropout: float

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch width"], train: bool
    ) -> Float[Array, "*batch width"]:
        for _ in range(self.depth):
            hidden = nn.gelu(apply_dense(standardize(x), 2 * x.shape[-1]))
            x += apply_dense(nn.Dropout(self.dropout)(hidden, not train), x.shape[-1])
        return standardize(x)


class DenseLayers(nn.Module):
    """Repeats linear, BatchNorm and leaky ReLU. BatchNorm makes a bias redundant."""

    width: int
    depth: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch inputs"], train: bool, counts: Shaped[Array, "..."] | None
    ) -> Float[Array, "*batch width"]:
        for _ in range(self.depth):
            x = nn.Dense(self.width, use_bias=False, dtype=x.dtype, kernel_init=init_normal)(x)
            x = apply_norm_relu(x, train, counts)
        return x


class Conv(nn.Module):
    """A convolution over the `dims` axes before the last, padded by half its kernel `side`."""

    features: int
    side: int = 3
    stride: int = 1
    dims: int = 2

    @nn.compact
    def __call__(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        shape = (*[self.side] * self.dims, x.shape[-1], self.features)
        kernel = self.param("kernel", init_normal, shape).astype(x.dtype)
        batch_shape = x.shape[: -self.dims - 1]
        y = convolve(x.reshape(-1, *x.shape[len(batch_shape) :]), kernel, self.stride)
        return y.reshape(*batch_shape, *y.shape[1:])
