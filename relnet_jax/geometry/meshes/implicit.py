"""Occupancy and signed distance of a mesh at arbitrary points.

Faces are processed in blocks, so memory is O(points + faces).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from relnet_jax.geometry.meshes.face_search import (
    FACE_BLOCK_SIZE,
    compute_candidate_distances,
    find_nearest_faces,
    split_into_blocks,
)
from relnet_jax.geometry.meshes.surfaces import gather_face_corners, sample_surface
from relnet_jax.geometry.order_statistics import select_max
from relnet_jax.geometry.points.distances import safe_sqrt
from relnet_jax.geometry.vector_ops import cross, dot, subtract
from relnet_jax.structures import Mesh

# Coefficients of arctan(x) / x in x², highest power first. The error on [0, 1] is 2e-8.
_ARCTAN_SERIES = (
    0.0028662257,
    -0.0161657367,
    0.0429096138,
    -0.07528964,
    0.1065626393,
    -0.1420889944,
    0.1999355085,
    -0.3333314528,
    1.0,
)


class ImplicitSamples(NamedTuple):
    """Points, with the targets of an occupancy network and of a signed-distance network."""

    points: Float[Array, "*batch points 3"]
    occupied: Bool[Array, "*batch points"]
    signed_distances: Float[Array, "*batch points"]


@jax.jit
def winding_numbers(points: Float[Array, "points 3"], mesh: Mesh) -> Float[Array, " points"]:
    """Computes generalised winding numbers: the signed solid angle of the mesh, divided by 4π.

    The result has no gradient; for a closed mesh the true gradient is zero.

    Args:
        points: `[P, 3]`, in the frame of the mesh.
        mesh: One consistently wound mesh, optionally padded.

    Returns:
        `[P]`: 1 inside a closed, outward-facing mesh, 0 outside and 2 where components overlap. A
        small hole affects only the points near it.
    """
    points, mesh = jax.lax.stop_gradient((points, mesh))
    coordinates = list(points.T[:, None])

    def accumulate_block(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        triangles, face_mask = block
        a, b, c = (subtract(corner, coordinates) for corner in triangles)
        length_a, length_b, length_c = (jnp.sqrt(dot(ray, ray)) for ray in (a, b, c))
        # Van Oosterom and Strackee's formula. Using the normal keeps small, distant faces precise.
        normal = cross(subtract(triangles[1], triangles[0]), subtract(triangles[2], triangles[0]))
        triple_product = dot(a, normal)
        denominator = length_a * length_b * length_c
        denominator += dot(a, b) * length_c + dot(b, c) * length_a + dot(c, a) * length_b
        is_valid = face_mask & (triple_product != 0)
        return total + jnp.where(is_valid, _arctan2(triple_product, denominator), 0), None

    totals = jnp.zeros((FACE_BLOCK_SIZE, len(points)), jnp.result_type(points, mesh.vertices))
    half_solid_angles, _ = jax.lax.scan(accumulate_block, totals, split_into_blocks(mesh))
    return half_solid_angles.sum(axis=0) / (2 * np.pi)


@jax.jit
def mesh_occupancy(points: Float[Array, "points 3"], mesh: Mesh) -> Bool[Array, " points"]:
    """Tests which points a mesh encloses.

    Args:
        points: `[P, 3]`, in the frame of the mesh.
        mesh: One mesh, optionally padded. Its winding must be consistent, in either direction.

    Returns:
        `[P]`, true where the absolute winding number exceeds 0.5.
    """
    return jnp.abs(winding_numbers(points, mesh)) > 0.5


@jax.jit
def squared_distances_to_mesh(
    points: Float[Array, "points 3"], mesh: Mesh, point_mask: Bool[Array, " points"] | None = None
) -> Float[Array, " points"]:
    """Computes each point's squared distance to the nearest face.

    Args:
        points: `[P, 3]`, in the frame and unit of the mesh.
        mesh: One mesh, optionally padded.
        point_mask: `[P]`, true for valid points.

    Returns:
        `[P]`, differentiable with respect to points and vertices. Padded points give 0, and a mesh
        with no valid face gives infinity.
    """
    is_valid = jnp.ones(len(points), bool) if point_mask is None else point_mask
    points = jnp.where(is_valid[:, None], points, 0)
    if len(mesh.faces) == 0:
        return jnp.where(is_valid, jnp.inf, 0)
    nearest, search_squared = find_nearest_faces(points, mesh)
    corners = gather_face_corners(mesh)[nearest].transpose(1, 2, 0)
    squared = -select_max(-jnp.stack(compute_candidate_distances(list(points.T), corners)), axis=0)
    return jnp.where(is_valid, jnp.where(jnp.isfinite(search_squared), squared, search_squared), 0)


@jax.jit
def signed_distances(
    points: Float[Array, "points 3"], mesh: Mesh, point_mask: Bool[Array, " points"] | None = None
) -> Float[Array, " points"]:
    """Computes each point's distance to the nearest face, negative inside the mesh.

    Interior faces count too, so where components overlap the magnitude is a lower bound.

    Args:
        points: `[P, 3]`, in the frame and unit of the mesh.
        mesh: One consistently wound mesh, optionally padded.
        point_mask: `[P]`, true for valid points.

    Returns:
        `[P]`, differentiable with respect to points and vertices. Padded points give 0, and a mesh
        with no valid face gives infinity.
    """
    squared = squared_distances_to_mesh(points, mesh, point_mask)
    distances = safe_sqrt(squared)
    return jnp.where(mesh_occupancy(points, mesh), -distances, distances)


@functools.partial(jax.jit, static_argnames=("uniform", "near"))
def sample_implicit(
    key: PRNGKeyArray, mesh: Mesh, uniform: int, near: int = 0, spread: float = 0.02
) -> ImplicitSamples:
    """Samples points with their occupancies and signed distances.

    Under `jit`, the signed distances are not computed unless they are used.

    Args:
        key: A PRNG key.
        mesh: One consistently wound mesh in [-0.5, 0.5]³, optionally padded.
        uniform: The static number of points drawn uniformly from [-0.5, 0.5]³.
        near: The static number of surface points, perturbed by Gaussian noise. They are uniform too
            if the mesh is empty.
        spread: The standard deviation of that noise, in the unit of the mesh.

    Returns:
        `points` `[uniform + near, 3]`, uniform ones first, with `occupied` and `signed_distances`.
    """
    cube_key, surface_key, noise_key = jax.random.split(key, 3)
    points = jax.random.uniform(cube_key, (uniform + near, 3), minval=-0.5, maxval=0.5)
    if near and len(mesh.faces):
        surface = sample_surface(surface_key, mesh, near)
        perturbed = surface.points + spread * jax.random.normal(noise_key, (near, 3))
        points = points.at[uniform:].set(
            jnp.where(surface.mask[:, None], perturbed, points[uniform:])
        )
    return ImplicitSamples(points, mesh_occupancy(points, mesh), signed_distances(points, mesh))


def _arctan2(y: Array, x: Array) -> Array:
    """Approximates `jnp.arctan2`, which is not vectorised on a CPU and would dominate the time."""
    ratio = jnp.minimum(jnp.abs(x), jnp.abs(y)) / jnp.maximum(jnp.abs(x), jnp.abs(y))
    series = jnp.zeros_like(ratio)
    for coefficient in _ARCTAN_SERIES:
        series = series * ratio**2 + coefficient
    angle = jnp.where(jnp.abs(y) > jnp.abs(x), np.pi / 2 - ratio * series, ratio * series)
    return jnp.sign(y) * jnp.where(x < 0, np.pi - angle, angle)
