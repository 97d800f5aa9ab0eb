"""DINOv2 (Oquab et al., 2023), as a frozen backbone.

LayerNorm's scale and bias, and the layer scales, are folded into the adjacent linear layers when
the weights are converted.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from relnet_jax.layers.attention import compute_attention
from relnet_jax.layers.blocks import standardize
from relnet_jax.layers.initializers import init_normal

PATCH_SIZE = 14
_TRAINED_GRID_SIDE = 37
_HEAD_WIDTH = 64


def _make_bicubic_matrix(size: int) -> Float[np.ndarray, "size trained"]:
    """Returns PyTorch's bicubic resampling matrix. JAX's differs in its coefficient and border."""
    centers = (np.arange(size) + 0.5) * _TRAINED_GRID_SIDE / size - 0.5
    taps = np.floor(centers).astype(int)[:, None] + np.arange(-1, 3)
    distance, a = np.abs(taps - centers[:, None]), -0.75
    weights = np.where(
        distance <= 1,
        (a + 2) * distance**3 - (a + 3) * distance**2 + 1,
        a * (distance - 1) * (distance - 2) ** 2,
    )
    samples = np.eye(_TRAINED_GRID_SIDE)[taps.clip(0, _TRAINED_GRID_SIDE - 1)]
    return np.einsum("st,stg->sg", weights, samples).astype(np.float32)


class Block(nn.Module):
    """A pre-norm transformer block."""

    @nn.compact
    def __call__(self, x: Float[Array, "batch tokens width"]) -> Float[Array, "batch tokens width"]:
        def project(name: str, inputs: Array, expansion: int = 1) -> Array:
            width = expansion * x.shape[-1]
            return nn.Dense(width, dtype=x.dtype, kernel_init=init_normal, name=name)(inputs)

        normalized = standardize(x)
        queries, keys, values = (project(name, normalized) for name in ("query", "key", "value"))
        x += project(
            "attended", compute_attention(queries, keys, values, max(x.shape[-1] // _HEAD_WIDTH, 1))
        )
        hidden = project("widen", standardize(x), 4)
        return x + project("narrow", hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2)


class DinoV2(nn.Module):
    """A vision transformer that outputs intermediate layers."""

    width: int
    layers: Sequence[int]  # One-based indices of the layers to output.

    @nn.compact
    def __call__(
        self, pixels: Float[Array, "batch height width 3"]
    ) -> tuple[Float[Array, "batch rows columns channels"], Float[Array, "batch channels"]]:
        """Returns the patch and class tokens of `layers`, standardised and concatenated."""
        batch = len(pixels)
        rows = pixels.shape[1] // PATCH_SIZE
        columns = pixels.shape[2] // PATCH_SIZE
        patches = pixels.reshape(batch, rows, PATCH_SIZE, columns, -1).swapaxes(2, 3)
        embed = nn.Dense(self.width, kernel_init=init_normal, name="patches")
        x = embed(patches.reshape(batch, rows * columns, -1))
        positions = self.param(
            "positions", init_normal, (_TRAINED_GRID_SIDE, _TRAINED_GRID_SIDE, self.width)
        )
        x += jnp.einsum(
            "yi,ijc,xj->yxc", _make_bicubic_matrix(rows), positions, _make_bicubic_matrix(columns)
        ).reshape(x[:1].shape)
        class_token = self.param("class_token", init_normal, (1, 1, self.width))
        x = jnp.concatenate([class_token.repeat(batch, axis=0), x], axis=1).astype(pixels.dtype)
        outputs = []
        for layer in range(1, max(self.layers) + 1):
            x = Block(name=f"layer_{layer}")(x)
            if layer in self.layers:
                outputs.append(standardize(x))
        tokens = jnp.concatenate(outputs, axis=-1)
        return tokens[:, 1:].reshape(batch, rows, columns, -1), tokens[:, 0]


def convert_dinov2_weights(weights: Mapping[str, np.ndarray], depth: int) -> dict[str, Any]:
    """Converts Hugging Face's DINOv2 weights.

    Args:
        weights: Tensors by PyTorch name.
        depth: Number of leading layers to convert.

    Returns:
        The `params` collection of `DinoV2`.

    Raises:
        KeyError: If `weights` lacks a tensor.
    """

    def convert_block(prefix: str) -> dict[str, Any]:
        def fold_preceding_norm(name: str, norm: str) -> dict[str, np.ndarray]:
            matrix, bias = weights[f"{prefix}{name}.weight"], weights[f"{prefix}{name}.bias"]
            gain, shift = weights[f"{prefix}{norm}.weight"], weights[f"{prefix}{norm}.bias"]
            return {"kernel": (matrix * gain).T, "bias": bias + matrix @ shift}

        def fold_following_scale(name: str, scale: str) -> dict[str, np.ndarray]:
            matrix, bias = weights[f"{prefix}{name}.weight"], weights[f"{prefix}{name}.bias"]
            gain = weights[f"{prefix}{scale}.lambda1"]
            return {"kernel": matrix.T * gain, "bias": bias * gain}

        projections = "query", "key", "value"
        return {
            name: fold_preceding_norm(f"attention.attention.{name}", "norm1")
            for name in projections
        } | {
            "attended": fold_following_scale("attention.output.dense", "layer_scale1"),
            "widen": fold_preceding_norm("mlp.fc1", "norm2"),
            "narrow": fold_following_scale("mlp.fc2", "layer_scale2"),
        }

    positions = weights["embeddings.position_embeddings"]
    projection = weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
    return {
        "patches": {
            "kernel": projection.reshape(-1, projection.shape[-1]),
            "bias": weights["embeddings.patch_embeddings.projection.bias"],
        },
        "positions": positions[0, 1:].reshape(_TRAINED_GRID_SIDE, _TRAINED_GRID_SIDE, -1),
        "class_token": weights["embeddings.cls_token"] + positions[:, :1],
    } | {f"layer_{layer + 1}": convert_block(f"encoder.layer.{layer}.") for layer in range(depth)}
