"""Predicts each object's pose as a residual on the estimate from its box and the depth map."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.points.depth import compute_grid_rays, compute_pixel_rays
from relnet_jax.geometry.transforms import pooling
from relnet_jax.geometry.transforms.rotations import HIGHEST
from relnet_jax.geometry.transforms.symmetry import make_uniform_yaws
from relnet_jax.layers.blocks import ResidualLayers, apply_dense, apply_output_dense
from relnet_jax.models.image_encoder import GEOMETRY_GAIN, ImageEncoding
from relnet_jax.models.label_space import LabelSpace
from relnet_jax.structures import (
    DEPTH_SAMPLES,
    Inputs,
    PoseEstimates,
    Prediction,
    Uncertainty,
    has_shape_trunk,
)

_DEPTH_SIDE, _KEY_WIDTH = 4, 32
# Harmonic 1 separates front from back, 2 finds the long axis, and 4 the orientation of the edges.
_HARMONICS = (1, 2, 4)
_MIN_BOX_CELLS = 0.05
_PRIOR_SIZE_M, _PRIOR_STD = 0.8, 0.1


class ObjectFeatures(NamedTuple):
    """The per-object inputs of the relation branch."""

    embeddings: Float[Array, "batch objects width"]
    surface_log_depths: Float[Array, "batch objects"]
    appearances: Float[Array, "batch objects channels"]


def predict_log_stds(x: Array, count: int, name: str) -> Array:
    """Applies an output layer of log standard deviations, bounded to keep precisions finite.

    Args:
        x: Activations, `[..., inputs]`.
        count: Number of outputs.
        name: Linen name of the layer.

    Returns:
        `[..., count]`, within 4 of `log(_PRIOR_STD)`.
    """
    return jnp.log(_PRIOR_STD) + 4 * jnp.tanh(apply_output_dense(x, count, name) / 4)


def _compute_box_geometry(
    encoding: ImageEncoding,
    inputs: Inputs,
    corner_rays: Float[Array, "batch objects 2 3"],
    surface_log_depths: Array,
) -> Float[Array, "batch objects features"]:
    """Returns each box's rays, pooled depths and heights, and proximity to the image borders."""
    up, boxes = encoding.camera_from_level[:, None, None, :, 1], inputs.boxes_xyxy
    _, rows, columns = encoding.log_depths.shape
    rays = compute_grid_rays(rows, columns, 1 / DEPTH_SAMPLES, inputs.intrinsics)
    heights = jnp.exp(encoding.log_depths) * (rays * up).sum(axis=-1)
    pooled = jax.vmap(pooling.roi_align, (0, 0, None))(
        jnp.stack([encoding.log_depths, heights], axis=-1), boxes * DEPTH_SAMPLES, _DEPTH_SIDE
    ).reshape(*inputs.mask.shape, -1, 2)
    # A soft minimum estimates the floor, whose distance below a hand-held camera varies little.
    floor_height = (heights * nn.softmax(-8 * heights, axis=(1, 2))).sum(axis=(1, 2), keepdims=True)
    slopes = (corner_rays * up).sum(axis=-1)
    map_size = jnp.array([[encoding.maps.shape[2:0:-1]]])
    margins = jnp.concatenate([boxes[..., :2], map_size - boxes[..., 2:]], axis=-1)
    components = [
        corner_rays[..., :2].reshape(*inputs.mask.shape, 4),
        slopes,
        slopes * jnp.exp(surface_log_depths) / 2,
        jnp.log(corner_rays[..., 1, :2] - corner_rays[..., 0, :2]) + surface_log_depths,
        surface_log_depths - 1,
        jnp.broadcast_to(floor_height + 1.4, surface_log_depths.shape),
        jnp.exp(-2 * margins.clip(0)) / 2,
        (pooled[..., 0] - surface_log_depths) / 2,
        (pooled[..., 1] + 0.7) / 4,
    ]
    return jnp.concatenate(components, axis=-1)


def _compute_yaw_logits(
    coefficients: Float[Array, "batch objects 6"],
    centers_level: Float[Array, "batch objects 3"],
    bin_count: int,
) -> Float[Array, "batch objects bins"]:
    """Evaluates a Fourier series in the yaw from the viewing ray, which determines appearance."""
    view_yaws = jnp.arctan2(-centers_level[..., :1], -centers_level[..., 2:])
    relative_yaws = make_uniform_yaws(bin_count, 0)[None, None] - view_yaws
    angles = relative_yaws[..., None] * jnp.array([[[_HARMONICS]]])
    basis = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1)
    return (basis * coefficients[:, :, None]).sum(axis=-1)


