"""Losses of the camera-aware heads. They use absolute errors, since real labels have outliers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.padding import masked_mean
from relnet_jax.geometry.transforms import relations
from relnet_jax.geometry.transforms.rotations import HIGHEST, compute_relative_rotation
from relnet_jax.losses import scene
from relnet_jax.losses.common import Losses
from relnet_jax.structures import PoseEstimates, Poses, Ratios

Mask = Bool[Array, "batch objects"]


def _compute_smooth_norm(vectors: Float[Array, "*batch 3"]) -> Float[Array, "*batch"]:
    return jnp.sqrt((vectors**2).sum(axis=-1) + 1e-6)


def transform_to_level_frame(poses: Poses, camera_from_level: Float[Array, "batch 3 3"]) -> Poses:
    """Expresses poses in the gravity-aligned frame. No gradient reaches that frame.

    Args:
        poses: Camera-frame poses, `[batch, objects]`.
        camera_from_level: Rotations from the level frame to the camera frame, `[batch, 3, 3]`.

    Returns:
        The poses, with centres and rotations in the level frame.
    """
    frame = jax.lax.stop_gradient(camera_from_level)
    return Poses(
        jnp.matmul(poses.centers_camera, frame, precision=HIGHEST),
        poses.sizes,
        compute_relative_rotation(frame[:, None], poses.camera_from_object),
    )


def compute_up_loss(
    camera_from_level: Float[Array, "batch 3 3"], ground_truth: Poses, mask: Mask
) -> Array:
    """Computes the mean distance between the predicted up vector and each object's +y axis.

    Args:
        camera_from_level: Predicted rotations, `[batch, 3, 3]`.
        ground_truth: Camera-frame poses, `[batch, objects]`.
        mask: True for real objects, `[batch, objects]`.

    Returns:
        The scalar loss.
    """
    errors = camera_from_level[:, None, :, 1] - ground_truth.camera_from_object[..., 1]
    return masked_mean(_compute_smooth_norm(errors), mask)


def compute_translation_loss(
    estimates: PoseEstimates, true_centers: Float[Array, "... 3"], mask: Mask
) -> Array:
    """Computes the mean Euclidean error of the centres.

    Args:
        estimates: Predicted poses, `[batch, objects]`.
        true_centers: Camera-frame centres in metres, `[batch, objects, 3]`.
        mask: True for real objects, `[batch, objects]`.

    Returns:
        The scalar loss, in metres.
    """
    return masked_mean(_compute_smooth_norm(estimates.centers_camera - true_centers), mask)


def compute_std_loss(
    estimates: PoseEstimates, true_centers: Float[Array, "... 3"], mask: Mask
) -> Array:
    """Computes the centres' Gaussian negative log-likelihood. It trains only `center_stds`.

    Args:
        estimates: Predicted poses with `center_stds`, `[batch, objects]`.
        true_centers: Camera-frame centres in metres, `[batch, objects, 3]`.
        mask: True for real objects, `[batch, objects]`.

    Returns:
        The scalar loss, without its constant term.
    """
    assert estimates.center_stds is not None
    errors = jax.lax.stop_gradient(estimates.centers_camera - true_centers)
    stds = jnp.where(mask[..., None], estimates.center_stds, 1)
    return masked_mean((jnp.log(stds) + (errors / stds) ** 2 / 2).mean(axis=-1), mask)


def compute_ratio_losses(
    ratios: Ratios,
    true_centers: Float[Array, "batch objects 3"],
    ground_truth_level: Poses,
    symmetries: Int[Array, "batch objects"],
    mask: Mask,
    direction_bins: Float[Array, "bins 3"],
    translation_mask: Mask | None = None,
) -> Losses:
    """Computes the losses of the pairwise depth ratios, size ratios and directions.

    Args:
        ratios: Predictions, `[batch, objects, objects]`.
        true_centers: Camera-frame centres in metres, `[batch, objects, 3]`.
        ground_truth_level: Poses in the level frame, `[batch, objects]`.
        symmetries: `Symmetry` values, `[batch, objects]`.
        mask: True for real objects, `[batch, objects]`.
        direction_bins: Unit vectors in the source object's frame, `[bins, 3]`.
        translation_mask: The subset of `mask` whose centres are valid labels. Defaults to `mask`.

    Returns:
        The scalars "relative_depth", "relative_scale" and "direction".
    """
    translation_mask = mask if translation_mask is None else translation_mask
    pair_mask, depth_mask = map(relations.make_pair_mask, (mask, translation_mask))
    true_logs = relations.stack_log_depths_and_sizes(
        true_centers, jnp.log(ground_truth_level.sizes)
    )
    errors = jnp.abs(ratios.log_ratios - relations.compute_pair_differences(true_logs))
    return {
        "relative_depth": masked_mean(errors[..., 0], depth_mask),
        "relative_scale": masked_mean(errors[..., 1:].mean(axis=-1), pair_mask),
        "direction": scene.compute_direction_loss(
            ratios.direction_logits,
            ground_truth_level,
            symmetries,
            translation_mask,
            direction_bins,
        ),
    }
