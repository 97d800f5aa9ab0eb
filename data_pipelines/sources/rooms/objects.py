"""The geometry of one furniture or clutter object, in its object frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from data_pipelines.sources.rooms.primitives import MeshPart, merge_parts
from data_pipelines.sources.rooms.priors import Size
from relnet_jax.structures import Symmetry

Bounds = Float[np.ndarray, "*boxes 2 3"]  # The minimum corner, then the maximum corner.


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """A mesh in metres, standing on y = 0, centred on the y axis and facing +z.

    Clutter has a `label` of None. Several `ObjectInstance`s may reference one model.
    """

    parts: Sequence[MeshPart]  # For faces and materials; positions come from `vertices`.
    vertices: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]
    size: Size
    part_bounds: Bounds  # One collision box per part, so that a chair fits under a table.
    label: str | None
    symmetry: Symmetry
    support_bounds: Bounds | None  # The box whose top face can support other objects.
    light_position: Float[np.ndarray, "3"] | None  # Set if the object emits light.
    asset_digest: str | None  # The source asset's geometry digest; None if procedural.


def assemble_model(
    parts: Sequence[MeshPart],
    label: str | None = None,
    symmetry: Symmetry = Symmetry.NONE,
    support_part: MeshPart | None = None,
    light_position: Sequence[float] | None = None,
    asset_digest: str | None = None,
) -> ObjectModel:
    """Merges parts into a model whose origin is the bottom centre of their bounding box.

    Args:
        parts: The meshes, in metres, with +y up and +z front.
        label: The class name, or None for unlabelled objects.
        symmetry: The rotational symmetry about y.
        support_part: A mesh whose bounding box supports other objects, in the frame of `parts`.
        light_position: The position of the object's point light, `[3]`, in the frame of `parts`.
        asset_digest: The geometry digest of the asset that `parts` come from.

    Returns:
        The model, with all positions relative to its origin.
    """
    vertices, faces = merge_parts(parts)
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    origin = (low + high) / 2 * [1, 0, 1] + low * [0, 1, 0]
    vertices = vertices - origin
    vertex_offsets = np.cumsum([0] + [len(part.vertices) for part in parts[:-1]])
    part_bounds = np.stack(
        [extremum.reduceat(vertices, vertex_offsets) for extremum in (np.minimum, np.maximum)],
        axis=1,
    )
    support_bounds = None
    if support_part is not None:
        support_bounds = (
            np.array([support_part.vertices.min(0), support_part.vertices.max(0)]) - origin
        )
    return ObjectModel(
        parts=parts,
        vertices=vertices,
        faces=faces,
        size=high - low,
        part_bounds=part_bounds,
        label=label,
        symmetry=symmetry,
        support_bounds=support_bounds,
        light_position=None if light_position is None else np.array(light_position) - origin,
        asset_digest=asset_digest,
    )
