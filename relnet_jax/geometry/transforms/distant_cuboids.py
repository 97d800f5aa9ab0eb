"""Cuboid IoU for float64 centres that are too far apart for any common origin in float32."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from relnet_jax.geometry.transforms.cuboids import paired_cuboid_iou

# Float32 rounds a centre that is this many cuboid sizes from the origin by about 1e-4 sizes.
_MAX_DISTANCE = 2000


def has_distant_centers(
    centers: Float[np.ndarray, "cuboids 3"], sizes: Float[np.ndarray, "cuboids 3"]
) -> bool:
    """Returns whether JAX would round a centre by a significant fraction of its cuboid's size."""
    if centers.dtype != np.float64 or jax.config.jax_enable_x64:
        return False
    extents = np.asarray(sizes).max(axis=1)
    return bool(((np.abs(centers).max(axis=1) > _MAX_DISTANCE * extents) & (extents > 0)).any())


def compute_iou_with_pair_origins(
    a: Sequence[ArrayLike], b: Sequence[ArrayLike], is_paired: bool
) -> Float[Array, "..."]:
    """Computes IoUs from differences of centres, which are taken in float64 on the host.

    Args:
        a: Concrete centres `[A, 3]`, sizes `[A, 3]` and rotations `[A, 3, 3]`.
        b: The same for B cuboids.
        is_paired: Whether to compare only `a[i]` with `b[i]`.

    Returns:
        IoUs `[A]` if `is_paired`, and otherwise `[A, B]`.
    """
    centers_a, sizes_a, rotations_a, centers_b, sizes_b, rotations_b = (
        np.asarray(field, np.float64) for field in (*a, *b)
    )
    if is_paired:
        rows = columns = np.arange(len(centers_a))
    else:
        from scipy.spatial.distance import cdist

        # Only cuboids whose bounding spheres intersect can overlap.
        radii = (np.linalg.norm(sizes, axis=1) / 2 for sizes in (sizes_a, sizes_b))
        rows, columns = np.nonzero(cdist(centers_a, centers_b) < np.add.outer(*radii))
    offsets = centers_b[columns] - centers_a[rows]
    pair_a = np.zeros_like(offsets), sizes_a[rows], rotations_a[rows]
    with jax.core.eval_context():  # The caller may be tracing other values.
        scores = paired_cuboid_iou(*pair_a, offsets, sizes_b[columns], rotations_b[columns])
    if is_paired:
        return scores
    matrix = np.zeros((len(centers_a), len(centers_b)), np.float32)
    matrix[rows, columns] = scores
    return jax.device_put(matrix)
