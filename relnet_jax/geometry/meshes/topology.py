"""Mesh connectivity: unique edges and vertex adjacency."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.padding import take_rows, zero_padding
from relnet_jax.structures import Mesh

_SENTINEL = jnp.iinfo(jnp.int32).max
_NEIGHBOURS_PER_PASS = 6  # One pass suffices for a regular mesh, whose vertices have degree 6.


class Topology(NamedTuple):
    """A mesh's connectivity. It does not depend on the vertex positions, so compute it once."""

    edges: Int[Array, "*batch edges 2"]  # Sorted, lower vertex index first. Padding is zero.
    edge_mask: Bool[Array, "*batch edges"]
    # The index of the edge from each corner to the next; -1 for padding and for self-loops.
    face_edges: Int[Array, "*batch faces 3"]
    # Vertex v has the neighbours `neighbours[starts[v] : starts[v] + degrees[v]]`.
    neighbours: Int[Array, "*batch twice_edges"]
    starts: Int[Array, "*batch vertices"]
    degrees: Int[Array, "*batch vertices"]
    vertex_mask: Bool[Array, "*batch vertices"] | None
    complete: Bool[Array, "*batch"]  # False if the edge count exceeds the capacity.

    def nan_if_incomplete(self) -> Float[Array, ""]:
        """Returns 0 if `complete`, else NaN. Added to results, since jitted code cannot raise."""
        return jnp.where(self.complete, 0.0, jnp.nan)