class CameraObjectBranch(nn.Module):
    """Predicts poses, their uncertainties, classes and optionally shape codes."""

    config: FrozenConfigDict
    labels: LabelSpace

    @nn.compact
    def __call__(
        self, encoding: ImageEncoding, inputs: Inputs, train: bool
    ) -> tuple[Prediction, ObjectFeatures]:
        """Predicts every object. The boxes and intrinsics of `inputs` are in fine-map cells."""
        (batch, rows, columns, _), width = encoding.maps.shape, self.config.width
        min_corners = inputs.boxes_xyxy[..., :2]
        max_corners = jnp.maximum(inputs.boxes_xyxy[..., 2:], min_corners + _MIN_BOX_CELLS)
        boxes = jnp.concatenate([min_corners, max_corners], axis=-1)
        corner_rays = compute_pixel_rays(boxes.reshape(batch, -1, 2), inputs.intrinsics)
        corner_rays = corner_rays.reshape(batch, -1, 2, 3)
        pooled = jax.vmap(pooling.roi_align, (0, 0, None))(
            encoding.maps, boxes, self.config.roi_side
        )
        x = apply_dense(pooled.reshape(*inputs.mask.shape, -1), width)

        # A box also contains background and other objects, so each object attends to its own cells.
        cells = encoding.maps.reshape(batch, rows * columns, -1)
        queries = apply_output_dense(x, _KEY_WIDTH, "query")
        affinity = queries @ apply_output_dense(cells, _KEY_WIDTH, "key").swapaxes(1, 2)
        map_box = jnp.array([[[0.0, 0.0, columns, rows]]])
        coverage = pooling.compute_coverage(boxes, map_box, rows, columns).reshape(affinity.shape)
        attention = nn.softmax(affinity / 4 + jnp.log(coverage.clip(1e-9)), where=coverage > 0)
        depth_samples = encoding.log_depths.reshape(batch, rows, DEPTH_SAMPLES, columns, -1)
        cell_log_depths = depth_samples.mean((2, 4)).reshape(batch, 1, -1)
        surface_log_depths = (attention * cell_log_depths).sum(axis=-1, keepdims=True)
        appearances = attention.astype(cells.dtype) @ cells

        box_geometry = _compute_box_geometry(encoding, inputs, corner_rays, surface_log_depths)
        geometry = nn.gelu(apply_dense(GEOMETRY_GAIN * box_geometry, width))
        x += apply_dense(appearances, width) + apply_dense(encoding.summary, width)[:, None]
        x = ResidualLayers(2, self.config.dropout)(
            x + apply_dense(geometry, width).astype(x.dtype), train
        )

        # A pose is largely linear in the box geometry, and a skip connection learns that from few
        # examples.
        head_inputs = jnp.concatenate([x, 2 * box_geometry], axis=-1)
        spans = corner_rays[:, :, 1] - corner_rays[:, :, 0]
        offsets = apply_output_dense(head_inputs, 3, "translation") / 4
        center_rays = corner_rays.mean(axis=2) + spans * offsets
        centers = center_rays * jnp.exp(surface_log_depths + offsets[..., 2:])
        centers_level = jnp.matmul(
            *jax.lax.stop_gradient((centers, encoding.camera_from_level)), precision=HIGHEST
        )
        unary = PoseEstimates(
            centers,
            jnp.log(_PRIOR_SIZE_M) + apply_output_dense(head_inputs, 3, "scale") / 2,
            _compute_yaw_logits(
                apply_output_dense(x, 2 * len(_HARMONICS), "rotation"),
                centers_level,
                self.config.rotation_bins,
            ),
            encoding.camera_from_level,
        )
        # An error in the photo's scale is common to all objects, so relations cannot reduce it.
        uncertainty = Uncertainty(
            unary=jnp.exp(predict_log_stds(x, 4, "own_std")),
            ray=jnp.exp(predict_log_stds(x, 2, "ray_std")) * jnp.sqrt(spans[..., :2]),
            shared_log_depth=jnp.exp(predict_log_stds(x, 1, "shared_std"))[..., 0],
        )
        has_code = self.labels.has_shapes and not has_shape_trunk(self.config.shape)
        prediction = Prediction(
            unary,
            apply_output_dense(x, len(self.labels.classes), "classes"),
            apply_output_dense(x, self.config.shape.code_size, "shape") if has_code else None,
            uncertainty=uncertainty,
            log_depths=encoding.log_depths,
        )
        return prediction, ObjectFeatures(x, surface_log_depths[..., 0], appearances)
