"""The backbones: the paper's two ResNet trunks, or DINOv2."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8
from ml_collections import ConfigDict, FrozenConfigDict

from relnet_jax.errors import InputError
from relnet_jax.layers import dinov2, pretrained
from relnet_jax.layers.resnet import ResNet, normalize_pixels
from relnet_jax.structures import BACKBONE_STRIDES, ImageFeatures

FINE_STRIDE = BACKBONE_STRIDES["resnet"]

Images = UInt8[Array, "batch height width 3"]
Weights = dict[str, np.ndarray]


def _resize_axis(images: Array, size: int, axis: int) -> Array:
    """Resizes linearly with antialiasing. Equals `jax.image.resize`, without its dense matrix."""
    length = images.shape[axis]
    radius = max(length / size, 1)
    centers = (np.arange(size) + 0.5) * length / size - 0.5
    taps = (
        np.floor(centers - radius).astype(int)
        + 1
        + np.arange(np.ceil(2 * radius), dtype=int)[:, None]
    )
    weights = np.maximum(1 - np.abs(taps - centers) / radius, 0) * (taps >= 0) * (taps < length)
    shape = [size if index == axis else 1 for index in range(images.ndim)]
    terms = [
        jnp.take(images, tap, axis, mode="clip") * weight.reshape(shape).astype(np.float32)
        for tap, weight in zip(taps, weights / weights.sum(axis=0), strict=True)
    ]
    return jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))


def _extract_resnet_features(
    config: FrozenConfigDict, images: Images, dtype: str, train: bool
) -> ImageFeatures:
    widths, blocks = config.widths, (config.blocks,) * 4
    rows, columns = config.coarse_size
    coarse_pixels = normalize_pixels(
        _resize_axis(_resize_axis(images, rows, axis=1), columns, axis=2)
    )
    pixels = normalize_pixels(images)
    fine = ResNet(widths[:3], blocks, name="fine")(pixels.astype(dtype), train)
    coarse = ResNet(widths, blocks, name="coarse")(coarse_pixels.astype(dtype), train)
    return ImageFeatures(fine, coarse.reshape(len(images), -1))


def _load_resnet_variables(config: ConfigDict, weights: Weights, template: Any) -> dict[str, Any]:
    trunks = {
        trunk: pretrained.convert_resnet_weights(
            {collection: tree[trunk] for collection, tree in template.items()},
            weights,
            config.weights,
        )
        for trunk in ("fine", "coarse")
    }
    return {
        collection: {trunk: variables[collection] for trunk, variables in trunks.items()}
        for collection in template
    }


def _extract_dinov2_features(
    config: FrozenConfigDict, images: Images, dtype: str, _: bool
) -> ImageFeatures:
    trunk = dinov2.DinoV2(config.dinov2.width, config.dinov2.layers, name="dinov2")
    return ImageFeatures(*trunk(normalize_pixels(images).astype(dtype)))


def _load_dinov2_variables(config: ConfigDict, weights: Weights, _: Any) -> dict[str, Any]:
    source = config.weights
    if "embeddings.register_tokens" in weights:
        raise InputError(f"{source}: a DINOv2 with registers, which this backbone does not support")
    try:
        params = dinov2.convert_dinov2_weights(weights, max(config.dinov2.layers))
    except KeyError as error:
        raise InputError(f"{source}: not this DINOv2's weights; {error} is missing") from error
    if (width := params["class_token"].shape[-1]) != config.dinov2.width:
        raise InputError(
            f"{source}: needs model.backbone.dinov2.width={width}, got {config.dinov2.width}"
        )
    return {"params": {"dinov2": params}}


class BackboneKind(NamedTuple):
    """An entry of `BACKBONES`.

    Attributes:
        features: Maps `(config.model.backbone, images, dtype, train)` to features. It is called
            inside a compact Linen module.
        variables: Maps `(config.model.backbone, pretrained_weights, random_variables)` to the
            initial variables.
    """

    features: Callable[[FrozenConfigDict, Images, str, bool], ImageFeatures]
    variables: Callable[[ConfigDict, Weights, Any], dict[str, Any]]


# Every key also needs an entry in `BACKBONE_STRIDES`.
BACKBONES = {
    "resnet": BackboneKind(_extract_resnet_features, _load_resnet_variables),
    "dinov2": BackboneKind(_extract_dinov2_features, _load_dinov2_variables),
}


class Backbone(nn.Module):
    """The backbone that `config.kind` selects, computing in `dtype`."""

    config: FrozenConfigDict
    dtype: str

    @nn.compact
    def __call__(self, images: Images, train: bool) -> ImageFeatures:
        return BACKBONES[self.config.kind].features(self.config, images, self.dtype, train)


def load_pretrained_backbone(variables: dict[str, Any], config: ConfigDict) -> dict[str, Any]:
    """Replaces a scene model's backbone variables by the weights that `config.weights` names.

    Args:
        variables: The scene model's variables. A DINOv2 is built from its weights alone, so its
            variables may be absent.
        config: `config.model.backbone`.

    Returns:
        A copy of `variables` with the pretrained backbone.

    Raises:
        InputError: If the weights are unavailable, are damaged or do not match `config`.
    """
    template = {
        collection: tree["backbone"] for collection, tree in variables.items() if "backbone" in tree
    }
    loaded = BACKBONES[config.kind].variables(
        config, pretrained.read_weights(config.weights), template
    )
    return variables | {
        collection: variables[collection] | {"backbone": tree}
        for collection, tree in loaded.items()
    }
