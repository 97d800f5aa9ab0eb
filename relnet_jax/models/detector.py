"""A two-stage detector on the scene model's fine map: region proposals, then a head per region."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.transforms.boxes import apply_deltas, suppress_overlaps
from relnet_jax.layers.blocks import Conv, DenseLayers, apply_norm_relu, apply_output_dense
from relnet_jax.losses.detection import DetectorOutput
from relnet_jax.models import roi_features
from relnet_jax.models.backbone import FINE_STRIDE

_ANCHOR_CELLS = 4  # Side of each cell's square anchor.
_PROPOSAL_IOU = 0.7
_PRIOR_LOGIT = -3.0  # A low initial objectness, so that negatives do not dominate early training.
_CONV_COUNT = 4


class Detector(nn.Module):
    """One proposal per cell, non-maximum suppression, then box, score and class heads."""

    config: FrozenConfigDict
    classes: int

    @nn.compact
    def __call__(
        self, fine: Float[Array, "batch rows columns channels"], train: bool
    ) -> DetectorOutput:
        """Detects objects. Output lengths assume `FINE_STRIDE` pixels per cell of `fine`."""
        batch, rows, columns = fine.shape[:3]
        x = DenseLayers(self.config.channels, 1)(fine, train, None)
        for _ in range(_CONV_COUNT):
            x += apply_norm_relu(Conv(self.config.channels)(x), train, None)
        image_extents = jnp.array([[[columns, rows] * 2]]) * FINE_STRIDE

        center_y, center_x = (jnp.indices((rows, columns)).reshape(2, -1) + 0.5) * FINE_STRIDE
        centers = jnp.stack([center_x, center_y], axis=-1)
        half_side = _ANCHOR_CELLS * FINE_STRIDE / 2
        anchors = jnp.concatenate([centers - half_side, centers + half_side], axis=-1)[None]
        cell_outputs = apply_output_dense(x.reshape(batch, rows * columns, -1), 5, "cells")
        cell_logits = cell_outputs[..., 0] + _PRIOR_LOGIT
        cell_boxes = apply_deltas(anchors, cell_outputs[..., 1:])

        candidates, candidate_logits = jax.lax.stop_gradient(
            (cell_boxes.clip(0, image_extents), cell_logits)
        )
        selected_indices, mask = jax.vmap(suppress_overlaps, (0, 0, None, None))(
            candidates, candidate_logits, _PROPOSAL_IOU, self.config.proposals
        )
        proposals = jnp.take_along_axis(candidates, selected_indices[..., None], axis=1)
        pooled = roi_features.pool_boxes(x, proposals, self.config.roi_side)
        pooled = pooled.reshape(*mask.shape, -1)
        region_features = jnp.concatenate(
            [pooled, (proposals / image_extents).astype(pooled.dtype)], axis=-1
        )
        embeddings = DenseLayers(self.config.width, 2)(region_features, train, mask)
        # Refinements are small. Scaling them keeps the first updates from displacing the boxes.
        boxes = apply_deltas(proposals, apply_output_dense(embeddings, 4, "deltas") / 5)
        return DetectorOutput(
            cell_centers=centers,
            cell_logits=cell_logits,
            cell_boxes=cell_boxes,
            proposals=proposals,
            proposal_logits=jnp.take_along_axis(candidate_logits, selected_indices, axis=1),
            mask=mask,
            boxes=boxes,
            objectness_logits=apply_output_dense(embeddings, 1, "objectness")[..., 0],
            class_logits=apply_output_dense(embeddings, self.classes, "classes"),
        )
