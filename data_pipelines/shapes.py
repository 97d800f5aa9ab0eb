"""Converts meshes and voxel grids to shape labels and cuboids."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from data_pipelines.annotations import LabelledObject, Shape
from data_pipelines.fingerprints import cache_until_modified
from relnet_jax import files
from relnet_jax.errors import InputError, UnusablePhotoError
from relnet_jax.geometry.volumes.isosurfaces import isosurface
from relnet_jax.geometry.volumes.voxelization_numpy import voxelize
from relnet_jax.structures import VOXEL_SIDE, Symmetry

MAX_LABEL_FACES = 5000
MAX_MESH_BYTES = 1000 * files.MB
_MIN_RELATIVE_THICKNESS = 1e-3  # Relative to the longest side. It gives planar meshes a volume.

Vertices = Float[np.ndarray, "vertices 3"]
Faces = Int[np.ndarray, "faces 3"]


class ShapeModel(NamedTuple):
    """A normalized shape, and its bounding box in the frame and units of its file."""

    shape: Shape
    center: Float[np.ndarray, "3"]
    size: Float[np.ndarray, "3"]


class PosedShape(NamedTuple):
    """A normalized shape, and its cuboid in the camera frame."""

    center_camera: Float[np.ndarray, "3"]
    size: Float[np.ndarray, "3"]
    camera_from_object: Float[np.ndarray, "3 3"]
    shape: Shape

    def to_labelled_object(
        self,
        label: str,
        box_xyxy: Float[np.ndarray, "4"],
        symmetry: Symmetry = Symmetry.NONE,
        ignored: str = "",
    ) -> LabelledObject:
        """Adds the remaining fields of a `LabelledObject`."""
        return LabelledObject(label, box_xyxy, symmetry=symmetry, ignored=ignored, **self._asdict())


def normalize_vertices(vertices: Vertices) -> Vertices:
    """Translates and scales each axis of `vertices` to the bounds [-0.5, 0.5]."""
    lower, upper = vertices.min(axis=0), vertices.max(axis=0)
    return (vertices - lower) / (upper - lower) - 0.5


def generate_cell_sizes(vertices: Vertices) -> Iterator[Float[np.ndarray, "3"]]:
    """Yields geometrically increasing cell sizes for `cluster_vertices`, without end."""
    cell_size = np.ptp(vertices, axis=0).clip(1e-9) / 256
    while True:
        yield cell_size
        cell_size = cell_size * 1.3


def cluster_vertices(
    vertices: Vertices, faces: Faces, cell_size: Float[np.ndarray, "3"]
) -> tuple[Vertices, Faces, Bool[np.ndarray, " input_faces"]]:
    """Simplifies a mesh by replacing the vertices in each grid cell with their mean.

    Args:
        vertices: The vertex positions.
        faces: The triangles, as indices into `vertices`.
        cell_size: The extent of a cell, in the units of `vertices`.

    Returns:
        The new vertices and faces, and a mask of the input faces that did not become degenerate.
    """
    cells = np.floor((vertices - vertices.min(axis=0)) / cell_size).astype(np.intp)
    cell_keys = np.ravel_multi_index(tuple(cells.T), tuple(cells.max(axis=0) + 1))
    _, cluster_indices, counts = np.unique(cell_keys, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(cluster_indices, axis) / counts for axis in vertices.T], axis=1)
    faces = cluster_indices[faces]
    is_retained = np.all(faces != np.roll(faces, 1, axis=1), axis=1)
    used_indices, faces = np.unique(faces[is_retained], return_inverse=True)
    return means[used_indices], faces.reshape(-1, 3), is_retained


def _make_shape(name: str, vertices: Vertices, faces: Faces, voxels: np.ndarray) -> Shape:
    """Returns a `Shape` whose mesh is simplified to at most `MAX_LABEL_FACES` faces."""
    cell_sizes = generate_cell_sizes(vertices)
    label_vertices, label_faces = vertices, faces
    while (excess_ratio := len(label_faces) / MAX_LABEL_FACES) > 1:
        # Each size divides the face count by a similar factor, so skip those that cannot suffice.
        for _ in range(1 + int(np.log(excess_ratio))):
            cell_size = next(cell_sizes)
        label_vertices, label_faces = cluster_vertices(vertices, faces, cell_size)[:2]
    return Shape(name, label_vertices.astype(np.float32), label_faces.astype(np.int32), voxels)


def decode_mesh_model(content: bytes, name: str) -> ShapeModel:
    """Decodes and voxelizes the triangles of a mesh file.

    Args:
        content: The file's content.
        name: The name to store in the record. Its suffix selects the format.

    Returns:
        The shape and its bounding box.

    Raises:
        InputError: The format is unsupported, or the mesh is unreadable or degenerate.
    """
    # Slow to import, and most data sets have no meshes.
    from trimesh.util import append_faces

    from data_pipelines.meshes.decoding import decode_mesh

    parts = decode_mesh(content, name)
    vertices, faces = append_faces(
        [part.vertices for part in parts], [part.faces for part in parts]
    )
    size = np.ptp(vertices, axis=0)
    if size.max() < np.finfo(np.float32).tiny:
        raise InputError(f"{name}: its coordinates are all equal")
    center = vertices.min(axis=0) + size / 2
    size = size.clip(_MIN_RELATIVE_THICKNESS * size.max())
    unit_vertices = (vertices - center) / size
    voxels = voxelize(unit_vertices, faces, VOXEL_SIDE)
    return ShapeModel(_make_shape(name, unit_vertices, faces, voxels), center, size)


@cache_until_modified(1024)
def read_model(path: Path, name: str) -> ShapeModel:
    """Applies `decode_mesh_model` to the file `path`. Cached, because many photos share a mesh."""
    return decode_mesh_model(files.read_bytes(path, MAX_MESH_BYTES), name)


def _resample_axis(voxels: np.ndarray, axis: int) -> np.ndarray:
    """Resizes `axis` to `VOXEL_SIDE`. Downsampling is a logical OR, which preserves thin parts."""
    length = voxels.shape[axis]
    if length <= VOXEL_SIDE:
        return voxels.take(((np.arange(VOXEL_SIDE) + 0.5) * length / VOXEL_SIDE).astype(int), axis)
    return np.logical_or.reduceat(voxels, np.arange(VOXEL_SIDE) * length // VOXEL_SIDE, axis)


def make_voxel_model(
    grid: Bool[np.ndarray, "x y z"], origin: ArrayLike, cell_size: float, name: str
) -> ShapeModel:
    """Crops an occupancy grid to its occupied cells, and extracts its surface.

    Args:
        grid: The occupancy of each cell.
        origin: The position of the grid's minimum corner, `[3]`.
        cell_size: The side of a cell, in the units of `origin`.
        name: The name to store in the record.

    Returns:
        The shape and its bounding box.

    Raises:
        InputError: `grid` is not three-dimensional.
        UnusablePhotoError: `grid` has no occupied cell.
    """
    if grid.ndim != 3:
        raise InputError(f"{name}: expected a 3D grid, got shape {grid.shape}")
    if not grid.any():
        raise UnusablePhotoError("an empty voxel grid", name)
    occupied_indices = np.argwhere(grid)
    lower, upper = occupied_indices.min(axis=0), occupied_indices.max(axis=0) + 1
    voxels = cropped_grid = grid[tuple(map(slice, lower, upper))].astype(bool)
    for axis in range(3):
        voxels = _resample_axis(voxels, axis)
    shape = _make_shape(name, *isosurface(cropped_grid, 0.5), voxels)
    center = np.asarray(origin) + (lower + upper) / 2 * cell_size
    return ShapeModel(shape, center, (upper - lower) * cell_size)


def permute_axes(model: ShapeModel, new_from_old: Float[np.ndarray, "3 3"]) -> ShapeModel:
    """Permutes and reverses the axes of a model.

    Args:
        model: The model in its old frame.
        new_from_old: A signed permutation matrix.

    Returns:
        The model in the new frame. A reflection reverses the winding, so normals stay outward.
    """
    axis_order, signs = np.abs(new_from_old).argmax(axis=1), new_from_old.sum(axis=1)
    shape = dataclasses.replace(
        model.shape,
        vertices=(model.shape.vertices[:, axis_order] * signs).astype(np.float32),
        faces=model.shape.faces[:, :: round(np.linalg.det(new_from_old))],
        voxels=np.flip(model.shape.voxels.transpose(axis_order), tuple(np.flatnonzero(signs < 0))),
    )
    return ShapeModel(shape, new_from_old @ model.center, model.size[axis_order])


def transform_model(
    model: ShapeModel,
    camera_from_model: Float[np.ndarray, "3 3"],
    translation: Float[np.ndarray, "3"],
) -> PosedShape:
    """Transforms a model to the camera frame.

    Args:
        model: The model in the frame of its file.
        camera_from_model: A rotation, which may include a per-axis scale and a reflection.
        translation: The model's origin in the camera frame.

    Returns:
        A pose with a proper rotation: the scale goes into the size, the reflection into the shape.
    """
    if np.linalg.det(camera_from_model) < 0:
        reflection = np.diag([-1.0, 1, 1])
        model, camera_from_model = permute_axes(model, reflection), camera_from_model @ reflection
    scales = np.linalg.norm(camera_from_model, axis=0)
    center = camera_from_model @ model.center + translation
    return PosedShape(center, model.size * scales, camera_from_model / scales, model.shape)
