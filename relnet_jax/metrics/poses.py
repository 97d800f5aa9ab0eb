"""The pose metrics of the paper's appendix, and oriented 3D IoU."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.transforms import symmetry
from relnet_jax.geometry.transforms.cuboids import paired_cuboid_iou
from relnet_jax.geometry.transforms.rotations import compute_geodesic_angle
from relnet_jax.structures import Poses

# In metres, degrees, mean absolute log2 size ratio, and IoU.
THRESHOLDS = {"translation": 0.5, "rotation": 30.0, "scale": 0.2, "iou3d": 0.25}
_CENTER_METRICS = ("translation", "iou3d")  # Those that depend on the labelled centre.


class PoseErrors(NamedTuple):
    """Per-object metrics, in the units of `THRESHOLDS`. Higher is better only for `iou3d`."""

    translation: Float[Array, " objects"]
    rotation: Float[Array, " objects"]
    scale: Float[Array, " objects"]
    iou3d: Float[Array, " objects"]


@jax.jit
def compute_pose_errors(
    predicted: Poses, truth: Poses, symmetries: Int[Array, " objects"]
) -> PoseErrors:
    """Computes per-object pose errors against the best symmetry-equivalent ground truth.

    All four metrics use one labelling, which minimises the sum of the rotation and scale errors,
    each divided by its threshold.

    Args:
        predicted: N poses in the camera frame, in metres.
        truth: The N corresponding ground-truth poses.
        symmetries: `Symmetry` values `[N]`.

    Returns:
        One array `[N]` per metric.
    """

    def compute_rotation_and_scale_errors(labelling: Poses) -> tuple[Array, Array]:
        rotations = jnp.broadcast_to(predicted.camera_from_object, (*labelling.sizes.shape, 3))
        sizes = jnp.broadcast_to(predicted.sizes, labelling.sizes.shape)
        angle = compute_geodesic_angle(rotations, labelling.camera_from_object)
        return jnp.degrees(angle), jnp.abs(jnp.log2(sizes / labelling.sizes)).mean(axis=-1)

    def compute_cost(labelling: Poses) -> Array:
        rotation, scale = compute_rotation_and_scale_errors(labelling)
        return rotation / THRESHOLDS["rotation"] + scale / THRESHOLDS["scale"]

    closest_yaw = symmetry.compute_closest_yaw(
        truth.camera_from_object, predicted.camera_from_object
    )
    yaws = closest_yaw[None] + symmetry.make_uniform_yaws(4, 1)
    truth = symmetry.select_best_labelling(truth, symmetries, yaws, compute_cost)
    return PoseErrors(
        jnp.linalg.norm(predicted.centers_camera - truth.centers_camera, axis=-1),
        *compute_rotation_and_scale_errors(truth),
        paired_cuboid_iou(*predicted, *truth),
    )


def is_within_threshold(metric: str, values: np.ndarray) -> np.ndarray:
    """Compares metric values with their threshold, inclusively.

    Args:
        metric: A key of `THRESHOLDS`.
        values: Values of that metric, of any shape.

    Returns:
        True where an error is at most its threshold, or `iou3d` is at least its threshold.
    """
    return values >= THRESHOLDS[metric] if metric == "iou3d" else values <= THRESHOLDS[metric]


def get_metric_mask(
    metric: str, errors: PoseErrors, has_translation: Bool[np.ndarray, " objects"] | None
) -> Bool[np.ndarray, " objects"]:
    """Returns true for the objects that `metric` scores. `has_translation` None means all."""
    if has_translation is not None and metric in _CENTER_METRICS:
        return has_translation
    return np.ones(len(errors.translation), bool)


def summarize_pose_errors(
    errors: PoseErrors, has_translation: Bool[np.ndarray, " objects"] | None = None
) -> dict[str, dict[str, float | None]]:
    """Aggregates per-object pose errors.

    Args:
        errors: The output of `compute_pose_errors`.
        has_translation: The objects that `translation` and `iou3d` score. Defaults to all.

    Returns:
        For each metric, its `median`, its `mean`, and the percentage `within` its threshold. All
        three are None if the metric scores no object.
    """

    def summarize_metric(name: str, all_values: Array) -> dict[str, float | None]:
        values = np.asarray(all_values, np.float64)[get_metric_mask(name, errors, has_translation)]
        if len(values) == 0:
            return dict.fromkeys(["median", "mean", "within"])
        return {
            "median": float(np.median(values)),
            "mean": float(values.mean()),
            "within": float(100 * is_within_threshold(name, values).mean()),
        }

    return {name: summarize_metric(name, values) for name, values in errors._asdict().items()}
