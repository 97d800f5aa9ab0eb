"""Lifts a split's detections to 3D, and scores them by the paper's average precisions and AP3D."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from relnet_jax import distributed
from relnet_jax.geometry.transforms.cameras import resize_view
from relnet_jax.metrics import ap3d
from relnet_jax.metrics import average_precision as ap
from relnet_jax.metrics.poses import THRESHOLDS
from relnet_jax.models.batch_apply import pad_batch
from relnet_jax.models.predictor import estimate_objects
from relnet_jax.structures import (
    CONFIDENT_SCORE,
    MAX_OBJECTS,
    Batch,
    Detections,
    GroundTruth,
    Inputs,
    Poses,
    ShapeFeatures,
)
from relnet_jax.tasks.contexts import EvaluationContext, Metrics
from relnet_jax.tasks.detector import MAX_DETECTIONS, filter_detections
from relnet_jax.tasks.poses.scoring import compute_errors
from relnet_jax.tree_utils import concatenate_rows, select_rows

_SHAPES_PER_CHUNK = 4096  # The decoded voxels of a whole split would not fit in memory.
# For NYUv2 the paper's text implies 0.5 m and its authors' code uses this, so both are reported.
_LOOSE_TRANSLATION_M = 1.0


class Thresholds(NamedTuple):
    """The limits within which a detection is a true positive."""

    box_iou: float = 0.5
    translation_m: float = THRESHOLDS["translation"]
    rotation_deg: float = THRESHOLDS["rotation"]
    scale_log2: float = THRESHOLDS["scale"]
    voxel_iou: float | None = 0.25

    def describe(self) -> str:
        shape = f"voxel IoU {self.voxel_iou}" if self.voxel_iou else "no shape test"
        return (
            f"box IoU {self.box_iou}, translation {self.translation_m} m, rotation "
            f"{self.rotation_deg:g} degrees, scale {self.scale_log2} (mean |log2|), {shape}"
        )


WITHOUT_SHAPES = Thresholds(scale_log2=0.5, voxel_iou=None)  # The paper's, for NYUv2.


class LiftedDetections(NamedTuple):
    """The 3D estimates of detections, one row each."""

    poses: Poses
    shapes: ShapeFeatures | None


def get_thresholds(ground_truth: GroundTruth) -> Thresholds:
    """Returns the paper's thresholds for SUNCG if `ground_truth` has shapes, else for NYUv2."""
    return WITHOUT_SHAPES if ground_truth.packed_voxels is None else Thresholds()


def _lift_zero_detections(context: EvaluationContext) -> LiftedDetections:
    """Returns arrays of zero rows, with the shapes and types that the model outputs."""
    arrays = np.zeros((1, 3, 3)), np.zeros((1, 2, 4)), np.ones((1, 2), bool)
    inputs = Inputs._make([*arrays, np.zeros((1, *context.image_size, 3), np.uint8), None, None])
    apply = functools.partial(context.model.apply, method=estimate_objects)
    estimates = jax.eval_shape(apply, context.variables, inputs)
    lifted = LiftedDetections(estimates.poses, estimates.shapes)
    return jax.tree.map(lambda array: np.zeros((0, *array.shape[2:]), array.dtype), lifted)


def lift_detections(
    context: EvaluationContext,
    detections: Detections,
    is_confident: Bool[np.ndarray, " detections"] | None = None,
) -> LiftedDetections:
    """Predicts the pose and shape features of every detection.

    Args:
        context: A model with the pose task, and a split.
        detections: Boxes in that split. The paper's protocol applies `filter_detections` first.
        is_confident: The boxes that influence others; by default, those over `CONFIDENT_SCORE`.

    Returns:
        One row per detection, in the same order, gathered from all hosts.
    """
    estimate = context.bind(estimate_objects)
    confident = detections.scores > CONFIDENT_SCORE if is_confident is None else is_confident

    def lift_batch(batch: Batch) -> tuple[np.ndarray, LiftedDetections]:
        inputs = batch.example.inputs
        slots = np.arange(inputs.mask.shape[1])
        spans = [detections.get_photo_rows(photo) for photo in batch.records]
        starts, stops = np.array([(span.start, span.stop) for span in spans]).T[..., None]
        mask: Any = starts + slots < stops
        rows = starts + slots * mask
        boxes: Any = np.empty((*rows.shape, 4), np.float32)
        input_size = context.get_input_size(batch)
        for row, (height, width) in enumerate(batch.photo_sizes.tolist()):
            _, boxes[row] = resize_view(
                np.eye(3), detections.boxes_xyxy[rows[row]], (height, width), input_size
            )
        inputs = inputs._replace(
            boxes_xyxy=boxes,
            mask=mask,
            confident=confident[rows],
        )
        estimates = estimate(pad_batch(inputs))
        columns = rows, LiftedDetections(estimates.poses, estimates.shapes)
        return jax.tree.map(lambda column: column[: len(mask)][mask], columns)

    box_counts = np.bincount(detections.photos, minlength=len(context.split))
    results = list(map(lift_batch, context.load_batches(box_counts, "Lifting boxes")))
    if not results:  # A host may have no photo.
        results = [(np.zeros(0, int), _lift_zero_detections(context))]
    rows, lifted = distributed.concatenate_across_hosts(concatenate_rows(results))
    return select_rows(lifted, np.argsort(rows))


