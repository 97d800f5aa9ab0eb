"""Encodes a scene as JSON."""

import json
from typing import Any

import numpy as np

from relnet_jax.scene.data import SceneData

FORMAT_VERSION = 1
# Maps each key of an object's entry to the `SceneData` field and its per-object shape.
OBJECT_ARRAYS: dict[str, tuple[str, tuple[int, ...]]] = {
    "score": ("scores", ()),
    "box": ("boxes", (4,)),
    "center": ("centers", (3,)),
    "size": ("sizes", (3,)),
    "rotation": ("rotations", (3, 3)),
    "center_std": ("center_stds", (3,)),
}


def encode_json(scene: SceneData) -> bytes:
    """Encodes the provenance, camera and object poses of `scene`, without pixels or meshes."""
    document = {
        "format_version": FORMAT_VERSION,
        **({"source": scene.source._asdict()} if scene.source else {}),
        **serialize_camera(scene),
        "objects": [serialize_object(scene, index) for index in range(len(scene.labels))],
    }
    return (json.dumps(document, indent=1, allow_nan=False) + "\n").encode()


def serialize_camera(scene: SceneData) -> dict[str, Any]:
    """Returns the photo size and the intrinsics as JSON values."""
    return {
        "width": scene.width,
        "height": scene.height,
        "K": scene.K.tolist(),
        "intrinsics_source": scene.intrinsics_source,
    }


def serialize_object(scene: SceneData, index: int) -> dict[str, Any]:
    """Returns the JSON entry of object `index`, omitting the fields that are None."""
    arrays = {key: getattr(scene, name) for key, (name, _) in OBJECT_ARRAYS.items()}
    return {"label": scene.labels[index]} | {
        key: np.asarray(values)[index].tolist()
        for key, values in arrays.items()
        if values is not None
    }
