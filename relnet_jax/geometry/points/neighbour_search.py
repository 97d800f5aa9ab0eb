"""Nearest-neighbour search that never materialises the full distance matrix.

Distances are computed from coordinate differences. The expansion |a|² - 2ab + |b|² suffers
catastrophic cancellation far from the origin.
"""

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_BLOCK_SIZE = 16  # Targets compared per pass over the queries. Must be a power of two.
_PAIR_BATCH_SIZE = 2**17
# With at least this many queries and targets, a k-d tree is faster than brute force on a CPU.
_MIN_TREE_POINTS, _MIN_TREE_POINTS_KNN = 8192, 512
_LEAF_SIZE = 32


def find_nearest_indices(
    queries: Float[Array, "queries dims"],
    targets: Float[Array, "targets dims"],
    target_mask: Bool[Array, " targets"] | None,
    k: int,
) -> Int[Array, "queries k"]:
    """Returns the indices of the `k` nearest valid targets, nearest first, padded with -1."""
    if len(queries) == 0 or len(targets) == 0:
        return jnp.full((len(queries), k), -1, jnp.int32)
    queries, targets = jax.lax.stop_gradient((queries, targets))
    if target_mask is not None:
        targets = jnp.where(target_mask[:, None], targets, jnp.inf)
    brute_force_search = _scan_targets if k == 1 else functools.partial(_scan_queries, k=k)
    if min(len(queries), len(targets)) < (_MIN_TREE_POINTS if k == 1 else _MIN_TREE_POINTS_KNN):
        return brute_force_search(queries, targets)
    tree_search = functools.partial(
        jax.pure_callback,
        functools.partial(_query_tree, k=k),
        jax.ShapeDtypeStruct((len(queries), k), jnp.int32),
        vmap_method="sequential",
    )
    return jax.lax.platform_dependent(queries, targets, cpu=tree_search, default=brute_force_search)


def _scan_targets(
    queries: Float[Array, "queries dims"], targets: Float[Array, "targets dims"]
) -> Int[Array, "queries 1"]:
    """Finds the nearest target with elementwise operations only, since XLA's `argmin` is slow.

    Non-negative floats have the same order as their bit patterns. Replacing the four lowest bits of
    a squared distance with the target's offset in its block lets one integer minimum find both.
    """
    unsigned = np.dtype(f"uint{8 * queries.dtype.itemsize}").type
    offset_bits = unsigned(_BLOCK_SIZE - 1)
    padded = jnp.pad(targets, [(0, -len(targets) % _BLOCK_SIZE), (0, 0)], constant_values=jnp.inf)
    blocks = padded.reshape(-1, _BLOCK_SIZE, targets.shape[1])
    coordinates = queries.T

    def scan_block(best: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, None]:
        start, block = inputs
        keys = []
        for offset in range(_BLOCK_SIZE):
            squares = [(row - block[offset, axis]) ** 2 for axis, row in enumerate(coordinates)]
            bits = functools.reduce(jnp.add, squares).view(unsigned)
            keys.append(bits & ~offset_bits | unsigned(offset))
        key = functools.reduce(jnp.minimum, keys)
        is_nearer = key < best[0]
        index = start + (key & offset_bits).astype(jnp.int32)
        min_key = jnp.minimum(key & ~offset_bits, best[0])
        return (min_key, jnp.where(is_nearer, index, best[1])), None

    infinity = jnp.full(len(queries), jnp.inf, queries.dtype).view(unsigned)
    starts = jnp.arange(0, len(padded), _BLOCK_SIZE, dtype=jnp.int32)
    best, _ = jax.lax.scan(
        scan_block, (infinity, jnp.full(len(queries), -1, jnp.int32)), (starts, blocks)
    )
    return best[1][:, None]


