"""Two baselines for the shape heads. Both receive each object's ground-truth class and cuboid."""

import functools
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from data_pipelines import dataset, ground_truth
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.geometry.transforms.pooling import compute_coverage
from relnet_jax.models.shape_heads.base import Surface, grid_surface
from relnet_jax.structures import BACKBONE_STRIDES, VOXEL_SIDE
from relnet_jax.tasks.shapes import scoring

_OCCUPANCY_THRESHOLDS = (0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7)
_SIZE_WEIGHTS = (0.0, 0.3, 1.0, 3.0)
_CLASS_MISMATCH_PENALTY = 100
_F1_INDEX = scoring.METRIC_NAMES.index("f1_0.3")


class Observation(NamedTuple):
    """An object's ground truth, and the L2-normalised mean backbone feature in its box."""

    target: scoring.TargetShape
    embedding: Float[np.ndarray, " channels"]


Baseline = Callable[[Observation], Surface]


def collect_observations(
    evaluator: Evaluator, photo_count: int | None = None, shape_names: Container[str] | None = None
) -> list[Observation]:
    """Embeds the objects of the evaluator's split that have a ground-truth shape.

    Args:
        evaluator: Provides the split and its cached backbone features.
        photo_count: Limits the result to the first photos of the split.
        shape_names: Limits the result to the shapes with these names.

    Returns:
        One observation per object.
    """
    stride = BACKBONE_STRIDES[evaluator.model.config.backbone.kind]
    observations = []
    for batch, targets in scoring.load_target_shapes(evaluator, photo_count, shape_names):
        inputs = batch.example.inputs
        assert inputs.features is not None
        features = np.asarray(inputs.features.fine, np.float32)
        batch_size, height, width, _ = features.shape
        image_box = np.array([[[0, 0, width, height]]]) * stride
        weights = np.asarray(compute_coverage(inputs.boxes_xyxy, image_box, height, width))
        weights = weights.reshape(*inputs.mask.shape, -1)
        embeddings = (weights @ features.reshape(batch_size, height * width, -1))[inputs.mask]
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-9)
        pairs = zip(targets, embeddings, strict=True)
        observations += [Observation(target, embedding) for target, embedding in pairs if target]
    return observations


def fit_class_mean(train_split: dataset.Split, validation: Sequence[Observation]) -> Baseline:
    """Returns the baseline that predicts each class's mean voxel grid in `train_split`.

    Each class's occupancy threshold is the one with the highest F1 on `validation`. A class without
    training shapes uses the mean of all classes.
    """
    labels = ground_truth.read_labels(train_split).ground_truth
    packed_voxels = np.asarray(labels.packed_voxels)
    is_usable = labels.has_shape & ~labels.ignored

    @functools.cache
    def fit_class(label: str) -> Baseline:
        is_in_class = is_usable & (labels.classes == train_split.classes.index(label))
        selected = packed_voxels[is_in_class if is_in_class.any() else is_usable]
        mean_grid = np.unpackbits(selected, axis=1).mean(axis=0).reshape((VOXEL_SIDE,) * 3)
        surfaces = [grid_surface(mean_grid, threshold) for threshold in _OCCUPANCY_THRESHOLDS]
        return _select_best_baseline(
            [lambda _, surface=surface: surface for surface in surfaces],
            [observation for observation in validation if observation.target.label == label],
        )

    return lambda observation: fit_class(observation.target.label)(observation)


def fit_retrieval(train: Sequence[Observation], validation: Sequence[Observation]) -> Baseline:
    """Returns the baseline that predicts the mesh of the nearest object in `train`.

    The distance is the cosine distance between embeddings, plus the squared distance between log
    sizes under the weight with the highest F1 on `validation`. The same class is preferred.
    """
    embeddings = np.stack([embedding for _, embedding in train])
    log_sizes = np.log([target.size for target, _ in train])
    labels = np.array([target.label for target, _ in train])

    def retrieve_surface(size_weight: float, observation: Observation) -> Surface:
        target, embedding = observation
        size_distances = ((log_sizes - np.log(target.size)) ** 2).sum(axis=1)
        distances = 1 - embeddings @ embedding + size_weight * size_distances
        penalties = _CLASS_MISMATCH_PENALTY * (labels != target.label)
        return train[int(np.argmin(distances + penalties))].target.surface

    candidates = [functools.partial(retrieve_surface, weight) for weight in _SIZE_WEIGHTS]
    return _select_best_baseline(candidates, validation)


def _select_best_baseline(
    candidates: Sequence[Baseline], validation: Sequence[Observation]
) -> Baseline:
    def sum_f1(baseline: Baseline) -> float:
        return sum(
            scoring.compare_surface(baseline(observation), observation.target)[_F1_INDEX]
            for observation in validation
        )

    return max(candidates, key=sum_f1)
