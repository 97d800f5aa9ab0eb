"""Encodes a scene as a self-contained HTML page that embeds the glTF, photo and viewer."""

import base64
import gzip
import io
import json
import math
import statistics
import string
from pathlib import Path
from typing import Any

import numpy as np

from relnet_jax.scene.data import SceneData
from relnet_jax.scene.exporters.gltf import encode_glb
from relnet_jax.scene.exporters.json_export import serialize_camera, serialize_object
from relnet_jax.scene.meshes import PosedMesh, get_posed_meshes
from relnet_jax.scene.rendering.overlay import resize_photo
from relnet_jax.scene.rendering.palette import FOREGROUND, Color, get_object_color
from relnet_jax.scene.rendering.shading import LIGHT_DIRECTION_ROOM
from relnet_jax.scene.room_frame import estimate_room_from_camera

_VIEWER_DIRECTORY = Path(__file__).parents[1] / "viewer"
# Limiting the area rather than the longer side preserves the detail of panoramas.
MAX_PHOTO_PIXELS = 2_000_000
# Every GPU supports textures of this size.
_MAX_PHOTO_SIDE_PX = 4096
# Half-width of a normal distribution's central 90% interval, in standard deviations.
_Z_SCORE_90 = statistics.NormalDist().inv_cdf(0.95)


def encode_html(scene: SceneData) -> bytes:
    """Encodes `scene` as a UTF-8 page that makes no network requests."""
    page = string.Template(_read_viewer_file("page.html")).substitute(
        style=_read_viewer_file("page.css"),
        license=_read_viewer_file("three/LICENSE"),
        modules=json.dumps({"imports": _build_import_map()}, indent=1),
        # Escaping "<" prevents a label from closing the script element.
        scene=json.dumps(_serialize_scene(scene), allow_nan=False).replace("<", r"\u003c"),
        model=_encode_base64(gzip.compress(encode_glb(scene), compresslevel=1, mtime=0)),
        photo=f"data:image/jpeg;base64,{_encode_base64(_encode_photo(scene))}",
    )
    return page.encode()


def _serialize_scene(scene: SceneData) -> dict[str, Any]:
    return serialize_camera(scene) | {
        "room_from_camera": estimate_room_from_camera(scene).tolist(),
        "light_direction": LIGHT_DIRECTION_ROOM.tolist(),
        "foreground_color": _format_css_color(FOREGROUND),
        "objects": [
            _serialize_viewer_object(scene, index, posed_mesh)
            for index, posed_mesh in enumerate(get_posed_meshes(scene))
        ],
    }


def _serialize_viewer_object(scene: SceneData, index: int, posed_mesh: PosedMesh) -> dict[str, Any]:
    """Extends the JSON entry of object `index` with the fields that only the viewer reads."""
    entry = serialize_object(scene, index) | {"color": _format_css_color(get_object_color(index))}
    if posed_mesh.mesh is not None:
        entry["front_arrow"] = posed_mesh.compute_front_arrow().tolist()
    if scene.center_stds is not None:
        entry["center_margin"] = (_Z_SCORE_90 * scene.center_stds[index]).tolist()
    if scene.unary is not None:
        center, size, rotation = (np.asarray(values)[index].tolist() for values in scene.unary)
        entry["unary"] = {"center": center, "size": size, "rotation": rotation}
    return entry


def _build_import_map() -> dict[str, str]:
    """Maps each module specifier to a data URL of its source, so that no bundler is needed."""
    paths = {f"viewer/{path.name}": path for path in sorted(_VIEWER_DIRECTORY.glob("*.js"))}
    paths["three"] = _VIEWER_DIRECTORY / "three/three.min.js"
    return {
        specifier: f"data:text/javascript;base64,{_encode_base64(path.read_bytes())}"
        for specifier, path in paths.items()
    }


def _encode_photo(scene: SceneData) -> bytes:
    """Encodes the photo as a JPEG within `MAX_PHOTO_PIXELS` and `_MAX_PHOTO_SIDE_PX`."""
    scale = min(
        1,
        math.sqrt(MAX_PHOTO_PIXELS / (scene.width * scene.height)),
        _MAX_PHOTO_SIDE_PX / max(scene.width, scene.height),
    )
    width, height = (max(1, int(scale * side)) for side in (scene.width, scene.height))
    stream = io.BytesIO()
    resize_photo(scene, (width, height)).save(stream, "JPEG", quality=85)
    return stream.getvalue()


def _read_viewer_file(relative_path: str) -> str:
    return (_VIEWER_DIRECTORY / relative_path).read_text(encoding="utf-8")


def _format_css_color(color: Color) -> str:
    return f"#{bytes(color).hex()}"


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
