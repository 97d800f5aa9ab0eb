"""Shape labels of object models, and mesh simplification."""

import hashlib
from collections.abc import Sequence

import numpy as np

from data_pipelines.annotations import Shape
from data_pipelines.shapes import (
    MAX_LABEL_FACES,
    cluster_vertices,
    generate_cell_sizes,
    normalize_vertices,
)
from data_pipelines.sources.rooms.objects import ObjectModel
from data_pipelines.sources.rooms.primitives import MeshPart, merge_parts
from relnet_jax.geometry.volumes.voxelization_numpy import voxelize


def compute_digest(*arrays: np.ndarray) -> str:
    """Returns the first 16 hexadecimal digits of the SHA-256 of the bytes of `arrays`."""
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def _decimate_part(part: MeshPart, cell_size: np.ndarray) -> MeshPart:
    vertices, faces, retained_faces = cluster_vertices(part.vertices, part.faces, cell_size)
    uvs = None if part.corner_uvs is None else part.corner_uvs[retained_faces]
    return part._replace(vertices=vertices, faces=faces, corner_uvs=uvs)


def simplify_parts(parts: Sequence[MeshPart], max_face_count: int) -> Sequence[MeshPart]:
    """Clusters vertices on the finest grid that leaves at most `max_face_count` faces."""
    candidate_cell_sizes, simplified_parts = generate_cell_sizes(merge_parts(parts)[0]), parts
    while sum(len(part.faces) for part in simplified_parts) > max_face_count:
        cell_size = next(candidate_cell_sizes)
        simplified_parts = [
            part for part in (_decimate_part(part, cell_size) for part in parts) if len(part.faces)
        ]
    return simplified_parts


def make_shape_label(model: ObjectModel) -> Shape:
    """Returns the simplified mesh and the voxels of `model`, scaled to the unit cube."""
    vertices, faces = merge_parts(simplify_parts(model.parts, MAX_LABEL_FACES))
    vertices = normalize_vertices(vertices).astype(np.float32)
    return Shape(
        name=f"{model.label}-{model.asset_digest or compute_digest(vertices)}",
        vertices=vertices,
        faces=faces.astype(np.int32),
        voxels=voxelize(normalize_vertices(model.vertices), model.faces),
    )
