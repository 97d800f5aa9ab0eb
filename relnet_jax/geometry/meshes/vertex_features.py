"""Vertex features: sampling from image feature maps, and graph convolution."""

import functools
import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.meshes.topology import Topology, sum_neighbours
from relnet_jax.geometry.padding import take_rows, zero_padding


@jax.jit
def project_points(
    points_camera: Float[Array, "points 3"],
    intrinsics: Float[Array, "3 3"],
    mask: Bool[Array, " points"] | None = None,
    near: float = 0.01,
) -> Float[Array, "points 2"]:
    """Projects points through a pinhole camera.

    Args:
        points_camera: `[P, 3]` in the camera frame, in metres.
        intrinsics: `[3, 3]`, in pixels.
        mask: `[P]`, true for valid points.
        near: The minimum depth in metres. Smaller depths are clipped to it.

    Returns:
        Pixel x and y `[P, 2]`; zero for padded points.
    """
    x, y, z = zero_padding(points_camera, mask).T
    depths = jnp.maximum(z, near)
    normalized_x, normalized_y = (x / depths)[:, None], (y / depths)[:, None]
    pixels = normalized_x * intrinsics[:2, 0] + normalized_y * intrinsics[:2, 1] + intrinsics[:2, 2]
    return zero_padding(pixels, mask)


@functools.partial(jax.jit, static_argnames="image_size")
def aligned_features(
    feature_map: Float[Array, "rows columns channels"],
    pixels: Float[Array, "points 2"],
    mask: Bool[Array, " points"] | None = None,
    image_size: tuple[int, int] | None = None,
) -> Float[Array, "points channels"]:
    """Samples a feature map bilinearly, with reverse-mode gradients for the map and the points.

    Args:
        feature_map: `[rows, columns, C]`. Border values are replicated outside it.
        pixels: x and y `[P, 2]`. The centre of the first pixel is at (0.5, 0.5).
        mask: `[P]`, true for valid points.
        image_size: The static (height, width) of the image that `pixels` refer to and that the map
            covers. Defaults to `(rows, columns)`.

    Returns:
        `[P, C]`; zero for padded points.
    """
    rows, columns, channels = feature_map.shape
    height, width = image_size or (rows, columns)
    x, y = zero_padding(pixels, mask).T

    def compute_taps(position: Array, length: int) -> list[tuple[Array, Array]]:
        position = jnp.clip(position - 0.5, 0, length - 1)
        lower_index = position.astype(jnp.int32)
        fraction = position - lower_index
        return [(lower_index, 1 - fraction), (jnp.minimum(lower_index + 1, length - 1), fraction)]

    row_taps = compute_taps(y * (rows / height), rows)
    column_taps = compute_taps(x * (columns / width), columns)
    corners = list(itertools.product(row_taps, column_taps))
    indices = jnp.stack([row * columns + column for (row, _), (column, _) in corners])
    weights = jnp.stack([weight_y * weight_x for (_, weight_y), (_, weight_x) in corners])
    cells = feature_map.reshape(-1, channels).astype(jnp.result_type(feature_map, 1.0))
    return zero_padding(_blend_rows(cells, indices, weights.astype(cells.dtype)), mask)


@jax.custom_vjp
def _blend_rows(
    cells: Float[Array, "cells channels"],
    indices: Int[Array, "taps points"],
    weights: Float[Array, "taps points"],
) -> Float[Array, "points channels"]:
    terms = [
        weight[:, None] * take_rows(cells, index)
        for index, weight in zip(indices, weights, strict=True)
    ]
    return functools.reduce(jnp.add, terms)


def _blend_rows_backward(
    residuals: tuple[Array, ...], cotangent: Array
) -> tuple[Array, None, Array]:
    """Scans over the taps. JAX's default VJP stores two arrays per tap, and is far slower."""
    cells, indices, weights = residuals

    def add_tap(total: Array, tap: tuple[Array, Array]) -> tuple[Array, Array]:
        index, weight = tap
        total = total.at[index].add(weight[:, None] * cotangent, wrap_negative_indices=False)
        return total, jnp.sum(take_rows(cells, index) * cotangent, axis=1)

    cell_gradients, weight_gradients = jax.lax.scan(
        add_tap, jnp.zeros_like(cells), (indices, weights)
    )
    return cell_gradients, None, weight_gradients


_blend_rows.defvjp(lambda *inputs: (_blend_rows(*inputs), inputs), _blend_rows_backward)


@jax.jit
def graph_convolution(
    features: Float[Array, "vertices inputs"],
    topology: Topology,
    own_kernel: Float[Array, "inputs outputs"],
    neighbour_kernel: Float[Array, "inputs outputs"],
    bias: Float[Array, " outputs"] | None = None,
) -> Float[Array, "vertices outputs"]:
    """Applies the graph convolution of Pixel2Mesh and Mesh R-CNN, without an activation.

    For vertex v with neighbours u, this is `f[v] @ own_kernel + sum(f[u]) @ neighbour_kernel +
    bias`.

    Args:
        features: `[V, inputs]`.
        topology: The output of `build_topology`.
        own_kernel: `[inputs, outputs]`, applied to the vertex itself.
        neighbour_kernel: `[inputs, outputs]`, applied to the sum of its neighbours.
        bias: `[outputs]`, or None for no bias.

    Returns:
        `[V, outputs]`; zero for padded vertices, and NaN if the edge capacity was exceeded.
    """
    features = zero_padding(features, topology.vertex_mask)
    input_width, output_width = own_kernel.shape
    # The sum commutes with the matrix product, so gather whichever side has fewer channels.
    if input_width <= output_width:
        messages = sum_neighbours(features, topology) @ neighbour_kernel
    else:
        messages = sum_neighbours(features @ neighbour_kernel, topology)
    offset = topology.nan_if_incomplete() + (0 if bias is None else bias)
    return zero_padding(features @ own_kernel + messages + offset, topology.vertex_mask)
