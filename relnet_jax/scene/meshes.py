"""Object geometry in the unit cube, and its transformation to the camera frame."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from relnet_jax.geometry.transforms.cuboids import FACE_CORNERS, UNIT_CORNERS
from relnet_jax.scene.data import SceneData

if TYPE_CHECKING:
    import trimesh

_CUBOID_TRIANGLES = FACE_CORNERS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
_MAX_ARROW_LENGTH_M = 0.14


class PosedMesh(NamedTuple):
    """One object's shape and pose, in the conventions of `SceneData`."""

    mesh: trimesh.Trimesh | None
    center: Float[np.ndarray, "3"]
    size: Float[np.ndarray, "3"]
    rotation: Float[np.ndarray, "3 3"]

    def get_unit_geometry(
        self,
    ) -> tuple[Float[np.ndarray, "vertices 3"], Int[np.ndarray, "faces 3"]]:
        """Returns the mesh's vertices and faces, or the unit cube's if it is None or empty."""
        if self.mesh is None or not len(self.mesh.faces):
            return UNIT_CORNERS, _CUBOID_TRIANGLES
        return np.asarray(self.mesh.vertices), np.asarray(self.mesh.faces)

    def transform_to_camera(
        self, unit_points: Float[np.ndarray, "*points 3"]
    ) -> Float[np.ndarray, "*points 3"]:
        """Transforms points from the object's unit cube to the camera frame, in metres."""
        return (np.asarray(unit_points, np.float64) * self.size) @ self.rotation.T + self.center

    def compute_front_arrow(self) -> Float[np.ndarray, "3 3"]:
        """Returns the left corner, tip and right corner of the front arrow, in the unit cube."""
        length_m = min(_MAX_ARROW_LENGTH_M, 0.25 * self.size[0])
        x, _, z = length_m / np.maximum(self.size, 1e-6)
        return np.array([[-x, -0.5, 0.5], [0, -0.5, 0.5 + z], [x, -0.5, 0.5]])


def get_posed_meshes(scene: SceneData) -> list[PosedMesh]:
    """Returns one `PosedMesh` per object of `scene`, in order."""
    return list(map(PosedMesh, scene.meshes, scene.centers, scene.sizes, scene.rotations))
