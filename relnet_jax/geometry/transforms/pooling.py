"""Pooling of feature maps and masks over `xyxy` boxes."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def _compute_cell_edges(
    boxes: Float[Array, "*batch 4"], side: int
) -> Float[Array, "*batch 2 edges"]:
    """Returns the x and the y edges of a grid of `side` by `side` cells on each box."""
    return jnp.linspace(boxes[..., :2], boxes[..., 2:], side + 1, axis=-1)


def compute_coverage(
    boxes: Float[Array, "*batch 4"], windows: Float[Array, "*#batch 4"], rows: int, columns: int
) -> Float[Array, "*batch rows columns"]:
    """Rasterises each box onto a regular grid over its window.

    Args:
        boxes: `xyxy` boxes `[..., 4]`.
        windows: `xyxy` boxes in the same unit, which broadcast against `boxes`.
        rows: The grid height in cells.
        columns: The grid width in cells.

    Returns:
        `[..., rows, columns]`: the fraction of each cell's area that the box covers.
    """

    def compute_axis_coverage(axis: int, cell_count: int) -> Array:
        edges = _compute_cell_edges(windows, cell_count)[..., axis, :]
        overlap = jnp.diff(jnp.clip(edges, boxes[..., axis, None], boxes[..., axis + 2, None]))
        return overlap / jnp.maximum(jnp.diff(edges), 1e-6)

    coverage_y, coverage_x = compute_axis_coverage(1, rows), compute_axis_coverage(0, columns)
    return coverage_y[..., :, None] * coverage_x[..., None, :]


def _compute_pooling_weights(edges: Float[Array, "boxes edges"], length: int) -> Array:
    """Returns `[boxes, cells, length]`: each input sample's weight in each output cell's mean."""
    # The lower bound on the width prevents amplified rounding errors in thin boxes.
    half_widths = jnp.maximum(jnp.diff(edges) / 2, 5e-3)[..., None]
    centers = (edges[:, 1:] + edges[:, :-1]) / 2
    offsets = jnp.clip(centers, 0, length)[..., None] - (jnp.arange(length) + 0.5)[None, None]

    def integrate_tent(upper_limit: Array) -> Array:
        upper_limit = jnp.clip(upper_limit, -1, 1)
        return upper_limit - upper_limit * jnp.abs(upper_limit) / 2

    weights = integrate_tent(offsets + half_widths) - integrate_tent(offsets - half_widths)
    return weights / weights.sum(axis=-1, keepdims=True)


def roi_align(
    features: Float[Array, "rows columns channels"], boxes: Float[Array, "boxes 4"], side: int
) -> Float[Array, "boxes side side channels"]:
    """Averages the bilinearly interpolated features over each cell of a grid on each box.

    This is RoIAlign in the limit of infinitely many samples, as two matrix products with no gather.

    Args:
        features: `[rows, columns, channels]`.
        boxes: `xyxy` boxes `[N, 4]`, in cells of `features`.
        side: The output height and width in cells.

    Returns:
        `[N, side, side, channels]`, with the dtype of `features`.
    """
    edges = _compute_cell_edges(boxes, side)
    weights_x = _compute_pooling_weights(edges[:, 0], features.shape[1]).astype(features.dtype)
    weights_y = _compute_pooling_weights(edges[:, 1], features.shape[0]).astype(features.dtype)
    pooled_rows = jnp.einsum("biy,yxc->bixc", weights_y, features)
    # Repeating the weights for each row avoids a transposed copy of `pooled_rows`.
    return jnp.repeat(weights_x[:, None], side, axis=1) @ pooled_rows
