"""ResNet, named as in torchvision so that its weights map one to one."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from relnet_jax.layers.blocks import Conv
from relnet_jax.layers.convolution import max_pool
from relnet_jax.layers.normalization import BatchNorm


def normalize_pixels(images: Array) -> Float[Array, "*batch 3"]:
    """Standardises RGB values by ImageNet's channel statistics.

    Args:
        images: `[..., 3]`, in [0, 255].

    Returns:
        Floats of the same shape, in the range that ImageNet weights expect.
    """
    shape = (1,) * (images.ndim - 1) + (3,)
    mean = jnp.array([0.485, 0.456, 0.406]).reshape(shape)
    return (images / 255.0 - mean) / jnp.array([0.229, 0.224, 0.225]).reshape(shape)


def _apply_conv_norm(
    x: Array, names: tuple[str, str], features: int, side: int, stride: int, train: bool
) -> Array:
    x = Conv(features, side, stride, name=names[0])(x)
    return BatchNorm(name=names[1])(x, train)


class BasicBlock(nn.Module):
    """The residual block of ResNet-18: two 3x3 convolutions."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = nn.relu(_apply_conv_norm(x, ("conv1", "bn1"), self.features, 3, self.stride, train))
        y = _apply_conv_norm(y, ("conv2", "bn2"), self.features, 3, 1, train)
        if self.stride > 1:
            names = "downsample_0", "downsample_1"
            x = _apply_conv_norm(x, names, self.features, 1, self.stride, train)
        return nn.relu(x + y)


class Bottleneck(nn.Module):
    """The residual block of ResNet-50. It outputs `4 * features` channels."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = nn.relu(_apply_conv_norm(x, ("conv1", "bn1"), self.features, 1, 1, train))
        y = nn.relu(_apply_conv_norm(y, ("conv2", "bn2"), self.features, 3, self.stride, train))
        y = _apply_conv_norm(y, ("conv3", "bn3"), 4 * self.features, 1, 1, train)
        if x.shape != y.shape:
            names = "downsample_0", "downsample_1"
            x = _apply_conv_norm(x, names, 4 * self.features, 1, self.stride, train)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """ResNet-18 by default, with one stage per entry of `widths`. Three stages give stride 16."""

    widths: Sequence[int] = (64, 128, 256, 512)
    blocks: Sequence[int] = (2, 2, 2, 2)
    block: type[BasicBlock | Bottleneck] = BasicBlock

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch height width 3"], train: bool
    ) -> Float[Array, "batch rows columns channels"]:
        # ReLU commutes with max pooling, and has a quarter of the elements after it.
        x = nn.relu(max_pool(_apply_conv_norm(x, ("conv1", "bn1"), self.widths[0], 7, 2, train)))
        for stage, width in enumerate(self.widths):
            for block in range(self.blocks[stage]):
                stride = 2 if stage > 0 and block == 0 else 1
                x = self.block(width, stride, name=f"layer{stage + 1}_{block}")(x, train)
        return x
