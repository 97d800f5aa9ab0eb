"""Rotation and direction bins, computed as medoids of the training labels.

Flattened rotation matrices and unit vectors each have a constant norm, so the largest dot product
identifies the smallest angle, and one clustering algorithm serves both.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from relnet_jax.geometry.transforms.rotations import HIGHEST

_KMEDOIDS_ITERATIONS = 30


def find_direction_bin(
    directions: Float[Array, "*batch dims"], bins: Float[Array, "bins dims"]
) -> Int[Array, "*batch"]:
    """Finds the bin with the smallest angle to each direction.

    Args:
        directions: `[..., dims]`.
        bins: `[bins, dims]`, of equal norm and in the same frame.

    Returns:
        Bin indices `[...]`.
    """
    return jnp.argmax(jnp.matmul(directions, bins.T, precision=HIGHEST), axis=-1)


def find_rotation_bin(
    rotations: Float[Array, "*batch 3 3"], bins: Float[Array, "bins 3 3"]
) -> Int[Array, "*batch"]:
    """Finds the bin with the smallest geodesic angle to each rotation.

    Args:
        rotations: Matrices `[..., 3, 3]`.
        bins: Matrices `[bins, 3, 3]`.

    Returns:
        Bin indices `[...]`.
    """
    return find_direction_bin(rotations.reshape(*rotations.shape[:-2], 9), bins.reshape(-1, 9))


def compute_medoids(
    samples: Float[np.ndarray, "samples *value"], count: int, rng: np.random.Generator
) -> Float[np.ndarray, "count *value"]:
    """Clusters rotations or unit vectors by k-medoids, with k-means++ initialisation.

    Args:
        samples: `[N, 3, 3]` or `[N, 3]`, with N at least 1.
        count: The number of clusters.
        rng: The generator for the initialisation.

    Returns:
        `count` of the samples. They repeat if fewer than `count` are distinct.
    """
    points = samples.reshape(len(samples), -1).astype(np.float64)
    medoid_indices = [int(rng.integers(len(points)))]
    distances = np.full(len(points), np.inf)
    while len(medoid_indices) < count:
        to_last_medoid = np.sum((points - points[medoid_indices[-1]]) ** 2, axis=1)
        distances = np.minimum(distances, to_last_medoid + 1e-12)
        medoid_indices.append(rng.choice(len(points), p=distances / distances.sum()))
    for _ in range(_KMEDOIDS_ITERATIONS):
        assignments = np.argmax(points @ points[medoid_indices].T, axis=1)
        for cluster in np.unique(assignments):
            members = np.flatnonzero(assignments == cluster)
            # The member nearest the mean minimises the sum of squared distances in its cluster.
            similarities = points[members] @ points[members].mean(axis=0)
            medoid_indices[cluster] = members[np.argmax(similarities)]
    return samples[medoid_indices]