def find_filtered_rows(detections: Detections) -> Int[np.ndarray, " rows"]:
    """Returns the rows of `detections` that `filter_detections` retains, in its order."""
    # The filter is class-agnostic, so that column can carry the row indices.
    return filter_detections(detections._replace(classes=np.arange(len(detections.photos)))).classes


def lift_unfiltered_rows(
    context: EvaluationContext,
    detections: Detections,
    rows: Int[np.ndarray, " rows"],
    filtered_rows: Int[np.ndarray, " filtered"],
    filtered_poses: Poses,
) -> Poses:
    """Predicts the poses of any number of detections per photo.

    Each box outside `filtered_rows` is influenced by the confident filtered boxes, and influences
    none. Its pose therefore does not depend on how a photo's boxes are divided into passes.

    Args:
        context: A model with the pose task, and a split.
        detections: Unfiltered boxes in that split.
        rows: The rows of `detections` to return poses for.
        filtered_rows: The output of `find_filtered_rows`.
        filtered_poses: The poses of those rows, which are reused.

    Returns:
        One pose per entry of `rows`.
    """
    photos = detections.photos
    sender_rows = filtered_rows[detections.scores[filtered_rows] > CONFIDENT_SCORE]
    remaining_rows = np.setdiff1d(rows, filtered_rows)
    first_indices = np.searchsorted(photos[remaining_rows], photos[remaining_rows])
    passes = (np.arange(len(remaining_rows)) - first_indices) // (MAX_OBJECTS - MAX_DETECTIONS)
    results = [(filtered_rows, filtered_poses)]
    for pass_index in np.unique(passes):
        receivers = remaining_rows[passes == pass_index]
        senders = sender_rows[np.isin(photos[sender_rows], photos[receivers])]
        pass_rows = np.union1d(senders, receivers)
        is_sender = np.isin(pass_rows, senders)
        poses = lift_detections(context, detections.select_rows(pass_rows), is_sender).poses
        results.append((receivers, select_rows(poses, ~is_sender)))
    lifted_rows, poses = concatenate_rows(results)
    order = np.argsort(lifted_rows)
    return select_rows(poses, order[np.searchsorted(lifted_rows[order], rows)])


def _compute_packed_voxel_iou(
    first: UInt8[np.ndarray, "shapes bytes"], second: UInt8[np.ndarray, "shapes bytes"]
) -> Float[np.ndarray, " shapes"]:
    first_bits, second_bits = first.view(np.uint64), second.view(np.uint64)
    intersection = np.bitwise_count(first_bits & second_bits).sum(axis=1)
    union = np.bitwise_count(first_bits | second_bits).sum(axis=1)
    return intersection / union.clip(1)


