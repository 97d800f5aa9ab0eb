"""Nearest neighbours, and the distances between point sets that are built on them.

Masks default to None, for which every point is valid. Gradients treat the neighbour indices as
constant.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.padding import masked_mean, take_rows, zero_padding
from relnet_jax.geometry.points.neighbour_search import find_nearest_indices
from relnet_jax.geometry.transforms.rotations import normalize_vectors


class Neighbours(NamedTuple):
    """Search results. A missing neighbour has index -1 and an infinite squared distance."""

    squared_distances: Float[Array, "queries *k"]
    indices: Int[Array, "queries *k"]


class FScores(NamedTuple):
    """Precision, recall and F1 in [0, 1], with one entry per threshold."""

    precision: Float[Array, "*thresholds"]
    recall: Float[Array, "*thresholds"]
    f1: Float[Array, "*thresholds"]


def safe_sqrt(squares: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Computes the square root, with a gradient of zero at zero.

    Args:
        squares: Non-negative values of any shape.

    Returns:
        An array of the same shape.
    """
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


@functools.partial(jax.jit, static_argnames="k")
def k_nearest_neighbours(
    queries: Float[Array, "queries dims"],
    targets: Float[Array, "targets dims"],
    k: int,
    query_mask: Bool[Array, " queries"] | None = None,
    target_mask: Bool[Array, " targets"] | None = None,
) -> Neighbours:
    """Finds the `k` nearest targets of each query.

    Args:
        queries: Points `[P, D]`.
        targets: Points `[Q, D]`, in the same frame and unit.
        k: The static number of neighbours.
        query_mask: `[P]`, true for valid queries. Padded queries have no neighbours.
        target_mask: `[Q]`, true for valid targets.

    Returns:
        `squared_distances` and `indices`, each `[P, k]`, nearest first. Missing neighbours have an
        infinite distance and index -1. The order of distances within a relative 1e-6 is
        unspecified.

    Raises:
        ValueError: If the shapes are not `[P, D]` and `[Q, D]`, or `k` is less than 1.
    """
    if queries.ndim != 2 or queries.shape[1:] != targets.shape[1:]:
        raise ValueError(
            f"queries and targets must have shapes [P, D] and [Q, D], got {queries.shape} and "
            f"{targets.shape}; batch with jax.vmap"
        )
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    dtype = jnp.result_type(queries, targets, jnp.float32)
    queries, targets = zero_padding(queries.astype(dtype), query_mask), targets.astype(dtype)
    indices = find_nearest_indices(queries, targets, target_mask, k)
    if query_mask is not None:
        indices = jnp.where(query_mask[:, None], indices, -1)
    has_neighbour = indices >= 0
    offsets = jnp.where(has_neighbour[..., None], queries[:, None] - take_rows(targets, indices), 0)
    return Neighbours(jnp.where(has_neighbour, jnp.sum(offsets**2, axis=-1), jnp.inf), indices)


@jax.jit
def nearest_neighbours(
    queries: Float[Array, "queries dims"],
    targets: Float[Array, "targets dims"],
    query_mask: Bool[Array, " queries"] | None = None,
    target_mask: Bool[Array, " targets"] | None = None,
) -> Neighbours:
    """Finds the nearest target of each query.

    Args:
        queries: Points `[P, D]`.
        targets: Points `[Q, D]`, in the same frame and unit.
        query_mask: `[P]`, true for valid queries. Padded queries have no neighbour.
        target_mask: `[Q]`, true for valid targets.

    Returns:
        `squared_distances` and `indices`, each `[P]`; infinity and -1 where there is no neighbour.

    Raises:
        ValueError: If the shapes are not `[P, D]` and `[Q, D]`.
    """
    squares, indices = k_nearest_neighbours(queries, targets, 1, query_mask, target_mask)
    return Neighbours(squares[:, 0], indices[:, 0])


def _search_bidirectionally(
    a: Array, b: Array, a_mask: Array | None, b_mask: Array | None
) -> list[tuple[Neighbours, Bool[Array, " points"]]]:
    """Searches from `a` to `b` and back. Each result has the mask of the points to average."""
    a_mask, b_mask = (
        jnp.ones(len(points), bool) if mask is None else mask
        for points, mask in [(a, a_mask), (b, b_mask)]
    )
    return [
        (nearest_neighbours(a, b, a_mask, b_mask), a_mask & b_mask.any()),
        (nearest_neighbours(b, a, b_mask, a_mask), b_mask & a_mask.any()),
    ]