def _rank_within_groups(
    groups: Int[Array, " entries"], values: Int[Array, " entries"], group_count: int
) -> tuple[Int[Array, " entries"], Int[Array, " groups"]]:
    """Returns each value's dense rank in its group, and each group's number of distinct values.

    Values equal to `_SENTINEL` are ignored. Each iteration ranks the minimum remaining value of
    every group. Meshes need few iterations, which cost a fraction of XLA's sort on a CPU.
    """

    def rank_minima(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        remaining, counts, rank = state  # A ranked value is replaced by -1 - rank.
        candidates = jnp.where(remaining < 0, _SENTINEL, remaining)
        minima = jnp.full(group_count, _SENTINEL, jnp.int32)
        minima = minima.at[groups].min(candidates, mode="drop", wrap_negative_indices=False)
        is_minimum = (candidates == take_rows(minima, groups)) & (candidates < _SENTINEL)
        return jnp.where(is_minimum, -1 - rank, remaining), counts + (minima < _SENTINEL), rank + 1

    remaining, counts, _ = jax.lax.while_loop(
        lambda state: jnp.any((state[0] >= 0) & (state[0] < _SENTINEL)),
        rank_minima,
        (values, jnp.zeros(group_count, jnp.int32), 0),
    )
    return -1 - remaining, counts


def _scatter_in_bounds(array: Array, indices: Array, values: Array) -> Array:
    """Sets `array[indices] = values`, dropping negative and out-of-range indices."""
    return array.at[indices].set(values, mode="drop", wrap_negative_indices=False)


def build_topology(mesh: Mesh, edge_capacity: int | None = None) -> Topology:
    """Computes a mesh's unique edges and vertex adjacency.

    The run time grows with the maximum vertex degree.

    Args:
        mesh: One mesh with F faces, optionally padded. It need not be closed or manifold.
        edge_capacity: The static length of `edges`. The default of 3F always suffices, and a closed
            mesh needs 3F / 2.

    Returns:
        The topology. If the capacity is exceeded under `jit` or `vmap`, `complete` is false, and
        losses, graph convolutions and subdivisions give NaN.

    Raises:
        ValueError: If `mesh.faces` is not `[F, 3]`, or if the capacity is exceeded in an untraced
            call.
    """
    if mesh.faces.shape[1:] != (3,):
        raise ValueError(
            f"mesh.faces must have shape [F, 3], got {mesh.faces.shape}; batch with jax.vmap"
        )
    capacity = 3 * len(mesh.faces) if edge_capacity is None else edge_capacity
    topology = _compute_topology(mesh, capacity)
    if not isinstance(topology.complete, jax.core.Tracer) and not topology.complete:
        edge_count = topology.face_edges.max() + 1
        raise ValueError(f"mesh has {edge_count} edges, but edge_capacity is {edge_capacity}")
    return topology


@functools.partial(jax.jit, static_argnames="capacity")
def _compute_topology(mesh: Mesh, capacity: int) -> Topology:
    vertex_count = len(mesh.vertices)
    faces = zero_padding(mesh.faces, mesh.face_mask).astype(jnp.int32)
    next_corners = jnp.roll(faces, -1, axis=1)
    low, high = jnp.minimum(faces, next_corners).ravel(), jnp.maximum(faces, next_corners).ravel()
    is_valid = (low >= 0) & (low < high) & (high < vertex_count)

    ranks, higher_degrees = _rank_within_groups(
        low, jnp.where(is_valid, high, _SENTINEL), vertex_count
    )
    first_edges = jnp.cumsum(higher_degrees) - higher_degrees
    face_edges = jnp.where(is_valid, take_rows(first_edges, low) + ranks, -1)
    low, high = (
        _scatter_in_bounds(jnp.zeros(capacity, jnp.int32), face_edges, end) for end in (low, high)
    )
    edge_indices = jnp.arange(capacity, dtype=jnp.int32)
    edge_mask = edge_indices < higher_degrees.sum()

    # Each adjacency list holds the higher vertex indices first, then the lower ones.
    ranks, lower_degrees = _rank_within_groups(
        high, jnp.where(edge_mask, low, _SENTINEL), vertex_count
    )
    degrees = higher_degrees + lower_degrees
    starts = jnp.cumsum(degrees) - degrees
    neighbours = jnp.zeros(2 * capacity, jnp.int32)
    for indices, endpoints in [
        (take_rows(starts - first_edges, low) + edge_indices, high),
        (take_rows(starts + higher_degrees, high) + ranks, low),
    ]:
        neighbours = _scatter_in_bounds(neighbours, jnp.where(edge_mask, indices, -1), endpoints)
    return Topology(
        edges=jnp.stack([low, high], axis=1),
        edge_mask=edge_mask,
        face_edges=face_edges.reshape(-1, 3),
        neighbours=neighbours,
        starts=starts,
        degrees=degrees,
        vertex_mask=mesh.vertex_mask,
        complete=higher_degrees.sum() <= capacity,
    )


@jax.jit
def unique_edges(mesh: Mesh) -> tuple[Int[Array, "edges 2"], Bool[Array, " edges"]]:
    """Computes a mesh's unique edges, without the adjacency lists of `build_topology`.

    Args:
        mesh: One mesh with F faces, optionally padded.

    Returns:
        Sorted vertex index pairs `[3F, 2]`, lower index first and padded with zeros, and their
        mask.

    Raises:
        ValueError: If `mesh.faces` is not `[F, 3]`.
    """
    return build_topology(mesh)[:2]


@jax.custom_vjp
def sum_neighbours(
    values: Float[Array, "vertices channels"], topology: Topology
) -> Float[Array, "vertices channels"]:
    """Sums the values of each vertex's neighbours. Only reverse-mode gradients are defined.

    Args:
        values: `[V, C]`.
        topology: The output of `build_topology`.

    Returns:
        `[V, C]`; zero for vertices with no neighbour.
    """

    def accumulate_neighbours(state: tuple[Array, int]) -> tuple[Array, int]:
        total, first_slot = state
        for offset in range(_NEIGHBOURS_PER_PASS):
            slot = first_slot + offset
            rows = take_rows(values, take_rows(topology.neighbours, topology.starts + slot))
            total += zero_padding(rows, slot < topology.degrees)
        return total, first_slot + _NEIGHBOURS_PER_PASS

    max_degree = topology.degrees.max(initial=0)
    state = accumulate_neighbours((jnp.zeros_like(values), 0))
    return jax.lax.while_loop(lambda state: state[1] < max_degree, accumulate_neighbours, state)[0]


# Adjacency is symmetric, so the gradient is the same gather and needs no scatter.
sum_neighbours.defvjp(
    lambda values, topology: (sum_neighbours(values, topology), topology),
    lambda topology, cotangent: (sum_neighbours(cotangent, topology), None),
)
