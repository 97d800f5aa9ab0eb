"""Conversion of quads and inconsistently wound faces to consistently wound triangles."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from relnet_jax.structures import Mesh

# The two triangles of a quad, for the diagonal from corner 0 and for that from corner 1.
_SPLITS = np.array([[0, 1, 2, 0, 2, 3], [1, 2, 3, 1, 3, 0]])


def triangulate_quads(mesh: Mesh, on_host: bool) -> Mesh:
    """Splits each quad along a diagonal that lies inside it, also if it is concave.

    Args:
        mesh: One mesh with faces `[F, 4]`, optionally padded.
        on_host: Whether to compute in NumPy, which needs concrete arrays and compiles nothing.

    Returns:
        The mesh with faces `[2F, 3]`, of which 2f and 2f + 1 cover quad f.
    """
    xp = np if on_host else jnp
    vertices, quads = xp.asarray(mesh.vertices), xp.asarray(mesh.faces)
    faces = quads[:, _SPLITS[0]]
    if len(vertices):
        vertices = vertices if on_host else jax.lax.stop_gradient(vertices)
        a, b, c, d = (vertices[corners.clip(0, len(vertices) - 1)] for corners in quads.T)
        # The triangles on an exterior diagonal have opposite normals.
        is_exterior = (xp.cross(b - a, c - a) * xp.cross(c - a, d - a)).sum(axis=1) < 0
        faces = xp.where(is_exterior[:, None], quads[:, _SPLITS[1]], faces)
    face_mask = None if mesh.face_mask is None else xp.repeat(xp.asarray(mesh.face_mask), 2)
    return mesh._replace(faces=faces.reshape(-1, 3), face_mask=face_mask)


def orient_faces(mesh: Mesh) -> Mesh:
    """Reverses the faces whose winding differs from most of their component's, on the host.

    Components are joined by the edges that have exactly two faces, unless those are duplicates.

    Args:
        mesh: One triangle mesh, optionally padded. Its faces and their mask must be concrete.

    Returns:
        The mesh with consistent faces, or `mesh` itself if it has them already.
    """
    faces = np.asarray(mesh.faces, np.int64)
    face_count, next_corners = len(faces), faces[:, [1, 2, 0]]
    is_edge = faces != next_corners
    if mesh.face_mask is not None:
        is_edge &= np.asarray(mesh.face_mask)[:, None]
    starts, ends = faces[is_edge], next_corners[is_edge]
    directed_keys = np.sort(starts * len(mesh.vertices) + ends)
    if (directed_keys[1:] != directed_keys[:-1]).all():
        return mesh

    from scipy import sparse

    keys = np.minimum(starts, ends) * len(mesh.vertices) + np.maximum(starts, ends)
    order = np.argsort(keys)
    _, offsets, counts = np.unique(keys[order], return_index=True, return_counts=True)
    first, second = order[offsets[counts == 2]], order[offsets[counts == 2] + 1]
    edge_faces, opposite_corners = np.nonzero(is_edge)[0], faces[:, [2, 0, 1]][is_edge]
    # Some exporters write each face twice. Reversing one copy would cancel the other.
    is_distinct = opposite_corners[first] != opposite_corners[second]
    first, second = first[is_distinct], second[is_distinct]
    # Node 2f is face f, and node 2f + 1 its reverse. Nodes with compatible windings are connected.
    sources = 2 * edge_faces[first]
    targets = 2 * edge_faces[second] + (starts[first] == starts[second])
    links = np.r_[sources, sources ^ 1], np.r_[targets, targets ^ 1]
    graph = sparse.coo_array((np.ones(len(links[0])), links), shape=(2 * face_count,) * 2)
    _, labels = sparse.csgraph.connected_components(graph, directed=False)
    forward, reverse = labels[::2], labels[1::2]
    votes = np.bincount(forward, minlength=2 * face_count)
    is_reversed = np.where(
        votes[forward] == votes[reverse], forward > reverse, votes[forward] < votes[reverse]
    )
    oriented_faces: Any = np.where(is_reversed[:, None], faces[:, ::-1], faces)
    return mesh._replace(faces=oriented_faces)
