"""Face areas, normals and surface sampling of triangle meshes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from relnet_jax.geometry.padding import take_rows, zero_padding
from relnet_jax.geometry.vector_ops import Vector, cross, dot, stack_components
from relnet_jax.structures import Mesh

# A face is degenerate if the sine of the angle at its first corner is at most this.
_MIN_SINE = 1e-6
_MIN_SQUARED_LENGTH = 1e-28  # Gradients divide by the squared length, and must not overflow.
_AREA_BITS = 30


class SurfaceSamples(NamedTuple):
    """Points on a mesh, with their faces' unit normals."""

    points: Float[Array, "*batch count 3"]
    normals: Float[Array, "*batch count 3"]
    mask: Bool[Array, "*batch count"]  # All true, unless the mesh has no valid face.


def get_face_mask(mesh: Mesh) -> Bool[Array, " faces"]:
    """Returns `mesh.face_mask`, or an all-true mask if it is None."""
    return jnp.ones(len(mesh.faces), bool) if mesh.face_mask is None else mesh.face_mask


def gather_face_corners(mesh: Mesh) -> Float[Array, "faces corners 3"]:
    """Returns the corner positions of each face, or zeros for padded faces."""
    return zero_padding(take_rows(mesh.vertices, mesh.faces), mesh.face_mask)


def _gather_face_edges(mesh: Mesh) -> tuple[Vector, Vector, Vector]:
    """Returns each face's first corner and the two edge vectors from it; zeros for padding."""
    a, b, c = (
        zero_padding(take_rows(mesh.vertices, mesh.faces[:, corner]), mesh.face_mask)
        for corner in range(3)
    )
    origin, edge_u, edge_v = (
        [vectors[:, axis] for axis in range(3)] for vectors in (a, b - a, c - a)
    )
    return origin, edge_u, edge_v


def _gather_spanning_vectors(mesh: Mesh) -> tuple[Vector, Vector]:
    """Returns two vectors per triangle or quad, whose cross product is twice its vector area."""
    if mesh.faces.shape[1] == 3:
        return _gather_face_edges(mesh)[1:]
    a, b, c, d = jnp.unstack(gather_face_corners(mesh), axis=1)
    return list((c - a).T), list((d - b).T)


def _compute_safe_lengths(
    vectors: Vector, tolerance: Array | float = 0.0
) -> Float[Array, " entries"]:
    """Returns lengths, infinite for near-zero vectors, so that quotients and gradients are 0."""
    squares = dot(vectors, vectors)
    return jnp.sqrt(jnp.where(squares <= tolerance + _MIN_SQUARED_LENGTH, jnp.inf, squares))


def _compute_cross_and_length(u: Vector, v: Vector) -> tuple[Vector, Float[Array, " entries"]]:
    """Returns cross products and their lengths, which are infinite for degenerate faces."""
    products = cross(u, v)
    return products, _compute_safe_lengths(products, _MIN_SINE**2 * dot(u, u) * dot(v, v))


def _divide_by_lengths(
    vectors: Vector, lengths: Float[Array, " entries"]
) -> Float[Array, "entries 3"]:
    return stack_components(vectors) * (1 / lengths)[:, None]


@jax.jit
def face_areas_and_normals(mesh: Mesh) -> tuple[Float[Array, " faces"], Float[Array, "faces 3"]]:
    """Computes the area and the outward unit normal of each face.

    Args:
        mesh: One mesh with F triangles or quads, anticlockwise from outside, optionally padded.

    Returns:
        Areas `[F]` in squared units, and normals `[F, 3]` in the frame of the mesh. Both are zero
        for padded and degenerate faces, with finite gradients.
    """
    products, lengths = _compute_cross_and_length(*_gather_spanning_vectors(mesh))
    return jnp.where(lengths == jnp.inf, 0, lengths / 2), _divide_by_lengths(products, lengths)


@jax.jit
def face_areas(mesh: Mesh) -> Float[Array, " faces"]:
    """Computes the area of each face.

    Args:
        mesh: One mesh with F faces, optionally padded.

    Returns:
        `[F]` in squared units; zero for padded and degenerate faces.
    """
    return face_areas_and_normals(mesh)[0]


@jax.jit
def face_normals(mesh: Mesh) -> Float[Array, "faces 3"]:
    """Computes the outward unit normal of each face.

    Args:
        mesh: One mesh with F faces, anticlockwise from outside, optionally padded.

    Returns:
        `[F, 3]` in the frame of the mesh; zero for padded and degenerate faces.
    """
    return face_areas_and_normals(mesh)[1]


