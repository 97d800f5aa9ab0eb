"""Conversion of a voxel grid to the mesh of its boundary faces (Mesh R-CNN's cubify)."""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Shaped, UInt32

from relnet_jax.geometry.compaction import (
    WORD_BITS,
    compute_output_slots,
    find_true_indices,
    make_packed_mask,
    pack_bits,
)
from relnet_jax.geometry.padding import take_rows
from relnet_jax.structures import Mesh

# The (u, v) offsets from a quad's minimum corner to the corners of its two triangles.
_QUAD_U, _QUAD_V = np.array([[[0, 1, 1, 0, 1, 0]], [[0, 0, 1, 0, 1, 1]]], np.int32)


class Cubified(NamedTuple):
    """A padded mesh, the counts of the complete surface, and whether they exceed the capacities."""

    mesh: Mesh
    vertex_count: Int[Array, "*batch"]
    face_count: Int[Array, "*batch"]
    overflowed: Bool[Array, "*batch"]


@functools.partial(jax.jit, static_argnames=("max_vertices", "max_faces"))
def cubify(
    grid: Shaped[Array, "x y z"],
    threshold: float = 0.5,
    *,
    max_vertices: int | None = None,
    max_faces: int | None = None,
) -> Cubified:
    """Builds the closed, outward-facing boundary mesh of the occupied cells.

    Vertices are shared, and there is no face between two occupied cells.

    Args:
        grid: Values `[X, Y, Z]`, whose cells fill [-0.5, 0.5]³.
        threshold: A cell is occupied if its value is strictly greater.
        max_vertices: The static vertex capacity. The default suffices for any grid.
        max_faces: The static face capacity. The default suffices for any grid.

    Returns:
        The padded `mesh` in the grid's coordinates, the `vertex_count` and `face_count` of the
        complete surface, and `overflowed`. On overflow, the part towards +x is omitted and the rest
        is a valid open mesh. An empty grid gives only padding.

    Raises:
        ValueError: If `grid` does not have three axes, or a capacity is less than 1.
    """
    if grid.ndim != 3:
        raise ValueError(f"grid must have shape [X, Y, Z], got {grid.shape}; batch with jax.vmap")
    lattice_shape = tuple(cell_count + 1 for cell_count in grid.shape)
    if max_vertices is None:
        max_vertices = math.prod(lattice_shape)
    if max_faces is None:
        max_faces = 2 * sum(grid.size + grid.size // cell_count for cell_count in grid.shape)
    if min(max_vertices, max_faces) < 1:
        raise ValueError(
            f"max_vertices and max_faces must be positive, got {max_vertices} and {max_faces}"
        )

    # After flattening, the padding before each axis also follows the previous row or slice.
    padded = pack_bits(jnp.pad(grid > threshold, [(1, 0)] * 3).ravel())
    strides = lattice_shape[1] * lattice_shape[2], lattice_shape[2], 1
    # The bits of the eight cells around each lattice point, which is the minimum corner of cell 7.
    neighbourhood = [
        _shift_bits(padded, int(np.dot(step, strides)))
        for step in itertools.product((0, 1), repeat=3)
    ]
    occupied = neighbourhood[7]
    surface_points = make_packed_mask(
        functools.reduce(jnp.bitwise_or, (cell ^ occupied for cell in neighbourhood))
    )
    # Each lattice point is the minimum corner of three quads, with normals along x, y and z.
    boundary_quads = make_packed_mask(
        jnp.stack([neighbourhood[cell] ^ occupied for cell in (3, 5, 6)], axis=1).ravel()
    )

    point_indices, vertex_mask = find_true_indices(surface_points, max_vertices)
    # Unsigned division needs no correction for the sign.
    coordinates = [
        point_indices.astype(jnp.uint32) // stride % (cell_count + 1) / cell_count - 0.5
        for stride, cell_count in zip(strides, grid.shape, strict=True)
    ]
    vertices = jnp.stack(
        [jnp.where(vertex_mask, component, 0) for component in coordinates], axis=1
    )

    quads, quad_mask = find_true_indices(boundary_quads, -(-max_faces // 2))
    word, axis = jnp.divmod(quads.astype(jnp.uint32) // WORD_BITS, 3)
    bit = quads.astype(jnp.uint32) % WORD_BITS
    origin = (word * WORD_BITS + bit).astype(jnp.int32)
    stride_u, stride_v = (
        jnp.where(
            axis == 0, strides[shift], jnp.where(axis == 1, strides[shift - 2], strides[shift - 1])
        )
        for shift in (1, 2)
    )
    # A quad whose occupied cell is on its positive side has the opposite winding.
    is_flipped = (take_rows(occupied, word) >> bit) & 1
    stride_u, stride_v = (
        jnp.where(is_flipped, stride_v, stride_u),
        jnp.where(is_flipped, stride_u, stride_v),
    )
    # A quad's maximum corner has its highest vertex index. Padded faces use the first vertex.
    quad_mask &= origin + stride_u + stride_v <= point_indices.max()
    # A single final gather, since XLA would recompute stacked corners for every entry.
    corners = origin[:, None] + stride_u[:, None] * _QUAD_U + stride_v[:, None] * _QUAD_V
    vertex_indices = compute_output_slots(surface_points).clip(0)
    faces = take_rows(vertex_indices, jnp.where(quad_mask[:, None], corners, point_indices[0]))

    face_mask = jnp.repeat(quad_mask, 2)[:max_faces]
    mesh = Mesh(vertices, faces.reshape(-1, 3)[:max_faces], vertex_mask, face_mask)
    vertex_count, face_count = surface_points.true_count, 2 * boundary_quads.true_count
    overflowed = (vertex_count > max_vertices) | (face_count > max_faces)
    return Cubified(mesh, vertex_count, face_count, overflowed)


def _shift_bits(words: UInt32[Array, " words"], bits: int) -> UInt32[Array, " words"]:
    """Drops the first `bits` bits of a packed mask, and appends zeros."""
    word_shift, bit_shift = divmod(bits, WORD_BITS)
    shifted = jnp.pad(words, (0, word_shift + 1))[word_shift:]
    if bit_shift == 0:
        return shifted[:-1]
    return (shifted[:-1] >> bit_shift) | (shifted[1:] << (WORD_BITS - bit_shift))
