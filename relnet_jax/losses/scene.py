"""The losses of 3D-RelNet. Each is a mean over the real objects or pairs of the entire batch."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.order_statistics import select_max
from relnet_jax.geometry.padding import masked_mean
from relnet_jax.geometry.transforms import bins, relations, symmetry
from relnet_jax.losses.common import Losses, compute_mean_cross_entropy, compute_nll
from relnet_jax.structures import Labels, PoseEstimates, Poses, Relations

# Every yaw of a rotationally symmetric object is correct. They are sampled every 15 degrees.
_YAW_COUNT = 24


def compute_class_loss(
    logits: Float[Array, "batch objects classes"],
    classes: Int[Array, "batch objects"],
    mask: Bool[Array, "batch objects"],
) -> Float[Array, ""]:
    """Computes the mean classification cross-entropy.

    Args:
        logits: `[batch, objects, classes]`.
        classes: Ground-truth class indices, `[batch, objects]`.
        mask: True for real objects, `[batch, objects]`.

    Returns:
        The scalar loss.
    """
    return masked_mean(compute_nll(logits, classes), mask)


def clear_padding(labels: Labels, mask: Bool[Array, "batch objects"]) -> Labels:
    """Replaces the poses of padded objects by finite values, since NaNs would reach the gradient.

    Args:
        labels: Padded labels, `[batch, objects]`.
        mask: True for real objects, `[batch, objects]`.

    Returns:
        `labels`, in which padding has unit size, zero centre and rotation, and no shape.
    """
    is_real = mask[..., None]
    poses = Poses(
        jnp.where(is_real, labels.poses.centers_camera, 0),
        jnp.where(is_real, labels.poses.sizes, 1),
        jnp.where(is_real[..., None], labels.poses.camera_from_object, 0),
    )
    return labels._replace(poses=poses, has_shape=labels.has_shape & mask)


def _compute_size_and_rotation_errors(
    estimates: PoseEstimates, ground_truth: Poses, rotation_bins: Float[Array, "bins 3 3"]
) -> tuple[Array, Array]:
    log_sizes = jnp.broadcast_to(estimates.log_sizes, ground_truth.sizes.shape)
    true_bins = bins.find_rotation_bin(ground_truth.camera_from_object, rotation_bins)
    return (
        jnp.abs(log_sizes - jnp.log(ground_truth.sizes)).mean(axis=-1),
        compute_nll(estimates.rotation_logits, true_bins),
    )


def select_best_labelling(
    estimates: PoseEstimates, labels: Labels, rotation_bins: Float[Array, "bins 3 3"]
) -> Poses:
    """Selects each object's symmetry-equivalent pose with the minimum size plus rotation loss.

    Args:
        estimates: Predicted poses, `[batch, objects]`.
        labels: Ground-truth poses and symmetries.
        rotation_bins: Rotation matrices, `[bins, 3, 3]`, in the frame of `labels.poses`.

    Returns:
        Poses, `[batch, objects]`, whose sizes and rotations belong to the same labelling.
    """

    def compute_cost(candidates: Poses) -> Array:
        return jnp.add(*_compute_size_and_rotation_errors(estimates, candidates, rotation_bins))

    yaws = symmetry.make_uniform_yaws(_YAW_COUNT, labels.symmetries.ndim)
    return symmetry.select_best_labelling(labels.poses, labels.symmetries, yaws, compute_cost)


def compute_pose_losses(
    estimates: PoseEstimates,
    ground_truth: Poses,
    mask: Bool[Array, "batch objects"],
    rotation_bins: Float[Array, "bins 3 3"],
    translation_mask: Bool[Array, "batch objects"] | None = None,
) -> Losses:
    """Computes the per-object losses.

    Args:
        estimates: Predicted poses, `[batch, objects]`.
        ground_truth: Poses from `select_best_labelling`.
        mask: True for real objects, `[batch, objects]`.
        rotation_bins: Rotation matrices, `[bins, 3, 3]`.
        translation_mask: The subset of `mask` whose centres are valid labels. Defaults to `mask`.

    Returns:
        The scalars "translation" (squared error in metres), "scale" (L1 of log-sizes) and
        "rotation" (negative log-likelihood of the nearest bin).
    """
    scale, rotation = _compute_size_and_rotation_errors(estimates, ground_truth, rotation_bins)
    translation = jnp.mean((estimates.centers_camera - ground_truth.centers_camera) ** 2, axis=-1)
    translation_mask = mask if translation_mask is None else translation_mask
    return {
        "translation": masked_mean(translation, translation_mask),
        "scale": masked_mean(scale, mask),
        "rotation": masked_mean(rotation, mask),
    }


def compute_relation_losses(
    estimates: Relations,
    ground_truth: Poses,
    symmetries: Int[Array, "batch objects"],
    mask: Bool[Array, "batch objects"],
    direction_bins: Float[Array, "bins 3"],
    translation_mask: Bool[Array, "batch objects"] | None = None,
) -> Losses:
    """Computes the per-pair losses.

    Args:
        estimates: Predicted relations, `[batch, objects, objects]`.
        ground_truth: Camera-frame poses, `[batch, objects]`.
        symmetries: `Symmetry` values, `[batch, objects]`.
        mask: True for real objects, `[batch, objects]`.
        direction_bins: Unit vectors in the source object's frame, `[bins, 3]`.
        translation_mask: The subset of `mask` whose centres are valid labels. Defaults to `mask`.

    Returns:
        The scalars "relative_translation", "relative_scale" and "direction".
    """
    translation_mask = mask if translation_mask is None else translation_mask
    pair_mask, offset_mask = map(relations.make_pair_mask, (mask, translation_mask))
    offset_errors = estimates.offsets_camera - relations.compute_pair_differences(
        ground_truth.centers_camera
    )
    ratio_errors = estimates.log_size_ratios - relations.compute_pair_differences(
        jnp.log(ground_truth.sizes)
    )
    direction = compute_direction_loss(
        estimates.direction_logits, ground_truth, symmetries, translation_mask, direction_bins
    )
    return {
        "relative_translation": masked_mean(jnp.mean(offset_errors**2, axis=-1), offset_mask),
        "relative_scale": masked_mean(jnp.abs(ratio_errors).mean(axis=-1), pair_mask),
        "direction": direction,
    }


def compute_direction_loss(
    logits: Float[Array, "batch objects objects bins"],
    ground_truth: Poses,
    symmetries: Int[Array, "batch objects"],
    mask: Bool[Array, "batch objects"],
    direction_bins: Float[Array, "bins 3"],
) -> Float[Array, ""]:
    """Computes the direction bins' negative log-likelihood, minimised over the source's symmetries.

    Args:
        logits: At `[b, m, n]`, the logits of the direction from m to n in m's frame.
        ground_truth: Poses, `[batch, objects]`.
        symmetries: `Symmetry` values, `[batch, objects]`.
        mask: True for real objects, `[batch, objects]`.
        direction_bins: Unit vectors, `[bins, 3]`.

    Returns:
        The scalar mean over ordered pairs.
    """
    equivalent_poses = symmetry.compute_equivalent_poses(
        ground_truth, symmetries, symmetry.make_uniform_yaws(_YAW_COUNT, mask.ndim)
    )
    directions = relations.compute_relative_directions(
        equivalent_poses.centers_camera, equivalent_poses.camera_from_object
    )
    true_bins = bins.find_direction_bin(directions, direction_bins)
    min_nll = -select_max(-compute_nll(logits, true_bins), axis=0)
    return masked_mean(min_nll, relations.make_pair_mask(mask))


def compute_shape_code_loss(
    codes: Float[Array, "batch objects code"], labels: Labels
) -> Float[Array, ""]:
    """Computes the mean squared error of the shape codes.

    Args:
        codes: Predictions, `[batch, objects, code]`.
        labels: Labels with `shape_codes`. Only objects with `has_shape` count.

    Returns:
        The scalar loss.
    """
    assert labels.shape_codes is not None
    true_codes = jnp.where(labels.has_shape[..., None], labels.shape_codes, 0)
    return masked_mean(jnp.mean((codes - true_codes) ** 2, axis=-1), labels.has_shape)


def compute_voxel_loss(
    logits: Float[Array, "shapes 32 32 32"],
    voxels: Float[Array, "shapes 32 32 32"],
    mask: Bool[Array, " shapes"],
) -> Float[Array, ""]:
    """Computes the mean binary cross-entropy of voxel grids.

    Args:
        logits: Occupancy logits, `[shapes, 32, 32, 32]`.
        voxels: Ground-truth occupancies, of the same shape.
        mask: True for real shapes, `[shapes]`.

    Returns:
        The scalar loss.
    """
    return masked_mean(compute_mean_cross_entropy(logits, voxels), mask)
