"""AP3D, by the rules of Omni3D's evaluator (Brazil et al., 2023)."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from relnet_jax.geometry.transforms.cuboids import paired_cuboid_iou
from relnet_jax.metrics import average_precision as ap
from relnet_jax.structures import Detections, GroundTruth, Poses
from relnet_jax.tree_utils import map_rows, select_rows

MAX_DETECTIONS = 100  # Per photo and class.
IOU_THRESHOLDS = np.linspace(0.05, 0.5, 10)
_PROXIMITY_IOU = 0.3
_MAX_DEPTH_M = 1e5
_CUBOIDS_PER_CALL = 512
_compute_cuboid_iou = jax.jit(paired_cuboid_iou)


class Protocol(NamedTuple):
    """What AP3D needs to know about a split, in addition to its ground truth.

    Attributes:
        image_ids: Each photo's id. Equal scores in different photos are ranked by ascending id.
        uses_proximity: True for the photos that are not exhaustively labelled.
        boxes_xyxy: Each object's 2D box for the proximity rule.
        has_ignore_rules: Whether the ground truth was prepared with Omni3D's ignore rules.
    """

    image_ids: Sequence[int | str]
    uses_proximity: Bool[np.ndarray, " photos"]
    boxes_xyxy: Float[np.ndarray, "objects 4"]
    has_ignore_rules: bool


def find_top_detections(detections: Detections) -> Int[np.ndarray, " rows"]:
    """Returns the ascending rows of the best `MAX_DETECTIONS` of each photo and class.

    Among equal scores, the earlier row is preferred.
    """
    order = np.lexsort((-detections.scores, detections.classes, detections.photos))
    keys = np.stack([detections.photos, detections.classes], axis=1)[order]
    is_retained = np.ones(len(order), bool)
    is_retained[MAX_DETECTIONS:] = (keys[MAX_DETECTIONS:] != keys[:-MAX_DETECTIONS]).any(axis=1)
    return np.sort(order[is_retained])


def _rank_image_ids(image_ids: Sequence[int | str]) -> Int[np.ndarray, " photos"]:
    """Returns each id's index in sorted order, in which integers precede other ids."""
    keys = [(0, value) if isinstance(value, int) else (1, str(value)) for value in image_ids]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


def _is_out_of_range(poses: Poses) -> Bool[np.ndarray, " cuboids"]:
    depths = np.asarray(poses.centers_camera)[:, 2]
    return (depths < 0) | (depths > _MAX_DEPTH_M)


def _find_candidates(
    detections: Detections, poses: Poses, truth: GroundTruth, protocol: Protocol
) -> tuple[ap.Pairs, Bool[np.ndarray, " detections"]]:
    """Returns the pairs that may match, with 3D IoUs, and the detections that proximity ignores."""
    pairs = ap.find_overlapping_pairs(detections, truth._replace(boxes_xyxy=protocol.boxes_xyxy), 0)
    pairs = pairs.select_rows(detections.classes[pairs.detections] == truth.classes[pairs.objects])
    is_allowed = ~protocol.uses_proximity[truth.photos[pairs.objects]]
    is_allowed |= pairs.overlaps > _PROXIMITY_IOU
    # A detection in a photo without an object of its class is in no pair, and is not ignored.
    is_distant = np.zeros(len(detections.photos), bool)
    is_distant[pairs.detections] = True
    is_distant[pairs.detections[is_allowed]] = False

    has_cuboid = (np.asarray(truth.poses.sizes) > 0).all(axis=1)
    pairs = pairs.select_rows(is_allowed & has_cuboid[pairs.objects])
    cuboids = *select_rows(poses, pairs.detections), *select_rows(truth.poses, pairs.objects)
    ious = map_rows(_compute_cuboid_iou, cuboids, _CUBOIDS_PER_CALL)
    return pairs._replace(overlaps=ious), is_distant


def compute_ap3d(
    detections: Detections, poses: Poses, truth: GroundTruth, protocol: Protocol
) -> dict[int, float]:
    """Computes each class's 101-point average precision, averaged over `IOU_THRESHOLDS`.

    By descending score, each detection takes the unassigned object of its class with the highest
    3D IoU. It takes an ignored object only if no scored one qualifies, and is then not counted.
    Under the proximity rule, a match also needs a 2D IoU above 0.3, and a detection that has none
    is not counted if its photo has an object of its class. Photos without translation labels are
    excluded.

    Args:
        detections: The unfiltered detections of a split, with known classes. Equal scores within
            a photo keep their order.
        poses: Their cuboids, one row each.
        truth: The split's objects.
        protocol: The split's ids and rules.

    Returns:
        A percentage by class index, for each class with a scored object.
    """
    detections, poses = select_rows((detections, poses), find_top_detections(detections))
    is_excluded = ~truth.get_translation_mask()
    is_ignored = truth.ignored | is_excluded | _is_out_of_range(truth.poses)
    pairs, is_distant = _find_candidates(detections, poses, truth, protocol)
    is_eligible = ~is_distant & ~np.isin(detections.photos, truth.photos[is_excluded])

    order = np.lexsort((_rank_image_ids(protocol.image_ids)[detections.photos], -detections.scores))
    ranks = np.argsort(order)
    # Among equal IoUs, Omni3D's evaluator takes the last object.
    sort_keys = -pairs.objects, -pairs.overlaps, is_ignored[pairs.objects], ranks[pairs.detections]
    pairs = select_rows(pairs, np.lexsort(sort_keys))

    precisions: dict[int, list[float]] = {
        class_index: [] for class_index in np.unique(truth.classes[~is_ignored]).tolist()
    }
    for threshold in IOU_THRESHOLDS:
        matches = ap.assign_greedily(pairs.select_rows(pairs.overlaps >= threshold))
        is_hit, is_counted = np.zeros(len(order), bool), ~_is_out_of_range(poses)
        is_hit[matches.detections] = is_counted[matches.detections] = ~is_ignored[matches.objects]
        counted_rows = order[(is_counted & is_eligible)[order]]
        for class_index, values in precisions.items():
            rows = counted_rows[detections.classes[counted_rows] == class_index]
            object_photos = truth.photos[~is_ignored & (truth.classes == class_index)]
            # Ranks replace the scores, so that tied detections enter the curve one at a time.
            ranking = ap.Ranking(
                detections.photos[rows], -ranks[rows].astype(float), is_hit[rows], object_photos
            )
            values.append(ap.compute_coco_average_precision(ranking))
    return {class_index: float(np.mean(values)) for class_index, values in precisions.items()}