@jax.jit
def chamfer_distance(
    a: Float[Array, "a dims"],
    b: Float[Array, "b dims"],
    a_mask: Bool[Array, " a"] | None = None,
    b_mask: Bool[Array, " b"] | None = None,
) -> Float[Array, ""]:
    """Computes the sum of the mean squared nearest-neighbour distances in both directions.

    Args:
        a: Points `[P, D]`.
        b: Points `[Q, D]`, in the same frame and unit.
        a_mask: `[P]`, true for valid points.
        b_mask: `[Q]`, true for valid points.

    Returns:
        A scalar in squared units. It is 0 if either set is empty, so that the pair adds nothing to
        a loss. To score predictions that may be empty, use `metrics.surfaces.score_surface`.

    Raises:
        ValueError: If the shapes are not `[P, D]` and `[Q, D]`.
    """
    a_to_b, b_to_a = (
        masked_mean(neighbours.squared_distances, mask)
        for neighbours, mask in _search_bidirectionally(a, b, a_mask, b_mask)
    )
    return a_to_b + b_to_a


@jax.jit
def unsquared_chamfer_distance(
    a: Float[Array, "a dims"],
    b: Float[Array, "b dims"],
    a_mask: Bool[Array, " a"] | None = None,
    b_mask: Bool[Array, " b"] | None = None,
) -> Float[Array, ""]:
    """Computes the sum of the mean Euclidean nearest-neighbour distances in both directions.

    Args:
        a: Points `[P, D]`.
        b: Points `[Q, D]`, in the same frame and unit.
        a_mask: `[P]`, true for valid points.
        b_mask: `[Q]`, true for valid points.

    Returns:
        A scalar in the unit of the points; 0 if either set is empty.

    Raises:
        ValueError: If the shapes are not `[P, D]` and `[Q, D]`.
    """
    a_to_b, b_to_a = (
        masked_mean(safe_sqrt(neighbours.squared_distances), mask)
        for neighbours, mask in _search_bidirectionally(a, b, a_mask, b_mask)
    )
    return a_to_b + b_to_a


@jax.jit
def f_scores(
    predicted: Float[Array, "predicted dims"],
    truth: Float[Array, "truth dims"],
    thresholds: float | Sequence[float] | Float[Array, " thresholds"],
    predicted_mask: Bool[Array, " predicted"] | None = None,
    truth_mask: Bool[Array, " truth"] | None = None,
) -> FScores:
    """Computes precision, recall and F1 between two point sets at each distance threshold.

    Args:
        predicted: Points `[P, D]`.
        truth: Ground-truth points `[Q, D]`, in the same frame and unit.
        thresholds: A scalar or `[T]`, as unsquared distances. A point matches if its distance to
            the other set is strictly less than the threshold.
        predicted_mask: `[P]`, true for valid points.
        truth_mask: `[Q]`, true for valid points.

    Returns:
        `precision` (the matched fraction of `predicted`), `recall` (that of `truth`) and `f1`, each
        with the shape of `thresholds`. All are 0 if either set is empty.

    Raises:
        ValueError: If the shapes are not `[P, D]` and `[Q, D]`.
    """
    threshold_array = jnp.asarray(thresholds)

    def compute_matched_fraction(neighbours: Neighbours, mask: Array) -> Array:
        distances = safe_sqrt(neighbours.squared_distances)
        return masked_mean(jnp.subtract.outer(distances, threshold_array) < 0, mask)

    searches = _search_bidirectionally(predicted, truth, predicted_mask, truth_mask)
    precision, recall = (compute_matched_fraction(*search) for search in searches)
    total = precision + recall
    return FScores(precision, recall, 2 * precision * recall / jnp.where(total > 0, total, 1))


@jax.jit
def normal_consistency(
    a: Float[Array, "a 3"],
    a_normals: Float[Array, "a 3"],
    b: Float[Array, "b 3"],
    b_normals: Float[Array, "b 3"],
    a_mask: Bool[Array, " a"] | None = None,
    b_mask: Bool[Array, " b"] | None = None,
) -> Float[Array, ""]:
    """Computes the mean absolute cosine between the normals of nearest neighbours.

    Under one `jit`, it shares its searches with a Chamfer distance of the same points.

    Args:
        a: Points `[P, 3]`.
        a_normals: Their normals `[P, 3]`, of any length.
        b: Points `[Q, 3]`, in the same frame and unit.
        b_normals: Their normals `[Q, 3]`, of any length.
        a_mask: `[P]`, true for valid points.
        b_mask: `[Q]`, true for valid points.

    Returns:
        The average of both directions: a scalar in [0, 1], where 1 is best; 0 if either set is
        empty.

    Raises:
        ValueError: If `a` and `b` are not matrices with the same number of columns.
    """
    a_normals = normalize_vectors(zero_padding(a_normals, a_mask))
    b_normals = normalize_vectors(zero_padding(b_normals, b_mask))
    (a_neighbours, a_mask), (b_neighbours, b_mask) = _search_bidirectionally(a, b, a_mask, b_mask)
    a_cosines = jnp.sum(a_normals * take_rows(b_normals, a_neighbours.indices), axis=-1)
    b_cosines = jnp.sum(b_normals * take_rows(a_normals, b_neighbours.indices), axis=-1)
    a_to_b = masked_mean(jnp.abs(a_cosines), a_mask)
    b_to_a = masked_mean(jnp.abs(b_cosines), b_mask)
    return (a_to_b + b_to_a) / 2
