"""Reads a scene from its JSON export, in every released format version."""

from typing import Any

import numpy as np

from relnet_jax.errors import translate_read_errors
from relnet_jax.files import PathLike, check_version, read_json
from relnet_jax.scene.exporters.json_export import FORMAT_VERSION, OBJECT_ARRAYS
from relnet_jax.scene.provenance import parse_source
from relnet_jax.scene.scene import Scene

_REQUIRED_KEYS = "width", "height", "K", "intrinsics_source", "objects"
_PLACEHOLDER_GRAY = 128


def read_scene(path: PathLike) -> Scene:
    """Reads a `.json` export.

    Args:
        path: The file that `Scene.export` wrote.

    Returns:
        The scene. JSON stores neither pixels nor shapes, so `photo` is one grey pixel and every
        entry of `meshes` is None.

    Raises:
        InputError: The file is missing, damaged, or of a newer format version.
    """
    document = check_version(read_json(path), path, "scene", FORMAT_VERSION, _REQUIRED_KEYS)
    with translate_read_errors(path, "scene"):
        entries, photo_size = document["objects"], (document["width"], document["height"])
        if not all(type(side) is int and side > 0 for side in photo_size):
            raise ValueError(f"width and height must be positive integers, got {photo_size}")
        if not isinstance(entries, list) or any(type(item["label"]) is not str for item in entries):
            raise ValueError("objects must be a list of entries whose label is a string")
        has_stds = any("center_std" in entry for entry in entries)
        arrays: dict[str, Any] = {
            name: np.reshape([_parse_array(entry, key, shape) for entry in entries], (-1, *shape))
            for key, (name, shape) in OBJECT_ARRAYS.items()
            if key != "center_std" or has_stds
        }
        return Scene(
            photo=np.full((1, 1, 3), _PLACEHOLDER_GRAY, np.uint8),
            photo_size=photo_size,
            K=_parse_array(document, "K", (3, 3)),
            intrinsics_source=document["intrinsics_source"],
            labels=[entry["label"] for entry in entries],
            meshes=[None] * len(entries),
            source=parse_source(document),
            **arrays,
        )


def _parse_array(entry: dict[str, Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    values = np.array(entry[key], np.float64)
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(f"{key} must be finite and of shape {list(shape)}")
    return values
