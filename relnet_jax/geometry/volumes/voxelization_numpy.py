"""Sampling-based voxelisation in NumPy, which needs no padding or compilation."""

import numpy as np
from jaxtyping import Bool, Float, Int

_SAMPLES_PER_VOXEL = 2.0  # Along each direction of a face.


def _sample_segments(
    starts: Float[np.ndarray, "segments coordinates"],
    ends: Float[np.ndarray, "segments coordinates"],
) -> Float[np.ndarray, "points coordinates"]:
    """Samples each segment, endpoints included, less than 1 unit apart on every axis."""
    spans = ends - starts
    counts = np.abs(spans).max(axis=1).astype(np.intp) + 2
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    strides = (spans / (counts - 1)[:, None]).astype(np.float32)
    offsets = np.repeat(strides, counts, axis=0) * steps[:, None].astype(np.float32)
    return np.repeat(starts, counts, axis=0) + offsets


def sample_triangles(triangles: Float[np.ndarray, "faces 3 3"]) -> Float[np.ndarray, "points 3"]:
    """Samples triangles densely and deterministically.

    Args:
        triangles: Corners `[F, 3, 3]`, scaled so that 1 unit is the maximum sample spacing.

    Returns:
        Float32 points `[P, 3]` that cover every triangle, less than 1 unit apart on every axis.
    """
    # Lines parallel to the longest edge minimise the line count for thin triangles.
    opposite_edges = np.roll(triangles, -1, axis=1) - np.roll(triangles, -2, axis=1)
    order = np.argsort(np.abs(opposite_edges).max(axis=2), axis=1, kind="stable")
    a, b, apex = (
        np.take_along_axis(triangles, order[..., None], axis=1)
        .astype(np.float32)
        .transpose(1, 0, 2)
    )
    lines = _sample_segments(np.hstack([a, b]), np.hstack([apex, apex]))
    return _sample_segments(lines[:, :3], lines[:, 3:])


def voxelize(
    vertices: Float[np.ndarray, "vertices 3"], faces: Int[np.ndarray, "faces 3"], side: int = 32
) -> Bool[np.ndarray, "side side side"]:
    """Voxelises a mesh on the host by sampling its faces, and fills the enclosed cells.

    The mesh need not be closed or consistently wound. Thin parts are preserved, but a cell that a
    face barely intersects may be missed.

    Args:
        vertices: `[V, 3]`, in [-0.5, 0.5]³.
        faces: Vertex indices `[F, 3]`, without padding.
        side: The number of cells per axis.

    Returns:
        NumPy booleans `[side, side, side]`, indexed [x, y, z], whose cells fill [-0.5, 0.5]³.
    """
    samples = sample_triangles((vertices[faces] + 0.5) * side * _SAMPLES_PER_VOXEL)
    cells = np.clip((samples / _SAMPLES_PER_VOXEL).astype(np.int32), 0, side - 1)
    surface = np.zeros((side,) * 3, bool)
    surface[tuple(cells.T)] = True
    return fill_cavities(surface)


def fill_cavities(surface: Bool[np.ndarray, "x y z"]) -> Bool[np.ndarray, "x y z"]:
    """Fills the cells that are not 6-connected to the exterior of the grid.

    Args:
        surface: Booleans `[X, Y, Z]`.

    Returns:
        Booleans `[X, Y, Z]`: `surface` and the cells that it encloses.
    """
    from scipy import ndimage

    component_labels, _ = ndimage.label(np.pad(~surface, 1, constant_values=True))
    return component_labels[1:-1, 1:-1, 1:-1] != component_labels[0, 0, 0]