def _scan_queries(
    queries: Float[Array, "queries dims"], targets: Float[Array, "targets dims"], k: int
) -> Int[Array, "queries k"]:
    """Finds the `k` nearest targets with `top_k`, one batch of queries at a time."""
    coordinates = jnp.pad(
        targets, [(0, max(k - len(targets), 0)), (0, 0)], constant_values=jnp.inf
    ).T

    def search(query: Array) -> Array:
        squares = sum((row - query[axis]) ** 2 for axis, row in enumerate(coordinates))
        scores = jnp.where(squares < jnp.inf, -squares, -jnp.inf)
        negated_squares, indices = jax.lax.top_k(scores, k)
        return jnp.where(negated_squares > -jnp.inf, indices, -1)

    return jax.lax.map(search, queries, batch_size=max(_PAIR_BATCH_SIZE // len(targets), 16))


def _query_tree(queries: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """Finds the `k` nearest targets with a k-d tree on the host, skipping non-finite points."""
    queries, targets = np.asarray(queries), np.asarray(targets)
    query_indices, target_indices = (
        np.flatnonzero(np.isfinite(points).all(axis=1)) for points in (queries, targets)
    )
    _, tree_indices = query_neighbours(queries[query_indices], targets[target_indices], k)
    indices = np.full((len(queries), k), -1, np.int32)
    indices[query_indices] = np.append(target_indices, -1)[tree_indices]
    return indices


def query_neighbours(
    queries: Float[np.ndarray, "queries dims"], targets: Float[np.ndarray, "targets dims"], k: int
) -> tuple[Float[np.ndarray, "queries k"], Int[np.ndarray, "queries k"]]:
    """Finds the `k` nearest targets with a k-d tree on the host.

    Duplicates are removed first, since they would take quadratic time: a tree cannot split equal
    targets, and equal queries may all be equidistant from the targets, as at a sphere's centre.

    Args:
        queries: Finite points `[P, D]`.
        targets: Finite points `[Q, D]`.
        k: The number of neighbours.

    Returns:
        Unsquared distances and indices, each `[P, k]`; infinity and -1 for a missing neighbour.
    """
    query_indices, query_slots = _limit_duplicates(queries, 1)
    target_indices, _ = _limit_duplicates(targets, k)
    tree = build_tree(targets[target_indices])
    distances, indices = (
        array.reshape(-1, k)[query_slots] for array in tree.query(queries[query_indices], k)
    )
    # KDTree reports a missing neighbour as the index `tree.n`.
    return distances, np.append(np.arange(len(targets))[target_indices], -1)[indices]


def _limit_duplicates(
    points: Float[np.ndarray, "points dims"], max_copies: int
) -> tuple[np.ndarray | slice, np.ndarray | slice]:
    """Selects at most `max_copies` of each point, unless all of them are rare.

    Returns the indices of the selection, and for each point the index of a copy in the selection.
    """
    # Equal points have equal projections, which are much faster to sort than rows.
    weights = np.sqrt(np.arange(points.shape[1]) + np.pi)
    projections = np.sort(np.einsum("pd,d->p", points, weights))
    if not (projections[_LEAF_SIZE:] == projections[:-_LEAF_SIZE]).any():
        return slice(None), slice(None)
    order, ranks = np.lexsort(points.T), np.arange(len(points))
    is_first = np.r_[True, (points[order[1:]] != points[order[:-1]]).any(axis=1)]
    is_selected = ranks - np.maximum.accumulate(ranks * is_first) < max_copies
    slots = np.empty_like(order)
    slots[order] = np.cumsum(is_selected) - 1
    return order[is_selected], slots


def build_tree(points: Float[np.ndarray, "points dims"]) -> "KDTree":
    """Builds a SciPy k-d tree for nearest-neighbour queries on the host.

    Args:
        points: Finite points `[N, D]`.

    Returns:
        The tree, whose indices refer to `points`.
    """
    from scipy.spatial import KDTree

    # Midpoint splits and uncompacted nodes are faster to build, and to query with distant points.
    return KDTree(points, leafsize=_LEAF_SIZE, balanced_tree=False, compact_nodes=False)