def _compute_shape_ious(
    pairs: ap.Pairs, shapes: ShapeFeatures, voxels: np.ndarray, decode: Callable[..., np.ndarray]
) -> Float[np.ndarray, " pairs"]:
    pair_count = len(pairs.objects)
    chunks = np.array_split(np.arange(pair_count), pair_count // _SHAPES_PER_CHUNK + 1)
    return np.concatenate(
        [
            _compute_packed_voxel_iou(
                decode(select_rows(shapes, pairs.detections[rows])), voxels[pairs.objects[rows]]
            )
            for rows in chunks
        ]
    )


def rank_by_criteria(
    detections: Detections,
    lifted: LiftedDetections,
    ground_truth: GroundTruth,
    decode: Callable[[ShapeFeatures], np.ndarray] | None = None,
) -> dict[str, ap.Ranking]:
    """Ranks the detections as true and false positives under each of the paper's criteria.

    A box on an ignore region is not counted, whatever its pose. An object without a labelled shape
    passes the shape test, and a model without shapes fails that test on all other objects. An
    object without a translation label passes the translation tests.

    Args:
        detections: The detections of a split.
        lifted: Their poses and shape features.
        ground_truth: The split's objects.
        decode: Maps shape features to packed voxels.

    Returns:
        A ranking by criterion, such as `all` or `box2d+rot`.
    """
    thresholds = get_thresholds(ground_truth)
    pairs = ap.find_overlapping_pairs(detections, ground_truth, thresholds.box_iou)
    is_ignored = ground_truth.ignored[pairs.objects]
    scored_pairs = pairs.select_rows(~is_ignored)
    errors = compute_errors(
        select_rows(lifted.poses, scored_pairs.detections),
        *select_rows((ground_truth.poses, ground_truth.symmetries), scored_pairs.objects),
    )
    has_translation = ground_truth.get_translation_mask()[scored_pairs.objects]
    translation_errors = np.where(has_translation, errors.translation, 0)
    tests: dict[str, Any] = {
        "trans": translation_errors <= thresholds.translation_m,
        "rot": errors.rotation <= thresholds.rotation_deg,
        "scale": errors.scale <= thresholds.scale_log2,
    }
    voxels = ground_truth.packed_voxels
    if voxels is not None:
        tests["shape"] = ~ground_truth.has_shape[scored_pairs.objects]
        if decode and lifted.shapes is not None and thresholds.voxel_iou is not None:
            ious = _compute_shape_ious(scored_pairs, lifted.shapes, voxels, decode)
            tests["shape"] |= ious >= thresholds.voxel_iou
    criteria: dict[str, Any] = {"all": np.all(list(tests.values()), axis=0)}
    criteria |= {f"box2d+{name}": passed for name, passed in tests.items()}
    if voxels is None:
        is_near = translation_errors <= _LOOSE_TRANSLATION_M
        criteria |= {"all@1m": is_near & tests["rot"] & tests["scale"], "box2d+trans@1m": is_near}
    criteria["box2d"] = np.ones(len(scored_pairs.objects), bool)

    def rank_matches(passed: np.ndarray) -> ap.Ranking:
        is_match = is_ignored.copy()
        is_match[~is_ignored] = passed
        return ap.rank_detections(detections, ground_truth, pairs.select_rows(is_match))

    return {name: rank_matches(passed) for name, passed in criteria.items()}


def score_detections(
    context: EvaluationContext, detections: Detections, lifted: LiftedDetections
) -> Metrics:
    """Computes the average precisions of lifted detections.

    Args:
        context: The model that lifted them, and their split.
        detections: The detections that `filter_detections` retained.
        lifted: The output of `lift_detections`.

    Returns:
        `objects`, `thresholds` and `average_precision`, which holds a percentage per criterion.
    """
    ground_truth = context.read_ground_truth()
    decode = context.shape_decoder.decode_packed_voxels
    rankings = rank_by_criteria(detections, lifted, ground_truth, decode)
    precisions = {name: ap.compute_average_precision(ranking) for name, ranking in rankings.items()}
    return {
        "objects": int(context.count_objects().sum()),
        "thresholds": get_thresholds(ground_truth)._asdict(),
        "average_precision": precisions,
    }


def add_ap3d(metrics: Metrics, by_class: dict[str, float], protocol: ap3d.Protocol) -> Metrics:
    """Extends the output of `score_detections` by AP3D.

    Args:
        metrics: The output of `score_detections`.
        by_class: AP3D by class name. If it is empty, nothing is added.
        protocol: The rules that it was computed with.

    Returns:
        `metrics` with the mean as `average_precision["AP3D"]`, and its details under `ap3d`.
    """
    if not by_class:
        return metrics
    mean = sum(by_class.values()) / len(by_class)
    return metrics | {
        "average_precision": metrics["average_precision"] | {"AP3D": mean},
        "ap3d": {
            "ignore_rules": protocol.has_ignore_rules,
            "proximity_photos": int(protocol.uses_proximity.sum()),
            "per_class": by_class,
        },
    }


def format_precisions(metrics: Metrics) -> str:
    """Returns the output of `score_detections` or `add_ap3d` as a table."""
    lines = [f"Average precision (%) at {Thresholds(**metrics['thresholds']).describe()}"]
    lines += [f"  {name:16}{value:6.1f}" for name, value in metrics["average_precision"].items()]
    if details := metrics.get("ap3d"):
        if details["proximity_photos"]:
            lines.append(
                f"AP3D applies the proximity rule to {details['proximity_photos']} photos."
            )
        if not details["ignore_rules"]:
            lines.append(
                "The data set was prepared without --ignore-rules, so AP3D may score objects that "
                "Omni3D's benchmark ignores."
            )
    return "\n".join(lines)
