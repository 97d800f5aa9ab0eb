"""The detector's losses. Each stage's score is trained towards the IoU of its predicted box."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from relnet_jax.geometry.padding import masked_mean
from relnet_jax.geometry.transforms.boxes import compute_box_iou, compute_generalized_iou
from relnet_jax.losses.common import Losses, compute_binary_cross_entropy, compute_nll
from relnet_jax.structures import Regions

# The paper's IoU thresholds for negative and positive proposals. Targets are linear between them.
_NEGATIVE_IOU, _POSITIVE_IOU = 0.3, 0.7
_MATCH_IOU = 0.5
_BOX_WEIGHT = 2.0


class DetectorOutput(NamedTuple):
    """The outputs of both stages. Boxes are pixel `xyxy` in the resized image."""

    cell_centers: Float[Array, "cells 2"]
    cell_logits: Float[Array, "batch cells"]
    cell_boxes: Float[Array, "batch cells 4"]
    proposals: Float[Array, "batch proposals 4"]
    proposal_logits: Float[Array, "batch proposals"]
    mask: Bool[Array, "batch proposals"]
    boxes: Float[Array, "batch proposals 4"]  # The refined proposals.
    objectness_logits: Float[Array, "batch proposals"]
    class_logits: Float[Array, "batch proposals classes"]

    @property
    def scores(self) -> Float[Array, "batch proposals"]:
        """The geometric mean of the two stages' probabilities."""
        product = jax.nn.sigmoid(self.proposal_logits) * jax.nn.sigmoid(self.objectness_logits)
        return jnp.sqrt(product)


def compute_detector_losses(output: DetectorOutput, regions: Regions) -> Losses:
    """Computes the losses of both detector stages.

    Args:
        output: The detector's predictions.
        regions: Padded ground-truth boxes, in the same pixels.

    Returns:
        The scalars "cell_objectness", "cell_box", "objectness", "box" and "box_class".
    """
    valid_mask = (regions.scored | regions.ignored)[..., None]
    regions = regions._replace(boxes_xyxy=jnp.where(valid_mask, regions.boxes_xyxy, 0))
    return _compute_cell_losses(output, regions) | _compute_proposal_losses(output, regions)


def _compute_cell_losses(output: DetectorOutput, regions: Regions) -> Losses:
    """Assigns each cell to the nearest box centre, if it lies in that box's central region."""
    min_corners = regions.boxes_xyxy[:, None, :, :2]
    max_corners = regions.boxes_xyxy[:, None, :, 2:]
    stride = 2 * output.cell_centers[0, 0]
    # The lower bound gives every box at least the cell that contains its centre.
    radii = ((max_corners - min_corners) / 4).clip(0.75 * stride, 2.5 * stride)
    offsets = (output.cell_centers[None, :, None] - (min_corners + max_corners) / 2) / radii
    squared_distances = offsets[..., 0] ** 2 + offsets[..., 1] ** 2
    scored_distances = jnp.where(regions.scored[:, None], squared_distances, jnp.inf)
    is_positive = (scored_distances <= 1).any(axis=-1)
    loss_mask = is_positive | ~((squared_distances <= 1) & regions.ignored[:, None]).any(axis=-1)
    target_boxes = jnp.take_along_axis(
        regions.boxes_xyxy, scored_distances.argmin(axis=-1)[..., None], axis=1
    )

    score_targets = jnp.where(
        is_positive, jax.lax.stop_gradient(compute_box_iou(output.cell_boxes, target_boxes)), 0
    )
    # The quality focal loss (Li et al., 2020) down-weights the many easy negatives.
    focal_weights = (jax.nn.sigmoid(output.cell_logits) - score_targets) ** 2
    score_losses = jnp.where(
        loss_mask,
        focal_weights * compute_binary_cross_entropy(output.cell_logits, score_targets),
        0,
    )
    box_losses = 1 - compute_generalized_iou(output.cell_boxes, target_boxes)
    return {
        "cell_objectness": score_losses.sum() / jnp.maximum(is_positive.sum(), 1),
        "cell_box": _BOX_WEIGHT * masked_mean(box_losses, is_positive),
    }


def _compute_proposal_losses(output: DetectorOutput, regions: Regions) -> Losses:
    ious = compute_box_iou(output.proposals[:, :, None], regions.boxes_xyxy[:, None])
    best_indices = jnp.where(regions.scored[:, None], ious, -1).argmax(axis=-1)
    target_boxes = jnp.take_along_axis(regions.boxes_xyxy, best_indices[..., None], axis=1)
    has_target = output.mask & regions.scored.any(axis=1, keepdims=True)
    proposal_ious = jnp.where(has_target, compute_box_iou(output.proposals, target_boxes), 0)
    refined_ious = jnp.where(
        has_target, jax.lax.stop_gradient(compute_box_iou(output.boxes, target_boxes)), 0
    )
    is_matched = proposal_ious >= _MATCH_IOU
    overlaps_ignored = ((ious >= _MATCH_IOU) & regions.ignored[:, None]).any(axis=-1)

    score_targets = ((refined_ious - _NEGATIVE_IOU) / (_POSITIVE_IOU - _NEGATIVE_IOU)).clip(0, 1)
    score_losses = compute_binary_cross_entropy(output.objectness_logits, score_targets)
    box_losses = 1 - compute_generalized_iou(output.boxes, target_boxes)
    classes = jnp.take_along_axis(regions.classes, best_indices, axis=1)
    class_losses = compute_nll(output.class_logits, classes)
    return {
        "objectness": masked_mean(score_losses, output.mask & (is_matched | ~overlaps_ignored)),
        "box": _BOX_WEIGHT * masked_mean(box_losses, proposal_ious >= _NEGATIVE_IOU),
        "box_class": masked_mean(class_losses, is_matched) / 2,
    }
