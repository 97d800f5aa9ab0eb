"""The statistics that a model takes from its training labels: classes, bins and mean poses."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from relnet_jax.geometry.transforms import bins
from relnet_jax.structures import Example, Poses

_MAX_DIRECTIONS = 50_000


@dataclasses.dataclass(frozen=True, eq=False)
class LabelSpace:
    """Class names, rotation and direction bins, and per-class priors. A run stores them."""

    classes: tuple[str, ...]
    has_shapes: bool
    rotation_bins: Float[np.ndarray, "rotations 3 3"]
    direction_bins: Float[np.ndarray, "directions 3"]
    # One pose per class, then the overall mean, which class index -1 selects.
    mean_poses: Poses
    class_shares: Float[np.ndarray, " classes"]  # Frequencies in training; never zero.

    def to_json(self) -> dict[str, Any]:
        """Returns the fields as JSON-serialisable values."""
        return {
            "classes": list(self.classes),
            "has_shapes": self.has_shapes,
            "rotation_bins": self.rotation_bins.tolist(),
            "direction_bins": self.direction_bins.tolist(),
            "mean_poses": {key: value.tolist() for key, value in self.mean_poses._asdict().items()},
            "class_shares": self.class_shares.tolist(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "LabelSpace":
        """Inverts `to_json`.

        Args:
            stored: The "labels" entry of a manifest. Without "class_shares", classes are equally
                frequent.

        Returns:
            The validated label space.

        Raises:
            KeyError: If `stored` lacks a key.
            ValueError: If a value has the wrong type, shape or range.
        """
        classes, has_shapes = stored["classes"], stored["has_shapes"]
        if not (isinstance(classes, list) and all(isinstance(name, str) for name in classes)):
            raise ValueError("labels.classes must be a list of strings")
        if not isinstance(has_shapes, bool):
            raise ValueError("labels.has_shapes must be true or false")
        means, mean_count = stored["mean_poses"], len(classes) + 1
        stored = {"class_shares": [1] * len(classes)} | stored
        labels = cls(
            tuple(classes),
            has_shapes,
            _parse_array(stored, "rotation_bins", None, 3, 3),
            _parse_array(stored, "direction_bins", None, 3),
            Poses(
                _parse_array(means, "centers_camera", mean_count, 3),
                _parse_array(means, "sizes", mean_count, 3),
                _parse_array(means, "camera_from_object", mean_count, 3, 3),
            ),
            _parse_array(stored, "class_shares", len(classes)),
        )
        if (labels.mean_poses.sizes <= 0).any() or (labels.class_shares <= 0).any():
            raise ValueError("labels: sizes and class_shares must be positive")
        return labels


def _parse_array(stored: dict[str, Any], key: str, row_count: int | None, *shape: int) -> Any:
    """Returns `stored[key]` as `row_count` finite rows of `shape`. None allows any count."""
    array = np.array(stored[key], np.float32)
    expected_shape = (array.shape[:1] if row_count is None else (row_count,)) + shape
    if array.shape != expected_shape or not np.isfinite(array).all():
        raise ValueError(f"labels: {key} must be finite, with shape {expected_shape}")
    return array


def fit_label_space(
    examples: Iterable[Example],
    classes: Sequence[str],
    has_shapes: bool,
    rotation_bins: int,
    direction_bins: int,
) -> LabelSpace:
    """Computes the bins, mean poses and class frequencies of training labels, deterministically.

    Args:
        examples: Padded batches.
        classes: Class names, in index order.
        has_shapes: Whether the data has shapes.
        rotation_bins: Number of rotation medoids.
        direction_bins: Number of direction medoids.

    Returns:
        The label space. A class without objects gets the overall mean pose. Centres that are not
        valid labels enter neither the means nor the direction bins.
    """
    columns = []
    directions: list[Any] = [np.zeros((0, 3), np.float32)]
    for inputs, labels in examples:
        mask = np.asarray(inputs.mask)
        is_valid = np.asarray(labels.get_translation_mask(inputs.mask))
        fields = is_valid, labels.classes, *labels.poses
        columns.append([np.asarray(values)[mask] for values in fields])
        offsets = labels.poses.centers_camera[:, None] - labels.poses.centers_camera[:, :, None]
        offsets_object = offsets @ labels.poses.camera_from_object
        pair_mask = is_valid[:, None] & is_valid[:, :, None] & offsets.any(axis=-1)
        directions.append(offsets_object[pair_mask])
    # A data set of depth maps has no objects. Its model never reads these placeholders.
    columns = columns or [
        [np.ones(1, bool), np.full(1, -1), np.zeros((1, 3)), np.ones((1, 3)), np.eye(3)[None]]
    ]
    has_translation, class_indices, centers, sizes, rotations = map(
        np.concatenate, zip(*columns, strict=True)
    )

    rng = np.random.default_rng(0)
    sampled_directions = rng.permutation(np.concatenate(directions))[:_MAX_DIRECTIONS]
    if len(sampled_directions) == 0:  # No photo has a pair, so the bins are arbitrary.
        sampled_directions = rng.normal(size=(direction_bins, 3)).astype(np.float32)
    sampled_directions /= np.linalg.norm(
        sampled_directions.astype(np.float64), axis=1, keepdims=True
    )

    def compute_mean_pose(class_index: int) -> tuple[np.ndarray, ...]:
        selection = class_indices == class_index if class_index in class_indices else slice(None)
        class_centers = centers[has_translation & (class_indices == class_index)]
        valid_centers = class_centers if len(class_centers) else centers[has_translation]
        return (
            valid_centers.mean(axis=0) if len(valid_centers) else np.zeros(3),
            np.exp(np.log(sizes[selection]).mean(axis=0)),
            Rotation.from_matrix(rotations[selection]).mean().as_matrix(),
        )

    counts = np.bincount(class_indices[class_indices >= 0], minlength=len(classes)) + 1
    means = [compute_mean_pose(class_index) for class_index in range(len(classes) + 1)]
    return LabelSpace(
        classes=tuple(classes),
        has_shapes=has_shapes,
        rotation_bins=bins.compute_medoids(rotations, rotation_bins, rng),
        direction_bins=bins.compute_medoids(sampled_directions, direction_bins, rng),
        mean_poses=Poses._make(np.array(field, np.float32) for field in zip(*means, strict=True)),
        class_shares=(counts / counts.sum()).astype(np.float32),
    )
