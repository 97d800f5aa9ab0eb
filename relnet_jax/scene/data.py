"""The scene record that renderers and exporters consume."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, UInt8

from relnet_jax.errors import InputError
from relnet_jax.scene.provenance import Source

if TYPE_CHECKING:
    import trimesh

    from relnet_jax.structures import Poses

_PER_OBJECT_FIELDS = "scores", "boxes", "centers", "sizes", "rotations", "meshes", "center_stds"


@dataclass(frozen=True, eq=False, kw_only=True)
class SceneData:
    """The objects of one photo, in metres, in the camera frame (x right, y down, z forward).

    Attributes:
        photo: RGB pixels, possibly downscaled.
        photo_size: The `(width, height)` that `K` and `boxes` refer to, if `photo` is downscaled.
        K: Pinhole intrinsics, in pixels.
        intrinsics_source: The origin of `K`: "given", "exif" or "assumed".
        labels: Class name of each object.
        scores: Detection confidences.
        boxes: 2D boxes in pixel `xyxy`.
        centers: Cuboid centres.
        sizes: Full extents along the object's x, y (up) and z (front) axes.
        rotations: `camera_from_object` matrices.
        meshes: Shapes in the object frame, normalised to `[-0.5, 0.5]³` and scaled by `sizes` on
            use. None denotes a cuboid without a shape, whose front is unknown.
        center_stds: Standard deviations of `centers`, if the model predicts them.
        unary: Per-object poses before the relations are combined, as NumPy arrays.
        depth: Depth along z, covering the entire photo.
        normals: Unit normals in the camera frame, covering the entire photo.
        source: Provenance to store in JSON and PNG exports.

    Raises:
        ValueError: A per-object field differs in length from `labels`.
        InputError: A per-object array contains NaN or infinity.
    """

    photo: UInt8[np.ndarray, "height width 3"] = field(repr=False)
    photo_size: tuple[int, int] | None = None
    K: Float[np.ndarray, "3 3"]
    intrinsics_source: str
    labels: Sequence[str]
    scores: Float[np.ndarray, " objects"]
    boxes: Float[np.ndarray, "objects 4"]
    centers: Float[np.ndarray, "objects 3"]
    sizes: Float[np.ndarray, "objects 3"]
    rotations: Float[np.ndarray, "objects 3 3"]
    meshes: Sequence[trimesh.Trimesh | None] = field(repr=False)
    center_stds: Float[np.ndarray, "objects 3"] | None = None
    unary: Poses | None = None
    depth: Float[np.ndarray, "rows columns"] | None = field(default=None, repr=False)
    normals: Float[np.ndarray, "rows columns 3"] | None = field(default=None, repr=False)
    source: Source | None = None

    def __post_init__(self) -> None:
        fields = {name: getattr(self, name) for name in _PER_OBJECT_FIELDS}
        if self.unary is not None:
            fields |= {f"unary.{name}": values for name, values in self.unary._asdict().items()}
        for name, values in fields.items():
            if values is None:
                continue
            if len(values) != len(self.labels):
                raise ValueError(
                    f"{name} has length {len(values)}, but labels has length {len(self.labels)}"
                )
            if name != "meshes" and not np.isfinite(values).all():
                raise InputError(f"the scene's {name} are not all finite")

    @property
    def width(self) -> int:
        """Width of the original photo, in pixels."""
        return self.photo_size[0] if self.photo_size else self.photo.shape[1]

    @property
    def height(self) -> int:
        """Height of the original photo, in pixels."""
        return self.photo_size[1] if self.photo_size else self.photo.shape[0]
