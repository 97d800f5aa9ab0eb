"""Visualises depth maps."""

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image


def colorize_depth(depth: Float[np.ndarray, "rows columns"]) -> UInt8[np.ndarray, "rows columns 3"]:
    """Maps log depth to colour between its 1st and 99th percentiles.

    Args:
        depth: Depth in any unit. Zero marks an invalid pixel.

    Returns:
        RGB pixels: bright where near, dark where far, and black where invalid.
    """
    from matplotlib import colormaps

    is_valid = depth > 0
    log_depth = np.log(np.where(is_valid, depth, 1))
    near, far = np.percentile(log_depth[is_valid], [1, 99]) if is_valid.any() else (0, 1)
    colors = colormaps["viridis"]((far - log_depth) / max(far - near, 1e-6), bytes=True)
    return colors[..., :3] * is_valid[..., None]


def concatenate_panels(
    photo: UInt8[np.ndarray, "height width 3"], *panels: UInt8[np.ndarray, "_ _ 3"]
) -> Image.Image:
    """Concatenates images horizontally.

    Args:
        photo: The leftmost image.
        *panels: Further images, each resized to the size of `photo` without interpolation.

    Returns:
        An RGB image with the height of `photo`.
    """
    size = photo.shape[1], photo.shape[0]
    resized = (Image.fromarray(panel).resize(size, Image.Resampling.NEAREST) for panel in panels)
    return Image.fromarray(np.concatenate([photo, *map(np.asarray, resized)], axis=1))
