"""The result of decoding a mesh file, and what the formats' decoders share."""

import codecs
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

DEFAULT_COLOR = (0.4, 0.4, 0.4)

# Returns the content of a file that a mesh references by name, or None if it is unavailable.
type ResourceReader = Callable[[str], bytes | None]


class DecodedPart(NamedTuple):
    """Triangles with one material, in the frame and units of their file."""

    vertices: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]
    color: tuple[float, ...] = DEFAULT_COLOR  # Gamma-encoded RGB in [0, 1].
    texture: Image.Image | None = None
    corner_uvs: Float[np.ndarray, "faces 3 2"] | None = None  # v increases upwards.


def decode_text(content: bytes) -> str:
    """Decodes UTF-8 or UTF-16, without the byte order mark. Other bytes are preserved in names."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", "surrogateescape")


def check_indices(indices: np.ndarray, vertex_count: int) -> None:
    """Raises `ValueError` unless each of `indices` is an integer in `[0, vertex_count)`."""
    if not np.all((indices >= 0) & (indices < vertex_count) & (indices % 1 == 0)):
        raise ValueError(f"a face index is outside the range of its {vertex_count} vertices")
