"""Scores shapes against ground-truth meshes in each object's true cuboid, as Mesh R-CNN does."""

import math
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from relnet_jax import distributed
from relnet_jax.errors import InputError
from relnet_jax.geometry.volumes.voxels import voxel_iou
from relnet_jax.metrics.surfaces import LONGEST_EDGE, THRESHOLDS, score_surface
from relnet_jax.models.batch_apply import get_batch_size
from relnet_jax.models.predictor import estimate_shapes
from relnet_jax.models.shape_heads import Surface
from relnet_jax.models.shape_heads.targets import sample_surface_points
from relnet_jax.structures import Batch, Mesh, ShapeFeatures
from relnet_jax.tasks.contexts import EvaluationContext, Metrics, ObjectShape
from relnet_jax.tree_utils import pad_rows, select_rows

SAMPLE_COUNT = 10_000
METRIC_NAMES = (
    "chamfer",
    *(f"f1_{threshold}" for threshold in THRESHOLDS),
    "normal_consistency",
    "voxel_iou",
)


class TargetShape(NamedTuple):
    """An object to score."""

    photo: int
    label: str
    size: Float[np.ndarray, "3"]  # Extents in metres.
    surface: Surface  # The ground truth, in the unit cube.


class ShapePrediction(NamedTuple):
    """The model's shape for one `TargetShape`."""

    target: TargetShape
    surface: Surface
    seconds: float  # Per object, from the head's features to the mesh.
    features: ShapeFeatures  # Of every scored object in the same batch.


def sample_points(
    surface: Surface, size: Float[np.ndarray, "3"]
) -> tuple[Float[np.ndarray, "points 3"], Float[np.ndarray, "points 3"] | None]:
    """Returns points of `surface` scaled to `size`, in the object frame, and a mesh's normals."""
    vertices, faces, _ = surface
    if faces is None:
        return vertices * size, None
    if len(faces) == 0:
        return vertices[:0] * size, None
    return sample_surface_points(Mesh._make([vertices, faces, None, None]), size, SAMPLE_COUNT)


def compare_surface(surface: Surface, target: TargetShape) -> list[float]:
    """Scores one predicted shape.

    Args:
        surface: The prediction, in the unit cube.
        target: The ground truth.

    Returns:
        The values of `METRIC_NAMES`. All but `chamfer` are percentages; NaN does not apply.
    """
    points, normals = sample_points(surface, target.size)
    true_points, true_normals = sample_points(target.surface, target.size)
    normal_pair = () if normals is None else (normals, true_normals)
    scores = score_surface(points, true_points, *normal_pair, longest_edge=LONGEST_EDGE)
    iou = np.nan if surface.voxels is None else voxel_iou(surface.voxels, target.surface.voxels)
    fractions = [*scores.f1, scores.normal_consistency or np.nan, iou]
    return [scores.chamfer, *(100 * float(fraction) for fraction in fractions)]


def _summarize_table(table: Float[np.ndarray, "objects metrics"]) -> Metrics:
    """Averages finite values. An empty shape has zero F1 and an infinite Chamfer distance."""
    means = {
        name: float(column[np.isfinite(column)].mean())
        for name, column in zip(METRIC_NAMES, table.T, strict=True)
        if np.isfinite(column).any()
    }
    return {"objects": len(table), "empty": int(np.isinf(table[:, 0]).sum())} | means


def score_surfaces(pairs: Iterable[tuple[TargetShape, Surface]], classes: Sequence[str]) -> Metrics:
    """Averages `compare_surface` over every host's objects.

    Args:
        pairs: This host's targets, each with its predicted surface.
        classes: Every class name that a target may have.

    Returns:
        The counts `objects` and `empty`, the means of `METRIC_NAMES`, and the same `per_class`.
    """
    rows = [
        [classes.index(target.label), *compare_surface(surface, target)]
        for target, surface in pairs
    ]
    table = distributed.concatenate_across_hosts(
        np.reshape(rows, (-1, 1 + len(METRIC_NAMES))).astype(np.float32)
    )
    class_indices, table = table[:, 0].astype(int), jax.device_get(table[:, 1:])
    per_class = {
        classes[index]: _summarize_table(table[class_indices == index])
        for index in np.unique(class_indices)
    }
    return _summarize_table(table) | {"per_class": per_class}


