"""Scores a model's unary and combined poses on ground-truth boxes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from relnet_jax import combiner, distributed
from relnet_jax.metrics.poses import PoseErrors, compute_pose_errors, summarize_pose_errors
from relnet_jax.models.batch_apply import pad_batch
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.structures import Batch, Poses, get_class_indices
from relnet_jax.tasks.contexts import EvaluationContext, Metrics
from relnet_jax.tree_utils import concatenate_rows, map_rows, select_rows

ESTIMATES = ("class_mean", "unary", "combined")
INTERVAL_90 = 1.645  # The half-width of a Gaussian's 90% interval, in standard deviations.
_OBJECTS_PER_CALL = 512
# Each metric's title, threshold label and number of decimals.
_COLUMNS = {
    "translation": ("Translation (m)", "<=0.5", 2),
    "rotation": ("Rotation (deg)", "<=30", 1),
    "scale": ("Scale (log2)", "<=0.2", 2),
    "iou3d": ("3D IoU", ">=.25", 2),
}


class PoseResults(NamedTuple):
    """One row per scored object."""

    photos: Int[np.ndarray, " objects"]
    classes: Int[np.ndarray, " objects"]
    neighbor_counts: Int[np.ndarray, " objects"]  # Other scored objects in the same photo.
    errors: dict[str, PoseErrors]  # By estimate.
    # Each centre coordinate's error in reported standard deviations, if the model has them.
    deviations: Float[np.ndarray, "objects 3"] | None = None
    has_translation: Bool[np.ndarray, " objects"] | None = None  # As in `Labels`.


def format_lambda_name(lam: float) -> str:
    """Returns the key in `PoseResults.errors` of the estimate that is combined with `lam`."""
    return f"lambda_{lam:g}"


def compute_errors(predicted: Poses, ground_truth: Poses, symmetries: np.ndarray) -> PoseErrors:
    """Applies `compute_pose_errors` to any number of objects, with one compiled program."""
    return map_rows(compute_pose_errors, (predicted, ground_truth, symmetries), _OBJECTS_PER_CALL)


def make_empty_poses() -> Poses:
    """Returns the poses of zero objects."""
    return Poses._make(np.zeros((0, *shape), np.float32) for shape in [(3,), (3,), (3, 3)])


def compute_pose_results(
    context: EvaluationContext, lams: Sequence[float] = (), title: str | None = "Scoring"
) -> PoseResults:
    """Computes per-object pose errors on the split's ground-truth boxes.

    Args:
        context: A model with the pose task, and a split.
        lams: Each adds an estimate, combined with that weight on the unary terms.
        title: The progress bar's title, or None for no bar.

    Returns:
        The results of every host's objects.
    """
    model, forward = context.model, context.bind(SceneModel.__call__)
    heads = model.pose_heads
    model_class_indices = get_class_indices(context.split.classes, model.labels.classes)
    lam_by_name = {"combined": None} | {format_lambda_name(lam): lam for lam in lams}

    def predict_batch(batch: Batch) -> tuple[Any, ...]:
        inputs, labels = batch.example
        padded_inputs = pad_batch(inputs)
        prediction = forward(padded_inputs)
        combine = functools.partial(
            heads.combine_estimates, prediction, padded_inputs, combiner.pmap_combine
        )
        mask, classes = np.asarray(inputs.mask), np.asarray(labels.classes)
        combined = {name: combine(lam) for name, lam in lam_by_name.items()}
        estimates = {
            "class_mean": select_rows(model.labels.mean_poses, model_class_indices[classes]),
            "unary": heads.decode_poses(prediction.unary),
        } | {name: heads.decode_poses(estimate) for name, estimate in combined.items()}
        photos, neighbor_counts, _ = np.broadcast_arrays(
            batch.records[:, None], mask.sum(axis=1, keepdims=True) - 1, mask
        )
        stds = heads.calibrate_stds(combined["combined"])
        truth = labels.poses, labels.symmetries, labels.get_translation_mask(inputs.mask)
        columns = photos, classes, neighbor_counts, truth, estimates, stds
        return jax.tree.map(lambda column: np.asarray(column)[: len(mask)][mask], columns)

    # A host may have no photo, so the concatenation starts from empty columns.
    no_ints, no_poses = np.zeros(0, np.int32), make_empty_poses()
    no_estimates = dict.fromkeys([*ESTIMATES, *lam_by_name], no_poses)
    no_stds = no_poses.sizes if heads.CAMERA_AWARE else None
    no_truth = no_poses, no_ints, np.zeros(0, bool)
    empty_columns = no_ints, no_ints, no_ints, no_truth, no_estimates, no_stds
    batches = context.load_batches(context.count_objects(), title)
    photos, classes, neighbor_counts, truth, estimates, stds = concatenate_rows(
        [empty_columns, *map(predict_batch, batches)]
    )
    true_poses, symmetries, has_translation = truth
    errors = {
        name: compute_errors(poses, true_poses, symmetries) for name, poses in estimates.items()
    }
    center_errors = np.abs(estimates["combined"].centers_camera - true_poses.centers_camera)
    deviations = None if stds is None else center_errors / stds
    return distributed.concatenate_across_hosts(
        PoseResults(photos, classes, neighbor_counts, errors, deviations, has_translation)
    )


def summarize_pose_results(results: PoseResults, classes: Sequence[str]) -> Metrics:
    """Aggregates per-object errors.

    Args:
        results: The output of `compute_pose_results`.
        classes: The class names that `results.classes` indexes.

    Returns:
        The metrics of each of `ESTIMATES`: overall, under `two_or_more` for photos with at least
        two objects, and under `per_class`. `without_translation` counts any objects that
        `translation` and `iou3d` exclude.
    """
    all_objects = np.ones(len(results.photos), bool)
    has_translation = all_objects if results.has_translation is None else results.has_translation

    def summarize_subset(mask: np.ndarray) -> Metrics:
        counts = {"objects": int(mask.sum())}
        if excluded_count := int((mask & ~has_translation).sum()):
            counts["without_translation"] = excluded_count
        return counts | {
            name: summarize_pose_errors(*select_rows((results.errors[name], has_translation), mask))
            for name in ESTIMATES
            if mask.any()
        }

    metrics = summarize_subset(all_objects)
    if results.deviations is not None and has_translation.any():
        is_inside = results.deviations[has_translation] <= INTERVAL_90
        metrics["in_90_percent_interval"] = float(100 * np.mean(is_inside))
    return metrics | {
        "two_or_more": summarize_subset(results.neighbor_counts > 0),
        "per_class": {
            classes[index]: summarize_subset(results.classes == index)
            for index in np.unique(results.classes)
        },
    }


def _format_cell(summary: Metrics, decimals: int) -> str:
    if summary["mean"] is None:
        return f"  {'-':>6}{'-':>6}{'-':>7}"
    return "  {median:6.{0}f}{mean:6.{0}f}{within:6.0f}%".format(decimals, **summary)


def _format_rows(title: str, metrics: Metrics, estimates: tuple[str, ...]) -> list[str]:
    if not metrics["objects"]:
        return []
    heading = f"{title}: {metrics['objects']} objects"
    if count := metrics.get("without_translation"):
        heading += f" ({count} with near-orthographic cameras have no translation or 3D IoU)"
    return [heading] + [
        f"  {name.replace('_', ' '):10}"
        + "".join(
            _format_cell(metrics[name][metric], decimals)
            for metric, (_, _, decimals) in _COLUMNS.items()
        )
        for name in estimates
    ]


def format_pose_metrics(metrics: Metrics, per_class: bool = True) -> str:
    """Returns the output of `summarize_pose_results` as a table, with class rows if `per_class`."""
    lines = [
        " " * 12 + "".join(f"  {title:^19}" for title, _, _ in _COLUMNS.values()),
        " " * 12 + "".join(f"  median  mean{within:>7}" for _, within, _ in _COLUMNS.values()),
        *_format_rows("All photos", metrics, ESTIMATES),
        *_format_rows("Photos with two or more", metrics["two_or_more"], ESTIMATES),
    ]
    if "in_90_percent_interval" in metrics:
        lines.append(f"Coordinates in their 90% interval: {metrics['in_90_percent_interval']:.0f}%")
    if per_class:
        for name, class_metrics in metrics["per_class"].items():
            lines += _format_rows(name, class_metrics, ESTIMATES[1:])
    return "\n".join(line.rstrip() for line in lines)
