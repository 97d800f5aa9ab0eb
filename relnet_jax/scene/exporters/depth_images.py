"""Encodes a scene's depth and normal maps as PNG files."""

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from relnet_jax.scene.data import SceneData
from relnet_jax.scene.provenance import encode_tagged_png
from relnet_jax.scene.rendering.depth_maps import colorize_depth, concatenate_panels


def encode_depth(scene: SceneData) -> bytes:
    """Encodes `scene.depth` as a 16-bit PNG of millimetres, clipped to [1, 65535]."""
    assert scene.depth is not None
    depth_mm = np.round(scene.depth * 1000).clip(1, 65535).astype(np.uint16)
    return encode_tagged_png(Image.fromarray(depth_mm), scene.source)


def encode_normals(scene: SceneData) -> bytes:
    """Encodes `scene.normals` as an RGB PNG of `127 * normal + 128`, in the camera frame."""
    assert scene.normals is not None
    return encode_tagged_png(Image.fromarray(_quantize_normals(scene.normals)), scene.source)


def encode_preview(scene: SceneData) -> bytes:
    """Encodes the photo, the colourised depth and the normals side by side as a PNG."""
    assert scene.depth is not None and scene.normals is not None
    photo = np.asarray(Image.fromarray(scene.photo).resize(scene.depth.shape[::-1], reducing_gap=3))
    # Conventional normal map colours have y up and z towards the viewer.
    normals = _quantize_normals(scene.normals * [1, -1, -1])
    preview = concatenate_panels(photo, colorize_depth(scene.depth), normals)
    return encode_tagged_png(preview, scene.source)


def _quantize_normals(
    normals: Float[np.ndarray, "rows columns 3"],
) -> UInt8[np.ndarray, "rows columns 3"]:
    return np.round(normals * 127 + 128).astype(np.uint8)
