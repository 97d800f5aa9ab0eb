"""Pixel `xyxy` boxes: IoU, regression deltas and non-maximum suppression."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def compute_enclosing_box(
    first: Float[Array, "*batch 4"], second: Float[Array, "*batch 4"]
) -> Array:
    """Computes the smallest box that contains both boxes of each pair.

    Args:
        first: `xyxy` boxes `[..., 4]`.
        second: `xyxy` boxes `[..., 4]`.

    Returns:
        `xyxy` boxes `[..., 4]`.
    """
    low, high = jnp.minimum(first, second)[..., :2], jnp.maximum(first, second)[..., 2:]
    return jnp.concatenate([low, high], axis=-1)


def _compute_area(low: Any, high: Any) -> Any:
    extent = (high - low).clip(0)
    return extent[..., 0] * extent[..., 1]


def _compute_intersection_and_union(first: Any, second: Any) -> tuple[Any, Any]:
    xp = first.__array_namespace__()
    low, high = xp.maximum(first, second)[..., :2], xp.minimum(first, second)[..., 2:]
    intersection = _compute_area(low, high)
    first_area, second_area = (_compute_area(box[..., :2], box[..., 2:]) for box in (first, second))
    area_sum = first_area + second_area
    return intersection, (area_sum - intersection).clip(1e-9)


def compute_box_iou(first: Float[Any, "*#batch 4"], second: Float[Any, "*#batch 4"]) -> Any:
    """Computes the intersection over union of each pair of boxes.

    Args:
        first: `xyxy` boxes `[..., 4]`, as a NumPy or JAX array.
        second: `xyxy` boxes that broadcast against `first`.

    Returns:
        IoUs `[...]` in [0, 1], with the array type of `first`. Empty boxes give 0.
    """
    intersection, union = _compute_intersection_and_union(first, second)
    return intersection / union


def compute_generalized_iou(
    first: Float[Array, "*#batch 4"], second: Float[Array, "*#batch 4"]
) -> Array:
    """Computes the IoU minus the fraction of the enclosing box that neither box covers.

    Args:
        first: `xyxy` boxes `[..., 4]`.
        second: `xyxy` boxes that broadcast against `first`.

    Returns:
        Values `[...]` in [-1, 1]. Unlike the IoU, they have a gradient for disjoint boxes.
    """
    intersection, union = _compute_intersection_and_union(first, second)
    enclosing = compute_enclosing_box(first, second)
    enclosing_area = _compute_area(enclosing[..., :2], enclosing[..., 2:])
    return intersection / union - 1 + union / enclosing_area.clip(1e-9)


def apply_deltas(boxes: Float[Array, "*#batch 4"], deltas: Float[Array, "*#batch 4"]) -> Array:
    """Translates and scales boxes by regression deltas.

    Args:
        boxes: `xyxy` boxes `[..., 4]`.
        deltas: `[..., 4]`: the centre's x and y offsets as fractions of the box size, then the log
            scale factors of width and height, which are clipped to [-4, 4].

    Returns:
        `xyxy` boxes `[..., 4]`.
    """
    sizes = boxes[..., 2:] - boxes[..., :2]
    centers = boxes[..., :2] + sizes * (0.5 + deltas[..., :2])
    half_sizes = sizes * jnp.exp(deltas[..., 2:].clip(-4, 4)) / 2
    return jnp.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def suppress_overlaps(
    boxes: Float[Array, "boxes 4"], scores: Float[Array, " boxes"], iou: float, count: int
) -> tuple[Int[Array, " count"], Bool[Array, " count"]]:
    """Applies greedy non-maximum suppression.

    Args:
        boxes: `xyxy` boxes `[N, 4]`.
        scores: `[N]`. A score of `-inf` marks padding.
        iou: A box is suppressed if its IoU with a selected box exceeds this threshold.
        count: The static length of the result.

    Returns:
        The selected indices `[count]` by descending score, and the mask of the valid ones.
    """

    def select_next(remaining: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = remaining.argmax()
        is_overlapping = compute_box_iou(boxes[best][None], boxes) > iou
        suppressed = is_overlapping | (jnp.arange(len(boxes)) == best)
        return jnp.where(suppressed, -jnp.inf, remaining), (best, remaining[best] > -jnp.inf)

    return jax.lax.scan(select_next, scores, length=count)[1]
