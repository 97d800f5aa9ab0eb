"""Detects near-orthographic cameras, for which an object's depth is not observable.

Fitting a camera to a photo without perspective lets the focal length and the depth diverge
together, as in some of Pix3D's labels. Sizes and rotations remain valid.
"""

from typing import Any

from jaxtyping import Float, Shaped

MAX_FOCAL_RATIO = 16.0  # A field of view of 3.6 degrees.


def compute_focal_ratio(
    intrinsics: Float[Any, "*batch 3 3"], image_sizes: Shaped[Any, "... 2"]
) -> Any:
    """Computes the focal length over the photo's longer side. Resizing does not change it.

    Args:
        intrinsics: `[..., 3, 3]` in pixels, as a NumPy or JAX array.
        image_sizes: `[..., 2]`, the height and the width in those pixels.

    Returns:
        The ratios, `[...]`.
    """
    return intrinsics.__array_namespace__().minimum(
        intrinsics[..., 0, 0] / image_sizes[..., 1], intrinsics[..., 1, 1] / image_sizes[..., 0]
    )


def is_near_orthographic(
    intrinsics: Float[Any, "*batch 3 3"], image_sizes: Shaped[Any, "... 2"]
) -> Any:
    """Returns whether `compute_focal_ratio` of the same arguments exceeds `MAX_FOCAL_RATIO`."""
    return compute_focal_ratio(intrinsics, image_sizes) > MAX_FOCAL_RATIO
