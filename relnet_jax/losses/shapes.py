"""Edge-length and smoothness regularisers of a predicted mesh. Each is zero for an empty mesh."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from relnet_jax.geometry.meshes.topology import Topology, sum_neighbours
from relnet_jax.geometry.padding import masked_mean, take_rows, zero_padding
from relnet_jax.geometry.points.distances import safe_sqrt
from relnet_jax.geometry.validation.decorator import validate_arguments
from relnet_jax.geometry.validation.structure_specs import TopologySpec, Vertices

_validate_mesh = validate_arguments(vertices=Vertices("V D"), topology=TopologySpec())


@_validate_mesh
@jax.jit
def edge_loss(
    vertices: Float[Array, "vertices 3"], topology: Topology, target_length: float = 0.0
) -> Float[Array, ""]:
    """Computes the mean of `(length - target_length) ** 2` over unique edges.

    Args:
        vertices: Positions, `[vertices, 3]`.
        topology: The mesh's connectivity.
        target_length: Rest length of an edge, in the units of `vertices`.

    Returns:
        The scalar loss, or NaN if `topology` is incomplete.
    """
    starts, ends = (take_rows(vertices, indices) for indices in topology.edges.T)
    lengths = safe_sqrt(jnp.sum(zero_padding(starts - ends, topology.edge_mask) ** 2, axis=1))
    errors = (lengths - target_length) ** 2
    return masked_mean(errors, topology.edge_mask) + topology.nan_if_incomplete()


@_validate_mesh
@jax.jit
def laplacian_offsets(
    vertices: Float[Array, "vertices 3"], topology: Topology
) -> Float[Array, "vertices 3"]:
    """Computes the vector from each vertex to the mean of its neighbours.

    Pixel2Mesh penalises its change across a stage, which equals this function of the displacements.

    Args:
        vertices: Positions, `[vertices, 3]`.
        topology: The mesh's connectivity.

    Returns:
        Offsets, `[vertices, 3]`: zero for an isolated vertex, and NaN if `topology` is incomplete.
    """
    # Centring avoids catastrophic cancellation for a mesh far from the origin.
    origin = jax.lax.stop_gradient(
        take_rows(vertices, take_rows(topology.neighbours, jnp.array(0)))
    )
    has_neighbours = topology.degrees > 0
    centered = zero_padding(vertices - origin, has_neighbours)
    means = sum_neighbours(centered, topology) / jnp.maximum(topology.degrees, 1)[:, None]
    return means - centered + topology.nan_if_incomplete()


@_validate_mesh
@jax.jit
def laplacian_loss(vertices: Float[Array, "vertices 3"], topology: Topology) -> Float[Array, ""]:
    """Computes the mean unsquared norm of the Laplacian offsets, over vertices with neighbours.

    Args:
        vertices: Positions, `[vertices, 3]`.
        topology: The mesh's connectivity.

    Returns:
        The scalar loss, or NaN if `topology` is incomplete.
    """
    lengths = safe_sqrt(jnp.sum(laplacian_offsets(vertices, topology) ** 2, axis=1))
    return masked_mean(lengths, topology.degrees > 0) + topology.nan_if_incomplete()
