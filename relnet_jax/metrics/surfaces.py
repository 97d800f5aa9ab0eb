"""Surface metrics between predicted and ground-truth point samples, computed on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from relnet_jax.geometry.points.neighbour_search import query_neighbours
from relnet_jax.geometry.validation.array_specs import Distances, Normals
from relnet_jax.geometry.validation.decorator import validate_arguments

# Mesh R-CNN's protocol: the ground truth's longest edge after scaling, and the F1 thresholds.
LONGEST_EDGE = 10.0
THRESHOLDS = (0.1, 0.3, 0.5)


class SurfaceScores(NamedTuple):
    """Precision, recall and F1 are in [0, 1]. Distances are in the unit after any scaling."""

    chamfer: float  # The sum of the mean squared distances in both directions.
    unsquared_chamfer: float
    precision: Float[np.ndarray, " thresholds"]
    recall: Float[np.ndarray, " thresholds"]
    f1: Float[np.ndarray, " thresholds"]
    normal_consistency: float | None  # The mean absolute cosine; None without normals.


def _validate_vectors(name: str, values: ArrayLike, count: int | None = None) -> np.ndarray:
    vectors = np.asarray(values, np.float64)
    if vectors.ndim != 2 or vectors.shape[1] != 3 or count not in (None, len(vectors)):
        raise ValueError(f"{name} must have shape [{count or 'N'}, 3], got {vectors.shape}")
    if not np.isfinite(vectors).all():
        raise ValueError(f"{name} must be finite, got NaN or infinity; remove any padding")
    return vectors


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


@validate_arguments(
    predicted_normals=Normals("..."), truth_normals=Normals("..."), thresholds=Distances("T")
)
def score_surface(
    predicted: ArrayLike,
    truth: ArrayLike,
    predicted_normals: ArrayLike | None = None,
    truth_normals: ArrayLike | None = None,
    *,
    thresholds: Sequence[float] = THRESHOLDS,
    longest_edge: float | None = None,
) -> SurfaceScores:
    """Computes all surface metrics in float64, from one search in each direction.

    Args:
        predicted: Points `[P, 3]`, without padding.
        truth: Ground-truth points `[Q, 3]` in the same frame and unit, with Q at least 1.
        predicted_normals: `[P, 3]`, of any length. Pass both sets of normals or neither.
        truth_normals: `[Q, 3]`, of any length.
        thresholds: T unsquared distances. A point matches if its distance is strictly less.
        longest_edge: If set, both sets are first scaled so that the axis-aligned bounding box of
            `truth` has this longest edge. The default thresholds assume `LONGEST_EDGE`.

    Returns:
        The scores, with `precision`, `recall` and `f1` of shape `[T]`. An empty prediction has
        infinite Chamfer distances and 0 for the other metrics.

    Raises:
        ValueError: If an array has the wrong shape or is not finite, `truth` is empty, only one set
            of normals is passed, a threshold is negative, or `longest_edge` is set and either it or
            the extent of `truth` is not positive.
    """
    a, b = _validate_vectors("predicted", predicted), _validate_vectors("truth", truth)
    if len(b) == 0:
        raise ValueError(f"truth must have at least one point, got shape {b.shape}")
    normals = None
    if predicted_normals is not None and truth_normals is not None:
        normals = (
            _normalize_rows(_validate_vectors("predicted_normals", predicted_normals, len(a))),
            _normalize_rows(_validate_vectors("truth_normals", truth_normals, len(b))),
        )
    elif predicted_normals is not None or truth_normals is not None:
        raise ValueError("predicted_normals and truth_normals must both be set, or both be None")
    if longest_edge is not None:
        if not 0 < longest_edge < np.inf:
            raise ValueError(f"longest_edge must be positive and finite, got {longest_edge}")
        extent = np.ptp(b, axis=0).max()
        if extent == 0:
            raise ValueError(f"truth has zero extent and cannot be scaled to {longest_edge=}")
        a, b = a * (longest_edge / extent), b * (longest_edge / extent)
    if len(a) == 0:
        precision, recall, f1 = np.zeros((3, len(thresholds)))
        return SurfaceScores(np.inf, np.inf, precision, recall, f1, 0.0 if normals else None)

    a_to_b, nearest_in_b = (array[:, 0] for array in query_neighbours(a, b, 1))
    b_to_a, nearest_in_a = (array[:, 0] for array in query_neighbours(b, a, 1))
    precision, recall = (
        np.greater.outer(thresholds, distances).mean(axis=1) for distances in (a_to_b, b_to_a)
    )
    total = precision + recall
    consistency = None
    if normals:
        pairs = [(normals[0], normals[1][nearest_in_b]), (normals[1], normals[0][nearest_in_a])]
        consistency = float(np.mean([np.abs(np.vecdot(*pair)).mean() for pair in pairs]))
    return SurfaceScores(
        chamfer=float(np.mean(a_to_b**2) + np.mean(b_to_a**2)),
        unsquared_chamfer=float(a_to_b.mean() + b_to_a.mean()),
        precision=precision,
        recall=recall,
        f1=2 * precision * recall / np.where(total > 0, total, 1),
        normal_consistency=consistency,
    )
