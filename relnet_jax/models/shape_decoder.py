"""Decodes the shape features of any number of objects into surfaces or voxels, for any head."""

import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import trimesh
from jaxtyping import UInt8

from relnet_jax.geometry.transforms.object_frames import cube_from_cube
from relnet_jax.geometry.volumes.voxelization_numpy import voxelize
from relnet_jax.layers.compilation import jit_network
from relnet_jax.models.scene_model import SceneModel, Variables
from relnet_jax.models.shape_heads import Surface, make_head
from relnet_jax.models.shape_heads.adaptive_threshold import normalize_by_local_peak
from relnet_jax.structures import (
    OCCUPANCY_THRESHOLD,
    VOXEL_BYTES,
    VOXEL_SIDE,
    ShapeFeatures,
    has_shape_trunk,
)
from relnet_jax.tree_utils import iterate_chunks, pad_rows, select_rows

_SHAPE_MODULES = ("shapes", "voxel_decoder")
_OBJECTS_PER_CALL = 4
_POINT_RADIUS = 0.012  # In the unit cube.
_OCTAHEDRON = trimesh.Trimesh(
    np.concatenate([np.eye(3), -np.eye(3)]),
    [[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]],
)


def convert_to_mesh(surface: Surface) -> trimesh.Trimesh | None:
    """Converts a surface to a triangle mesh. A point set becomes one small octahedron per point.

    Args:
        surface: A shape in the unit cube.

    Returns:
        The mesh, or None if the shape is empty.
    """
    vertices, faces, _ = surface
    if faces is None:
        faces = _OCTAHEDRON.faces + 6 * np.arange(len(vertices))[:, None, None]
        vertices = vertices[:, None] + _POINT_RADIUS * _OCTAHEDRON.vertices
    if len(faces) == 0:
        return None
    return trimesh.Trimesh(vertices.reshape(-1, 3), faces.reshape(-1, 3), process=False)


def _decode_shapes(model: SceneModel, features: ShapeFeatures) -> Any:
    """Returns the shape head's raw output for objects along one axis. Runs in `model.apply`."""
    config = model.config.shape
    output = model.shapes.head(features) if has_shape_trunk(config) else features.code
    if config.head != "voxel_code":
        return output
    probabilities = nn.sigmoid(model.voxel_decoder(output, False, None))
    return normalize_by_local_peak(probabilities) if config.own_trunk else probabilities


class ShapeDecoder:
    """A scene model's shape head, compiled once for fixed-size chunks of objects."""

    def __init__(self, model: SceneModel, variables: Variables) -> None:
        self._config = model.config.shape
        self._head = make_head(self._config)
        self._variables = {
            collection: jax.device_put(
                {name: tree[name] for name in _SHAPE_MODULES if name in tree}
            )
            for collection, tree in variables.items()
        }
        apply = functools.partial(model.apply, method=_decode_shapes)
        self._decode = jit_network(apply)

    def _iterate_outputs(self, features: ShapeFeatures) -> Iterator[tuple[Any, ShapeFeatures]]:
        def decode_chunk(chunk: ShapeFeatures) -> tuple[Any, ShapeFeatures]:
            return self._decode(self._variables, chunk), chunk

        if len(features.code) == 0:
            return
        for outputs, chunk in iterate_chunks(decode_chunk, (features,), _OBJECTS_PER_CALL):
            yield from (select_rows((outputs, chunk), index) for index in range(len(chunk.code)))

    def decode_surfaces(self, features: ShapeFeatures) -> Iterator[Surface]:
        """Decodes surfaces.

        Args:
            features: Shape features, with one leading axis of objects.

        Yields:
            One surface per object, in the unit cube of its canonical cuboid.
        """
        for output, object_features in self._iterate_outputs(features):
            surface = self._head.surface(output)
            if self._config.frame == "view":
                matrix = np.asarray(cube_from_cube(object_features.pose, object_features.cuboid))
                surface = Surface(surface.vertices @ matrix.T, surface.faces)
            yield surface

    def decode_packed_voxels(self, features: ShapeFeatures) -> UInt8[np.ndarray, "objects bytes"]:
        """Decodes 32³ occupancy grids.

        Args:
            features: Shape features, with one leading axis of objects.

        Returns:
            Bit-packed grids, uint8 `[objects, VOXEL_BYTES]`.
        """

        def voxelize_surface(surface: Surface) -> np.ndarray:
            if surface.voxels is not None:
                return surface.voxels
            if (mesh := convert_to_mesh(surface)) is None:
                return np.zeros((VOXEL_SIDE,) * 3, bool)
            return voxelize(np.asarray(mesh.vertices), np.asarray(mesh.faces), VOXEL_SIDE)

        if not has_shape_trunk(self._config):
            # The paper's tables score thousands of these grids, so meshing is skipped.
            grids = (output > OCCUPANCY_THRESHOLD for output, _ in self._iterate_outputs(features))
        else:
            grids = (voxelize_surface(surface) for surface in self.decode_surfaces(features))
        return np.array([np.packbits(grid) for grid in grids], np.uint8).reshape(-1, VOXEL_BYTES)

    def count_parameters(self) -> int:
        """Returns the number of parameters in the shape branch and the voxel decoder."""
        return sum(leaf.size for leaf in jax.tree.leaves(self._variables["params"]))

    def measure_bytes_per_object(self, features: ShapeFeatures) -> float:
        """Returns the compiled decoder's temporary and output memory per object, in bytes."""
        chunk = pad_rows(select_rows(features, slice(1)), _OBJECTS_PER_CALL)
        memory = self._decode.lower(self._variables, chunk).compile().memory_analysis()
        assert memory is not None
        return (memory.temp_size_in_bytes + memory.output_size_in_bytes) / _OBJECTS_PER_CALL
