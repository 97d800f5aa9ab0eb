"""Scores a trained model on a prepared split: what `relnet evaluate` does."""

import numpy as np

from data_pipelines import coco_results, dataset, ground_truth, omni3d_results
from relnet_jax import distributed, files
from relnet_jax.errors import InputError
from relnet_jax.evaluation import omni3d_protocol
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.metrics import ap3d
from relnet_jax.structures import UNKNOWN_CLASS, Detections, Poses
from relnet_jax.tasks import TASKS, EvaluationOptions, Metrics
from relnet_jax.tasks.poses import detection_scoring
from relnet_jax.tasks.shapes.scoring import require_shapes


def evaluate_model(
    model: files.PathLike,
    data: files.PathLike | dataset.Split,
    split: str = "test",
    *,
    detections: files.PathLike | None = None,
    omni3d: files.PathLike | None = None,
    shapes: bool = False,
    nyu_crop: bool = False,
) -> Metrics:
    """Scores each task of a model that the split has labels for.

    Args:
        model: A run directory, a model file or "shipped".
        data: A prepared data set, or an open split.
        split: The split's name, unless `data` is a split.
        detections: A COCO result file. If given, these boxes are lifted to 3D and scored by average
            precision instead.
        omni3d: A new directory for the predicted cuboids, in Omni3D's result format.
        shapes: Whether to also score shapes that are decoded from the pose branch's codes.
        nyu_crop: Whether to score depth and normal maps only inside Eigen et al.'s crop.

    Returns:
        The metrics that `relnet evaluate --json` prints. `tasks.format_metrics` formats them.

    Raises:
        InputError: If an input is invalid, `omni3d` is not empty, or nothing can be scored.
    """
    if omni3d:
        files.require_empty_directory(omni3d)
    data_split = data if isinstance(data, dataset.Split) else dataset.open_split(data, split)
    if detections:
        return _evaluate_detections(model, data_split, detections, omni3d)
    return _evaluate_tasks(model, data_split, EvaluationOptions(shapes, nyu_crop), omni3d)


def _list_object_tasks() -> list[str]:
    """Returns the names of the tasks that predict a cuboid for each box."""
    return [task.name for task in TASKS if task.predicts_objects]


def _evaluate_tasks(
    model: files.PathLike,
    split: dataset.Split,
    options: EvaluationOptions,
    omni3d: files.PathLike | None,
) -> Metrics:
    scored_tasks = [task.name for task in TASKS if task.has_evaluator]
    evaluator = Evaluator.load(model, split, *(_list_object_tasks() if omni3d else scored_tasks))
    if options.shapes:
        require_shapes(evaluator)
    metrics: Metrics = {}
    for task in evaluator.tasks:
        metrics |= task.evaluate(evaluator, options)
    if not any(metrics.values()):
        raise InputError(f"{split.directory}: its {split.name} split has no label for this model")
    if omni3d and evaluator.count_objects().any():
        objects = evaluator.read_ground_truth()
        scores = np.ones(len(objects.photos))
        boxes = Detections(objects.photos, objects.boxes_xyxy, scores, objects.classes)
        boxes = boxes.select_rows(np.flatnonzero(~objects.ignored))
        poses = detection_scoring.lift_detections(evaluator, boxes).poses
        _write_omni3d(omni3d, evaluator, boxes, poses)
    return metrics


def _evaluate_detections(
    model: files.PathLike,
    split: dataset.Split,
    path: files.PathLike,
    omni3d: files.PathLike | None,
) -> Metrics:
    labels = ground_truth.read_labels(split)
    detections = coco_results.read_detections(path, split, labels.photo_sizes)
    has_classes = (detections.classes != UNKNOWN_CLASS).all()
    if omni3d and not has_classes:
        raise InputError(f"{path}: `omni3d` needs a category_id on every result")
    evaluator = Evaluator.load(model, split, *_list_object_tasks())
    evaluator.split_labels = labels  # Avoids a second pass over the records.
    filtered_rows = detection_scoring.find_filtered_rows(detections)
    filtered = detections.select_rows(filtered_rows)
    lifted = detection_scoring.lift_detections(evaluator, filtered)
    metrics = detection_scoring.score_detections(evaluator, filtered, lifted)
    if not has_classes:
        return metrics

    # Unlike the paper's protocol, Omni3D's has no score threshold and no suppression.
    rows = ap3d.find_top_detections(detections)
    poses = detection_scoring.lift_unfiltered_rows(
        evaluator, detections, rows, filtered_rows, lifted.poses
    )
    detections = detections.select_rows(rows)
    if omni3d:
        _write_omni3d(omni3d, evaluator, detections, poses)
    protocol = omni3d_protocol.read_protocol(split, labels)
    precisions = ap3d.compute_ap3d(detections, poses, labels.ground_truth, protocol)
    by_class = {split.classes[index]: value for index, value in precisions.items()}
    return detection_scoring.add_ap3d(metrics, by_class, protocol)


def _write_omni3d(
    directory: files.PathLike, evaluator: Evaluator, detections: Detections, poses: Poses
) -> None:
    if distributed.is_primary_host():
        with files.lock_commits(directory):
            # Another process may have written here since the first check.
            files.require_empty_directory(directory)
            omni3d_results.write_results(
                directory, detections, poses, evaluator.split, evaluator.split_labels
            )
