"""Scores a model's depth and normal maps, and the mean map of the training photos as a baseline."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from relnet_jax import distributed
from relnet_jax.metrics.depth import depth_errors, normal_errors
from relnet_jax.models.batch_apply import pad_batch
from relnet_jax.models.dense_heads.depth import resize_maps
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.structures import Batch, ImageFeatures, Inputs, Labels, Maps
from relnet_jax.tasks.contexts import EvaluationContext, LabelRequest, Metrics
from relnet_jax.tree_utils import select_rows

SCORED_SIZE = 240, 320
_NYU_CROP = np.s_[22:236, 20:300]  # Eigen et al.'s, inside which NYU's two cameras overlap.
_BASELINE_PHOTO_COUNT = 1000
_ESTIMATES = ("model", "mean_map")
# The errors of each photo, by kind of metric and estimate.
_PhotoErrors = dict[tuple[str, str], list[dict[str, float]]]


def predict_maps(model: SceneModel, inputs: Inputs, features: ImageFeatures | None = None) -> Maps:
    """Runs the depth head, on `features` if given. Pass it as `method` to `model.apply`."""
    features = features or model.compute_features(inputs, train=False)
    return model.maps(features, model.rescale_inputs(inputs).intrinsics)


def _predict_resized_maps(model: SceneModel, inputs: Inputs) -> Maps:
    return resize_maps(predict_maps(model, inputs), SCORED_SIZE)


def _compute_mean_maps(batches: Iterable[Batch]) -> Maps:
    """Averages normals, and log depths relative to each photo's median at the mean metric scale."""
    log_depth_sums, counts = np.zeros(SCORED_SIZE), np.zeros(SCORED_SIZE)
    normal_sums = np.zeros((*SCORED_SIZE, 3))
    metric_log_medians = []
    for batch in batches:
        labels: Any = batch.example.labels
        normal_sums += labels.normals_camera.sum(axis=0)
        for depth, is_metric in zip(labels.depths, labels.depth_is_metric, strict=True):
            if (is_valid := depth > 0).any():
                median = np.median(depth[is_valid])
                log_depth_sums[is_valid] += np.log(depth[is_valid] / median)
                counts += is_valid
                if is_metric:
                    metric_log_medians.append(np.log(median))
    log_scale = np.mean(metric_log_medians) if metric_log_medians else 0
    return Maps(jnp.asarray(log_depth_sums / counts.clip(1) + log_scale), jnp.asarray(normal_sums))


def _compute_photo_errors(maps: Maps, labels: Labels, crop: Any) -> dict[str, dict[str, float]]:
    """Returns the errors of one photo's `maps`, for each kind of label that it has in `crop`."""
    assert labels.depths is not None and labels.normals_camera is not None
    depth, true_depth = np.exp(maps.log_depths)[crop], labels.depths[crop]
    true_normals, errors = labels.normals_camera[crop], {}
    if true_depth.any():
        errors["aligned_depth"] = depth_errors(depth, true_depth, align_scale=True)
        if labels.depth_is_metric:
            errors["metric_depth"] = depth_errors(depth, true_depth)
    if true_normals.any():
        errors["normals"] = normal_errors(maps.normals_camera[crop], true_normals)
    return jax.device_get(errors)


def evaluate_maps(context: EvaluationContext, nyu_crop: bool = False) -> Metrics:
    """Scores depth and normal maps at `SCORED_SIZE`.

    Args:
        context: A model with the depth task, and a split with depth maps.
        nyu_crop: Whether to score only inside Eigen et al.'s crop.

    Returns:
        Under `aligned_depth`, `metric_depth` and `normals`, the number of `photos` with that label
        and the mean errors of the `model` and, given a train split, of its `mean_map`.
    """
    request = LabelRequest(depth_size=SCORED_SIZE, normals=True)
    training_batches = context.load_training_labels(_BASELINE_PHOTO_COUNT, request)
    baseline = {"mean_map": _compute_mean_maps(training_batches)} if training_batches else {}
    predict, crop = context.bind(_predict_resized_maps), _NYU_CROP if nyu_crop else np.s_[:]
    records = context.split.find_training_records(need_objects=False)
    is_selected = np.bincount(records, minlength=len(context.split))

    photo_errors: _PhotoErrors = {}
    for batch in context.load_batches(is_selected, "Scoring maps", request):
        inputs, labels = jax.tree.map(np.asarray, batch.example)
        predicted = predict(pad_batch(inputs))
        for row in range(len(batch.records)):
            for estimate, maps in ({"model": select_rows(predicted, row)} | baseline).items():
                errors_by_kind = _compute_photo_errors(maps, select_rows(labels, row), crop)
                for kind, errors in errors_by_kind.items():
                    photo_errors.setdefault((kind, estimate), []).append(errors)
    return _average_across_hosts(photo_errors)


def _average_across_hosts(photo_errors: _PhotoErrors) -> Metrics:
    # A host may have no photo, so the metric names come from tracing.
    placeholder = np.ones((1, 1, 3), np.float32)
    depth_names = list(jax.eval_shape(depth_errors, placeholder[0], placeholder[0]))
    normal_names = list(jax.eval_shape(normal_errors, placeholder, placeholder))
    kinds = {"aligned_depth": depth_names, "metric_depth": depth_names, "normals": normal_names}
    metrics: Metrics = {}
    for kind, names in kinds.items():
        for estimate in _ESTIMATES:
            local_errors = photo_errors.get((kind, estimate), [])
            rows = [[errors[name] for name in names] for errors in local_errors]
            table = distributed.concatenate_across_hosts(
                np.reshape(rows, (-1, len(names))).astype(np.float32)
            )
            if len(table):
                means = dict(zip(names, table.mean(axis=0).tolist(), strict=True))
                metrics.setdefault(kind, {"photos": len(table)})[estimate] = means
    return metrics


def format_map_metrics(metrics: Metrics) -> str:
    """Returns the output of `evaluate_maps` as a table."""
    lines = []
    for kind, results in metrics.items():
        widths = {name: max(len(name), 8) + 1 for name in results["model"]}
        lines.append(f"{kind.replace('_', ' ').capitalize()}: {results['photos']} photos")
        lines.append(" " * 10 + "".join(name.rjust(width) for name, width in widths.items()))
        for estimate in filter(results.__contains__, _ESTIMATES):
            cells = (f"{value:{widths[name]}.3f}" for name, value in results[estimate].items())
            lines.append(f"  {estimate.replace('_', ' '):8}" + "".join(cells))
    return "\n".join(lines)
