"""DETR with a ResNet-50 (Carion et al., 2020), for prediction."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from relnet_jax.layers import pretrained
from relnet_jax.layers.attention import compute_attention
from relnet_jax.layers.resnet import Bottleneck, ResNet, normalize_pixels

_WIDTH = 256
_HIDDEN_WIDTH = 2048
_HEAD_COUNT = 8
_LAYER_COUNT = 6
_QUERY_COUNT = 100
_CLASS_COUNT = 92

Tokens = Float[Array, "batch tokens width"]


def _make_sine_positions(rows: int, columns: int) -> Float[np.ndarray, "1 cells width"]:
    phases = (np.indices((rows, columns)).reshape(2, -1).T + 1) / [rows, columns] * 2 * np.pi
    angles = phases[..., None] / 10_000 ** np.linspace(0, 1, _WIDTH // 4, endpoint=False)
    encoding = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    return encoding.reshape(1, -1, _WIDTH).astype(np.float32)


def _apply_layer_norm(x: Tokens, name: str) -> Tokens:
    return nn.LayerNorm(epsilon=1e-5, name=name)(x)


class Attention(nn.Module):
    """Multi-head attention with its input and output projections."""

    @nn.compact
    def __call__(self, queries: Tokens, keys: Tokens, values: Tokens) -> Tokens:
        def project(x: Tokens, name: str) -> Tokens:
            return nn.Dense(_WIDTH, name=f"{name}_proj")(x)

        attended = compute_attention(
            project(queries, "q"), project(keys, "k"), project(values, "v"), _HEAD_COUNT
        )
        return project(attended, "out")


class TransformerLayer(nn.Module):
    """An encoder layer, or a decoder layer if `memory` holds the encoder's keys and values."""

    @nn.compact
    def __call__(self, x: Tokens, positions: Any, memory: tuple[Tokens, Tokens] | None) -> Tokens:
        with_positions = x + positions
        x = _apply_layer_norm(
            x + Attention(name="self_attn")(with_positions, with_positions, x),
            "self_attn_layer_norm",
        )
        if memory:
            x += Attention(name="encoder_attn")(x + positions, *memory)
            x = _apply_layer_norm(x, "encoder_attn_layer_norm")
        hidden = nn.relu(nn.Dense(_HIDDEN_WIDTH, name="fc1")(x))
        return _apply_layer_norm(x + nn.Dense(_WIDTH, name="fc2")(hidden), "final_layer_norm")


class Detr(nn.Module):
    """The detector, with Hugging Face's parameter names."""

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"]
    ) -> tuple[Float[Array, "batch queries classes"], Float[Array, "batch queries 4"]]:
        """Returns COCO id probabilities and `xyxy` boxes, as fractions of the image size."""
        trunk = ResNet(blocks=(3, 4, 6, 3), block=Bottleneck, name="trunk")
        maps = nn.Conv(_WIDTH, (1, 1), name="input_projection")(
            trunk(normalize_pixels(images), False)
        )
        encoded = maps.reshape(len(maps), -1, _WIDTH)
        positions = _make_sine_positions(*maps.shape[1:3])
        for index in range(_LAYER_COUNT):
            encoded = TransformerLayer(name=f"encoder_{index}")(encoded, positions, None)

        queries = self.param("queries", nn.initializers.zeros, (1, _QUERY_COUNT, _WIDTH))
        x = jnp.zeros((len(maps), _QUERY_COUNT, _WIDTH))
        for index in range(_LAYER_COUNT):
            x = TransformerLayer(name=f"decoder_{index}")(
                x, queries, (encoded + positions, encoded)
            )
        x = _apply_layer_norm(x, "decoder_norm")
        probabilities = nn.softmax(nn.Dense(_CLASS_COUNT, name="class_labels_classifier")(x))
        for index in range(2):
            x = nn.relu(nn.Dense(_WIDTH, name=f"boxes_{index}")(x))
        centers, sizes = jnp.split(nn.sigmoid(nn.Dense(4, name="boxes_2")(x)), 2, axis=-1)
        return probabilities, jnp.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def convert_detr_weights(weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Converts Hugging Face's DETR weights.

    Args:
        weights: Tensors by PyTorch name.

    Returns:
        The Linen variables of `Detr`.

    Raises:
        KeyError: If `weights` lacks DETR's query embeddings.
    """
    renames = {
        "model.backbone.conv_encoder.model": "trunk",
        "model.decoder.layernorm": "decoder_norm",
        "bbox_predictor.layers": "boxes",
        "coder.layers": "coder",
        "model.": "",
    }

    def rename_tensor(name: str) -> str:
        for old, new in renames.items():
            name = name.replace(old, new)
        return name

    variables = pretrained.linen_variables({rename_tensor(name): x for name, x in weights.items()})
    variables["params"]["queries"] = (
        variables["params"].pop("query_position_embeddings")["kernel"].T[None]
    )
    return variables
