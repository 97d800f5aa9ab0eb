"""Adaptive thresholding of predicted occupancy probabilities.

A thin part with an uncertain position is a low ridge, and a thick part's boundary a ramp from one
to zero. A global threshold drops the former or dilates the latter, so each cell is divided by its
local maximum first.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage

from relnet_jax.structures import VOXEL_SIDE

_MIN_PEAK = 0.4
_CONFIDENT_PROBABILITY, _SUPPORT_SIGMA_CELLS, _SLICE_PEAK_FRACTION = 0.6, (0.6, 4, 0.6), 0.72
SUPPORTED_THRESHOLD = 0.65


def _apply_max_filter(values: Array, axes: range) -> Array:
    for axis in axes:
        window = [3 if index == axis else 1 for index in range(values.ndim)]
        values = jax.lax.reduce_window(
            values, -jnp.inf, jax.lax.max, window, [1] * values.ndim, "SAME"
        )
    return values


def compute_local_peaks(
    probabilities: Float[Array, "objects *cells"], dims: int = 3
) -> Float[Array, "objects ..."]:
    """Averages the local maxima over windows of side 3 and 5, on a grid of side 32.

    Args:
        probabilities: `[objects, *cells]`, with sides that are multiples of 32.
        dims: Number of spatial axes, which follow the first axis.

    Returns:
        Peaks of at least `_MIN_PEAK`, with 32 cells along each spatial axis.
    """
    axes, factor = range(1, dims + 1), max(probabilities.shape[1] // VOXEL_SIDE, 1)
    for axis in axes:
        shape = probabilities.shape
        probabilities = probabilities.reshape(*shape[:axis], -1, factor, *shape[axis + 1 :]).max(
            axis + 1
        )
    local_maxima = _apply_max_filter(probabilities, axes)
    return jnp.maximum((local_maxima + _apply_max_filter(local_maxima, axes)) / 2, _MIN_PEAK)


def normalize_by_local_peak(
    probabilities: Float[Array, "objects *cells"], dims: int = 3
) -> Float[Array, "objects *cells"]:
    """Divides probabilities by their local peaks.

    Args:
        probabilities: `[objects, *cells]`, as for `compute_local_peaks`.
        dims: Number of spatial axes, which follow the first axis.

    Returns:
        Ratios of the same shape, to compare with a head's `THRESHOLD`.
    """
    peaks = compute_local_peaks(probabilities, dims)
    return probabilities / jax.image.resize(peaks, probabilities.shape, "nearest")


def normalize_with_supports(
    probabilities: Float[np.ndarray, "32 32 32"],
) -> Float[np.ndarray, "32 32 32"]:
    """Normalises like `normalize_by_local_peak`, but preserves legs, at some cost in F1.

    Upright furniture is occupied at every height. Horizontal slices without a confident cell are
    therefore blurred vertically and normalised by their own peaks, however low.

    Args:
        probabilities: One object's grid, `[32, 32, 32]`, with y up.

    Returns:
        Ratios of the same shape, to compare with `SUPPORTED_THRESHOLD`.
    """
    is_uncertain = np.broadcast_to(
        probabilities.max(axis=(0, 2), keepdims=True) < _CONFIDENT_PROBABILITY, probabilities.shape
    )
    pooled, weights = (
        ndimage.gaussian_filter(grid, _SUPPORT_SIGMA_CELLS, mode="nearest")
        for grid in (probabilities * is_uncertain, is_uncertain.astype(np.float32))
    )
    smoothed = ndimage.gaussian_filter(probabilities, 0.5, mode="nearest")
    values = np.where(is_uncertain, pooled / weights.clip(1e-6), smoothed)
    peaks = sum(
        np.where(
            is_uncertain,
            ndimage.maximum_filter(values, (side, 1, side)),
            ndimage.maximum_filter(values, side),
        )
        / 2
        for side in (3, 5)
    )
    # The lower bound keeps a grid of near-zero probabilities empty.
    min_peaks = (_SLICE_PEAK_FRACTION * values.max(axis=(0, 2), keepdims=True)).clip(
        0.05, _MIN_PEAK
    )
    return values / np.maximum(peaks, min_peaks)