@jax.jit
def vertex_normals(mesh: Mesh) -> Float[Array, "vertices 3"]:
    """Computes each vertex's normal as the area-weighted mean of its faces' normals.

    Args:
        mesh: One mesh with V vertices, anticlockwise from outside, optionally padded.

    Returns:
        Unit normals `[V, 3]` in the frame of the mesh; zero for a vertex with no valid face.
    """
    products, lengths = _compute_cross_and_length(*_gather_spanning_vectors(mesh))
    vectors = zero_padding(jnp.stack(products, axis=1), lengths != jnp.inf)
    total = jnp.zeros(mesh.vertices.shape, vectors.dtype)
    for corners in mesh.faces.T:
        total = total.at[corners].add(vectors, mode="drop", wrap_negative_indices=False)
    sums = jnp.unstack(total, axis=1)
    return _divide_by_lengths(sums, _compute_safe_lengths(sums))


def _sample_face_indices(
    areas: Float[Array, " faces"],
    mask: Bool[Array, " faces"] | None,
    quantiles: Float[Array, " count"],
) -> Int[Array, " count"]:
    """Maps `quantiles` in [0, 1] to faces through the inverse cumulative area distribution."""
    # A mesh with zero area is sampled uniformly by face, so that it still receives gradients.
    areas = jnp.where(areas.sum() == 0, zero_padding(jnp.ones_like(areas), mask), areas)
    # Integer sums are exact, so zero-area faces are never sampled and padding has no effect.
    scale = jnp.exp2(_AREA_BITS - jnp.ceil(jnp.log2(areas.sum())))
    cumulative_areas = jnp.cumsum(jnp.where(areas > 0, areas * scale, 0).astype(jnp.int32))
    total_area = cumulative_areas[-1]
    positions = jnp.minimum((quantiles * total_area).astype(jnp.int32), total_area - 1)
    return jnp.searchsorted(cumulative_areas, positions, side="right")


@functools.partial(jax.jit, static_argnames="count")
def sample_surface(key: PRNGKeyArray, mesh: Mesh, count: int) -> SurfaceSamples:
    """Samples independent points on a mesh, uniformly by area.

    Points and normals are differentiable with respect to the vertices, with each point's face and
    barycentric coordinates held constant.

    Args:
        key: A PRNG key.
        mesh: One mesh, optionally padded.
        count: The static number of samples.

    Returns:
        `points` and unit face `normals`, each `[count, 3]` in the frame of the mesh, and `mask`
        `[count]`. A mesh with no valid face gives zeros and an all-false mask. One with zero area
        is sampled uniformly by face, with zero normals.
    """
    if len(mesh.faces) == 0:
        return SurfaceSamples(jnp.zeros((count, 3)), jnp.zeros((count, 3)), jnp.zeros(count, bool))
    # Random bits are a large part of the cost, so one word gives both barycentric coordinates.
    face_bits, position_bits = jax.random.bits(key, (2, count), jnp.uint32)
    areas = face_areas(jax.lax.stop_gradient(mesh))
    face_indices = _sample_face_indices(areas, mesh.face_mask, face_bits / 2.0**32)
    u, v = ((bits + 0.5) / 2**16 for bits in (position_bits >> 16, position_bits & 0xFFFF))
    # Reflects the upper half of the unit square onto the triangle.
    u, v = jnp.where(u + v > 1, 1 - u, u), jnp.where(u + v > 1, 1 - v, v)
    # Propagates a NaN in any face, sampled or not.
    u = jnp.where(jnp.isnan(areas.sum()), jnp.nan, u)

    sample_mask = None if mesh.face_mask is None else take_rows(mesh.face_mask, face_indices)
    origin, edge_u, edge_v = _gather_face_edges(
        Mesh(mesh.vertices, take_rows(mesh.faces, face_indices), face_mask=sample_mask)
    )
    coordinates = [origin[axis] + (u * edge_u[axis] + v * edge_v[axis]) for axis in range(3)]
    return SurfaceSamples(
        points=jnp.stack(coordinates, axis=1),
        normals=_divide_by_lengths(*_compute_cross_and_length(edge_u, edge_v)),
        mask=jnp.ones(count, bool) if sample_mask is None else sample_mask,
    )