def can_score_shapes(context: EvaluationContext) -> bool:
    """Returns whether both the model and the split have shapes."""
    return context.split.has_shapes and context.model.labels.has_shapes


def require_shapes(context: EvaluationContext) -> None:
    """Raises `InputError` unless `can_score_shapes`."""
    if not can_score_shapes(context):
        raise InputError(f"{context.split.directory}: both the model and this split need shapes")


def load_target_shapes(
    context: EvaluationContext, photo_count: int | None = None, names: Container[str] | None = None
) -> Iterator[tuple[Batch, list[TargetShape | None]]]:
    """Loads this host's batches with their ground-truth shapes.

    Args:
        context: A model and a split.
        photo_count: Limits loading to this many leading photos.
        names: If set, the names of the 3D models to score.

    Yields:
        A batch, and one entry per valid object of it: None if that object is not to be scored.
    """

    def make_target(photo: int, shape: ObjectShape | None) -> TargetShape | None:
        if shape is None or (names is not None and shape.name not in names):
            return None
        return TargetShape(photo, shape.label, shape.size, shape.surface)

    object_counts = context.count_objects(photo_count)
    batches = context.load_batches(object_counts, "Scoring shapes")
    for batch, batch_shapes in zip(batches, context.read_shapes(object_counts), strict=True):
        photos = zip(batch.records, batch_shapes, strict=True)
        yield batch, [make_target(photo, shape) for photo, shapes in photos for shape in shapes]


def predict_shapes(
    context: EvaluationContext, photo_count: int | None = None, names: Container[str] | None = None
) -> Iterator[ShapePrediction]:
    """Predicts this host's shapes, each in its ground-truth cuboid.

    Args:
        context: A model and a split.
        photo_count: Limits prediction to this many leading photos.
        names: If set, the names of the 3D models to predict.

    Yields:
        One prediction per object with a ground-truth shape.

    Raises:
        InputError: If the model or the split has no shapes.
    """
    require_shapes(context)
    estimate = context.bind(estimate_shapes)
    for batch, targets in load_target_shapes(context, photo_count, names):
        inputs, labels = batch.example
        features = estimate(pad_rows((inputs, labels.poses), get_batch_size(inputs.mask.shape[1])))
        is_scored = np.array([target is not None for target in targets], bool)
        features = select_rows(features, tuple(axis[is_scored] for axis in np.nonzero(inputs.mask)))
        start_time = time.perf_counter()
        surfaces = list(context.shape_decoder.decode_surfaces(features))
        seconds = (time.perf_counter() - start_time) / max(len(surfaces), 1)
        for target, surface in zip(filter(None, targets), surfaces, strict=True):
            yield ShapePrediction(target, surface, seconds, features)


def evaluate_shapes(context: EvaluationContext) -> Metrics:
    """Returns `score_surfaces` of every shape that `predict_shapes` yields."""
    pairs = ((prediction.target, prediction.surface) for prediction in predict_shapes(context))
    return score_surfaces(pairs, context.split.classes)


def format_shape_metrics(metrics: Metrics) -> str:
    """Returns the output of `score_surfaces` as a table."""
    names = [name for name in ("objects", "empty", *METRIC_NAMES) if name in metrics]
    lines = ["Shapes".ljust(14) + "".join(f"  {name:>7}" for name in names)]
    for title, row in {"all": metrics, **metrics["per_class"]}.items():
        cells = (f"  {round(row.get(name, math.nan), 2):{max(len(name), 7)}g}" for name in names)
        lines.append(f"  {title:12}" + "".join(cells))
    return "\n".join(lines)
