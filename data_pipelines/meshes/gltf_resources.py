"""Resolves the buffers, base colors and textures that a glTF 2 document references."""

import base64
import io
import json
import struct
import urllib.parse
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from data_pipelines.meshes.parts import DecodedPart, ResourceReader

_GLB_HEADER = struct.Struct("<4s8xI4x")  # The magic number and the JSON chunk's length.
_CHUNK_HEADER_BYTES = 8


class GltfResources:
    """A `.gltf` or `.glb` file. Its methods raise built-in exceptions on malformed content.

    Attributes:
        document: The parsed JSON.
    """

    def __init__(self, content: bytes, read_resource: ResourceReader) -> None:
        self._read_resource = read_resource
        self._buffers: dict[int, bytes] = {}
        self._textures: dict[int, Image.Image | None] = {}
        self._binary_chunk = b""
        if content.startswith(b"glTF"):
            json_end = _GLB_HEADER.size + _GLB_HEADER.unpack_from(content)[1]
            self._binary_chunk = content[json_end + _CHUNK_HEADER_BYTES :]
            content = content[_GLB_HEADER.size : json_end].rstrip(b"\0")
        self.document: dict[str, Any] = json.loads(content)

    def read_buffer(self, buffer_index: int) -> bytes:
        """Returns a buffer's content. Raises `ValueError` if its file is unavailable."""
        if buffer_index not in self._buffers:
            uri = self.document["buffers"][buffer_index].get("uri")
            content = self._binary_chunk if uri is None else self._read_uri(uri)
            if content is None:
                raise ValueError(f"its buffer {uri!r} is missing, or is outside its directory")
            self._buffers[buffer_index] = content
        return self._buffers[buffer_index]

    def add_material(
        self,
        part: DecodedPart,
        primitive: dict[str, Any],
        colors: Float[np.ndarray, "vertices 4"] | None,
        uvs: Float[np.ndarray, "vertices uv_width"] | None,
    ) -> DecodedPart:
        """Returns `part` with the base color and texture of `primitive`. In `uvs`, v is upwards."""
        if "material" not in primitive and colors is None:
            return part
        factor, reference = _get_base_color(self.document, primitive)
        linear_color = np.array(factor[:3]) * (1 if colors is None else np.median(colors[:, :3], 0))
        part = part._replace(
            color=tuple(np.sqrt(np.nan_to_num(linear_color).clip(0, 1)).reshape(3))
        )
        if not reference or uvs is None:
            return part
        if reference["index"] not in self._textures:
            self._textures[reference["index"]] = self._open_texture(reference["index"])
        if (texture := self._textures[reference["index"]]) is None:
            return part
        transform = _get_texture_transform(reference)
        cosine, sine = np.cos(angle := transform.get("rotation", 0)), np.sin(angle)
        uvs = _flip_v(uvs[:, :2]) * transform.get("scale", 1) @ [[cosine, -sine], [sine, cosine]]
        uvs = _flip_v(uvs + transform.get("offset", 0))
        return part._replace(texture=texture, corner_uvs=uvs[part.faces])

    def _read_uri(self, uri: str) -> bytes | None:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        return self._read_resource(urllib.parse.unquote(uri)) or self._read_resource(uri)

    def _open_texture(self, texture_index: int) -> Image.Image | None:
        """Opens an image lazily. Returns None if it is missing, or in a format such as KTX2."""
        texture = self.document["textures"][texture_index]
        source = texture.get("extensions", {}).get("EXT_texture_webp", texture).get("source")
        if source is None:
            return None
        image = self.document["images"][source]
        if "uri" in image:
            content = self._read_uri(image["uri"])
        else:
            view = self.document["bufferViews"][image["bufferView"]]
            start = view.get("byteOffset", 0)
            content = self.read_buffer(view["buffer"])[start : start + view["byteLength"]]
        try:
            return Image.open(io.BytesIO(content or b""))
        except (OSError, Image.DecompressionBombError):
            return None


def get_uv_attribute_name(document: dict[str, Any], primitive: dict[str, Any]) -> str:
    """Returns the attribute that maps the base color texture of `primitive`."""
    _, reference = _get_base_color(document, primitive)
    return f"TEXCOORD_{(reference | _get_texture_transform(reference)).get('texCoord', 0)}"


def _get_base_color(
    document: dict[str, Any], primitive: dict[str, Any]
) -> tuple[list[float], dict[str, Any]]:
    """Returns the linear color factor, and the texture reference, which may be empty."""
    material = document["materials"][primitive["material"]] if "material" in primitive else {}
    fields = material.get("pbrMetallicRoughness", {}) | material.get("extensions", {}).get(
        "KHR_materials_pbrSpecularGlossiness", {}
    )
    factor = fields.get("diffuseFactor", fields.get("baseColorFactor", [1] * 3))
    return factor, fields.get("diffuseTexture", fields.get("baseColorTexture", {}))


def _get_texture_transform(reference: dict[str, Any]) -> dict[str, Any]:
    return reference.get("extensions", {}).get("KHR_texture_transform", {})


def _flip_v(uvs: np.ndarray) -> np.ndarray:
    """Converts between glTF's downward v and the upward v of Assimp and `DecodedPart`."""
    return uvs * [1, -1] + [0, 1]
