"""Average precision over a whole split, for any matching criterion."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from relnet_jax.geometry.transforms.boxes import compute_box_iou
from relnet_jax.structures import Detections, GroundTruth
from relnet_jax.tree_utils import select_rows

_DETECTION_BATCH_SIZE = 50_000


class Pairs(NamedTuple):
    """Candidate matches, as row indices into the detections and the ground truth."""

    detections: Int[np.ndarray, " pairs"]
    objects: Int[np.ndarray, " pairs"]
    overlaps: Float[np.ndarray, " pairs"]  # Assignment prefers the highest overlap.

    def select_rows(self, mask: Bool[np.ndarray, " pairs"]) -> "Pairs":
        """Returns the pairs for which `mask` is true."""
        return Pairs._make(column[mask] for column in self)


class Ranking(NamedTuple):
    """The scored detections by descending score, and the photo index of each scored object."""

    photos: Int[np.ndarray, " detections"]
    scores: Float[np.ndarray, " detections"]
    hits: Bool[np.ndarray, " detections"]
    object_photos: Int[np.ndarray, " objects"]


def find_overlapping_pairs(detections: Detections, truth: GroundTruth, min_iou: float) -> Pairs:
    """Pairs each detection with every sufficiently overlapping object of the same photo.

    Args:
        detections: The detections of a split.
        truth: The ground truth of that split, sorted by photo index.
        min_iou: The minimum 2D box IoU, inclusive.

    Returns:
        The pairs, with their box IoUs as `overlaps`.
    """
    batches = []
    for start in range(0, max(len(detections.photos), 1), _DETECTION_BATCH_SIZE):
        photos = detections.photos[start : start + _DETECTION_BATCH_SIZE]
        first_objects = np.searchsorted(truth.photos, photos, "left")
        counts = np.searchsorted(truth.photos, photos, "right") - first_objects
        rows = start + np.repeat(np.arange(len(photos)), counts)
        objects = np.arange(len(rows)) + np.repeat(first_objects + counts - counts.cumsum(), counts)
        ious = compute_box_iou(detections.boxes_xyxy[rows], truth.boxes_xyxy[objects])
        batches.append(Pairs(rows, objects, ious).select_rows(ious >= min_iou))
    return Pairs._make(map(np.concatenate, zip(*batches, strict=True)))


def assign_greedily(pairs: Pairs) -> Pairs:
    """Returns, in order, the pairs whose detection and object no earlier returned pair has."""
    assigned_detections, assigned_objects = set(), set()
    is_retained = np.zeros(len(pairs.objects), bool)
    for index, (row, object_index) in enumerate(
        zip(pairs.detections.tolist(), pairs.objects.tolist(), strict=True)
    ):
        if not (row in assigned_detections or object_index in assigned_objects):
            assigned_detections.add(row)
            assigned_objects.add(object_index)
            is_retained[index] = True
    return pairs.select_rows(is_retained)


def rank_detections(
    detections: Detections,
    truth: GroundTruth,
    matches: Pairs,
    detection_mask: Bool[np.ndarray, " detections"] | bool = True,
) -> Ranking:
    """Assigns each object greedily to its highest-scoring matching detection, as COCO does.

    An unassigned detection is a false positive, unless it matches an ignored object, in which case
    it is excluded. Ties in score are broken by overlap, so the input order does not matter.

    Args:
        detections: The detections of a split.
        truth: The ground truth of that split.
        matches: The pairs that satisfy the matching criterion.
        detection_mask: `[detections]`, true for those to include in the ranking.

    Returns:
        The ranking, whose `hits` mark the true positives.
    """
    is_ignored = truth.ignored[matches.objects]
    scored = matches.select_rows(~is_ignored)
    order = np.lexsort((-scored.overlaps, -detections.scores[scored.detections]))
    hits = np.zeros(len(detections.scores), bool)
    hits[assign_greedily(select_rows(scored, order)).detections] = True
    is_counted = np.ones_like(hits)
    is_counted[matches.detections[is_ignored]] = False
    rows = np.flatnonzero((is_counted | hits) & detection_mask)
    rows = rows[np.argsort(-detections.scores[rows])]
    object_photos = truth.photos[~truth.ignored]
    return Ranking(detections.photos[rows], detections.scores[rows], hits[rows], object_photos)


def rank_detections_by_class(
    detections: Detections,
    truth: GroundTruth,
    matches: Pairs,
    detection_mask: Bool[np.ndarray, " detections"] | bool = True,
) -> dict[int, Ranking]:
    """Applies `rank_detections` to each class separately.

    Args:
        detections: The detections of a split.
        truth: The ground truth of that split.
        matches: The pairs that satisfy the matching criterion. Each must be of a single class.
        detection_mask: `[detections]`, true for those to include in the rankings.

    Returns:
        A ranking by class index, for each class with at least one object that is not ignored.
    """
    return {
        class_index: rank_detections(
            detections,
            truth._replace(ignored=truth.ignored | (truth.classes != class_index)),
            matches.select_rows(truth.classes[matches.objects] == class_index),
            detection_mask & (detections.classes == class_index),
        )
        for class_index in np.unique(truth.classes[~truth.ignored]).tolist()
    }


def compute_precision_recall(
    ranking: Ranking, photo_weights: Float[np.ndarray, " photos"] | None = None
) -> tuple[Float[np.ndarray, " thresholds"], Float[np.ndarray, " thresholds"]]:
    """Computes the precision-recall curve, with one point per distinct score.

    Args:
        ranking: The output of `rank_detections`.
        photo_weights: `[photos]`, such as bootstrap counts. Defaults to ones.

    Returns:
        Precision and recall in [0, 1], each `[thresholds]`, by descending score.
    """

    def get_weights(photos: np.ndarray) -> np.ndarray:
        return np.ones(len(photos)) if photo_weights is None else photo_weights[photos]

    counts = get_weights(ranking.photos)
    is_last_of_tie = np.diff(ranking.scores, append=-np.inf) != 0
    true_positives, positives = (
        values.cumsum()[is_last_of_tie] for values in (counts * ranking.hits, counts)
    )
    object_count = get_weights(ranking.object_photos).sum()
    return true_positives / positives.clip(1e-12), true_positives / max(object_count, 1e-12)


def compute_average_precision(
    ranking: Ranking, photo_weights: Float[np.ndarray, " photos"] | None = None
) -> float:
    """Computes the area under the precision envelope (all-points interpolation).

    Args:
        ranking: The output of `rank_detections`.
        photo_weights: `[photos]`, such as bootstrap counts. Defaults to ones.

    Returns:
        The average precision in percent; 0 if there are no objects or no detections.
    """
    precision, recall = compute_precision_recall(ranking, photo_weights)
    return float(100 * np.sum(_compute_envelope(precision) * np.diff(recall, prepend=0)))


def compute_coco_average_precision(ranking: Ranking) -> float:
    """Computes COCO's average precision: the mean of the precision envelope at 101 recalls.

    Args:
        ranking: The output of `rank_detections`.

    Returns:
        The average precision in percent.
    """
    precision, recall = compute_precision_recall(ranking)
    indices = np.searchsorted(recall, np.linspace(0, 1, 101))
    samples = np.append(_compute_envelope(precision), 0)[indices]
    return float(100 * samples.mean())


def _compute_envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]
