"""Midpoint subdivision of triangle meshes, and icospheres."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from relnet_jax.geometry.meshes.topology import Topology, build_topology
from relnet_jax.geometry.padding import take_rows, zero_padding
from relnet_jax.structures import Mesh

# The four child faces, as indices into the corners (0 to 2) and the edge midpoints (3 to 5).
_CHILD_FACES = np.array([[0, 3, 5], [1, 4, 3], [2, 5, 4], [4, 5, 3]])


@jax.jit
def subdivide_features(
    features: Float[Array, "vertices channels"], topology: Topology
) -> Float[Array, "vertices+edges channels"]:
    """Interpolates vertex features onto the vertices that `subdivide` returns.

    Args:
        features: `[V, C]`.
        topology: The output of `build_topology`, with edge capacity E.

    Returns:
        `[V + E, C]`: the input features, then the mean of each edge's endpoints. Padding is zero.
        All values are NaN if the edge capacity was exceeded.
    """
    first, second = (take_rows(features, endpoints) for endpoints in topology.edges.T)
    midpoint_features = zero_padding((first + second) / 2, topology.edge_mask)
    original_features = zero_padding(features, topology.vertex_mask)
    return jnp.concatenate([original_features, midpoint_features]) + topology.nan_if_incomplete()


@jax.jit
def subdivide(mesh: Mesh, topology: Topology | None = None) -> Mesh:
    """Splits each face into four, with a new vertex at the midpoint of each edge.

    Args:
        mesh: One mesh with V vertices and F faces, optionally padded.
        topology: The mesh's topology, with edge capacity E. By default it is built with E = 3F.

    Returns:
        The same surface with V + E vertices, a vertex mask and 4F faces. Input vertices keep their
        indices, and face f becomes faces 4f to 4f + 3. The vertices are NaN if the edge capacity
        was exceeded.

    Raises:
        ValueError: If `topology` is None and `mesh.faces` is not `[F, 3]`.
    """
    if topology is None:
        topology = build_topology(mesh)
    vertex_count = len(mesh.vertices)
    faces = zero_padding(mesh.faces, mesh.face_mask)
    midpoints = jnp.where(topology.face_edges < 0, faces, vertex_count + topology.face_edges)
    columns = [*faces.T, *midpoints.T]
    vertex_mask = jnp.ones(vertex_count, bool) if mesh.vertex_mask is None else mesh.vertex_mask
    return Mesh(
        subdivide_features(mesh.vertices, topology),
        jnp.stack([columns[column] for column in _CHILD_FACES.ravel()], axis=1).reshape(-1, 3),
        jnp.concatenate([vertex_mask, topology.edge_mask]),
        None if mesh.face_mask is None else jnp.repeat(mesh.face_mask, 4),
    )


def _make_icosahedron() -> tuple[Float[np.ndarray, "12 3"], Int[np.ndarray, "20 3"]]:
    golden_ratio = (1 + 5**0.5) / 2
    rectangle = np.array([[x, y, 0] for x in (-1, 1) for y in (-golden_ratio, golden_ratio)])
    vertices = np.concatenate([np.roll(rectangle, shift, axis=1) for shift in range(3)])
    # Every triple of mutually adjacent vertices is a face.
    triples = np.array(list(itertools.combinations(range(12), 3)))
    is_adjacent = vertices @ vertices.T > 0
    faces = triples[is_adjacent[triples, triples[:, [1, 2, 0]]].all(axis=1)]
    is_inward = np.linalg.det(vertices[faces]) < 0
    return vertices / np.hypot(1, golden_ratio), np.where(is_inward[:, None], faces[:, ::-1], faces)


def icosphere(level: int) -> Mesh:
    """Makes a unit sphere at the origin by subdividing an icosahedron.

    Args:
        level: The number of subdivisions.

    Returns:
        An unpadded mesh with `10 * 4**level + 2` vertices and `20 * 4**level` faces, indexed as
        `subdivide` indexes those of the previous level.

    Raises:
        ValueError: If `level` is negative.
    """
    if level < 0:
        raise ValueError(f"level must be at least 0, got {level}")
    # In NumPy, since JAX would compile a program for every level.
    vertices, faces = _make_icosahedron()
    for _ in range(level):
        vertex_count, next_corners = len(vertices), faces[:, [1, 2, 0]]
        low, high = np.minimum(faces, next_corners), np.maximum(faces, next_corners)
        edge_keys = low.astype(np.int64) * vertex_count + high
        edges, face_edges = np.unique(edge_keys, return_inverse=True)
        midpoints = vertices[edges // vertex_count] + vertices[edges % vertex_count]
        midpoints /= np.linalg.norm(midpoints, axis=1)[:, None]
        vertices = np.concatenate([vertices, midpoints])
        faces = np.hstack([faces, vertex_count + face_edges])[:, _CHILD_FACES].reshape(-1, 3)
    return Mesh(*jax.device_put((vertices.astype(np.float32), faces.astype(np.int32))))
