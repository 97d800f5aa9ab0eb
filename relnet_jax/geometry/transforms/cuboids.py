"""Oriented cuboids: corners and exact intersection over union.

The intersection volume follows from the divergence theorem. In cuboid a's frame, define a vector
field that points along x, is zero outside a's extent in y and z, and increases with x only inside
a. Its divergence is 1 in a and 0 elsewhere, so its flux out of b is the intersection volume. Only
b's faces are clipped, and the flux is continuous in their corners, so coplanar faces need no
tolerance or special case.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.bucketing import pad_to_buckets
from relnet_jax.geometry.compaction import find_true_indices, pack_mask
from relnet_jax.geometry.transforms.rotations import HIGHEST

_PAIR_BATCH_SIZE = 32
_PARAMETERS_A, _PARAMETERS_B = (
    [f"{name}_{side}" for name in ("centers", "sizes", "rotations")] for side in "ab"
)

# Corner 4i + 2j + k has the coordinates (i, j, k) - 0.5.
UNIT_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)), np.float32)
# The -x, +x, -y, +y, -z and +z faces, anticlockwise from outside.
FACE_CORNERS = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)

# Six clipping planes give a quadrilateral at most 10 vertices; 2 more slots allow for rounding.
_POLYGON_SLOTS = 12
# The flux needs each face both before and after clipping at +x, so that plane comes last.
_CLIP_AXES = np.array([1, 1, 2, 2, 0, 0])
_CLIP_SIGNS = np.array([-1, 1, -1, 1, -1, 1], np.float32)

# Vertices and their count. Unused slots repeat the first vertex, which closes the polygon.
_Polygon = tuple[Float[Array, "slots 3"], Int[Array, ""]]


@pad_to_buckets("n", centers="n", sizes="n", rotations="n")
@jax.jit
def cuboid_corners(
    centers: Float[Array, "*batch 3"],
    sizes: Float[Array, "*batch 3"],
    rotations: Float[Array, "*batch 3 3"],
) -> Float[Array, "*batch 8 3"]:
    """Computes the eight corners of each cuboid.

    Args:
        centers: `[..., 3]`, in any frame and length unit.
        sizes: Full extents `[..., 3]` along the cuboid's x, y and z axes, in the same unit.
        rotations: `[..., 3, 3]`, from the cuboid's frame to the frame of `centers`.

    Returns:
        `[..., 8, 3]` in the frame of `centers`, ordered as `UNIT_CORNERS`.
    """
    offsets = jnp.einsum("...co,...o,ko->...kc", rotations, sizes, UNIT_CORNERS, precision=HIGHEST)
    return centers[..., None, :] + offsets


@pad_to_buckets("n", **dict.fromkeys(_PARAMETERS_A + _PARAMETERS_B, "n"))
@jax.jit
def paired_cuboid_iou(
    centers_a: Float[Array, "pairs 3"],
    sizes_a: Float[Array, "pairs 3"],
    rotations_a: Float[Array, "pairs 3 3"],
    centers_b: Float[Array, "pairs 3"],
    sizes_b: Float[Array, "pairs 3"],
    rotations_b: Float[Array, "pairs 3 3"],
) -> Float[Array, " pairs"]:
    """Computes the exact IoU of `a[i]` and `b[i]` for each index i.

    Args:
        centers_a: `[N, 3]`, in any frame and length unit.
        sizes_a: Full extents `[N, 3]` along each cuboid's axes, in the same unit.
        rotations_a: `[N, 3, 3]`, from each cuboid's frame to the frame of the centres.
        centers_b: `[N, 3]`, in the frame and unit of `centers_a`.
        sizes_b: `[N, 3]`.
        rotations_b: `[N, 3, 3]`.

    Returns:
        IoUs `[N]` in [0, 1]. A cuboid with zero volume or a NaN gives 0.
    """
    return jax.vmap(_compute_iou)(centers_a, sizes_a, rotations_a, centers_b, sizes_b, rotations_b)


@pad_to_buckets("ab", **dict.fromkeys(_PARAMETERS_A, "a"), **dict.fromkeys(_PARAMETERS_B, "b"))
@jax.jit
def cuboid_iou(
    centers_a: Float[Array, "a 3"],
    sizes_a: Float[Array, "a 3"],
    rotations_a: Float[Array, "a 3 3"],
    centers_b: Float[Array, "b 3"],
    sizes_b: Float[Array, "b 3"],
    rotations_b: Float[Array, "b 3 3"],
) -> Float[Array, "a b"]:
    """Computes the exact IoU of every cuboid of a with every cuboid of b.

    Pairs with a separating face are skipped, except under `vmap`, which executes both branches.

    Args:
        centers_a: `[A, 3]`, in any frame and length unit.
        sizes_a: Full extents `[A, 3]` along each cuboid's axes, in the same unit.
        rotations_a: `[A, 3, 3]`, from each cuboid's frame to the frame of the centres.
        centers_b: `[B, 3]`, in the frame and unit of `centers_a`.
        sizes_b: `[B, 3]`.
        rotations_b: `[B, 3, 3]`.

    Returns:
        IoUs `[A, B]` in [0, 1]. A cuboid with zero volume or a NaN gives 0.
    """
    a, b = (centers_a, sizes_a, rotations_a), (centers_b, sizes_b, rotations_b)
    shape, dtype = (len(centers_a), len(centers_b)), jnp.result_type(float, *a, *b)
    pair_count = shape[0] * shape[1]
    if pair_count == 0:
        return jnp.zeros(shape, dtype)
    candidates = pack_mask((_may_overlap(*a, *b) & _may_overlap(*b, *a).T).ravel())
    batch_size = min(pair_count, _PAIR_BATCH_SIZE)
    pairs, pair_mask = find_true_indices(candidates, pair_count + -pair_count % batch_size)

    def score_batch(pairs: Array) -> Array:
        rows, columns = jnp.divmod(pairs, shape[1])
        fields = [field[rows] for field in a] + [field[columns] for field in b]
        return paired_cuboid_iou(*fields).astype(dtype)

    def score_batch_if_valid(batch: tuple[Array, Array]) -> Array:
        indices, mask = batch
        # Unused slots repeat a valid pair, since a NaN in the padding would reach the gradients.
        pairs = jnp.where(mask, indices, indices[0])
        return jax.lax.cond(mask[0], score_batch, lambda _: jnp.zeros(batch_size, dtype), pairs)

    scores = jax.lax.map(
        score_batch_if_valid, (pairs.reshape(-1, batch_size), pair_mask.reshape(-1, batch_size))
    )
    matrix = jnp.zeros(pair_count, dtype).at[jnp.where(pair_mask, pairs, pair_count)]
    return matrix.set(scores.ravel(), mode="drop").reshape(shape)


def _may_overlap(
    centers_a: Float[Array, "a 3"],
    sizes_a: Float[Array, "a 3"],
    rotations_a: Float[Array, "a 3 3"],
    centers_b: Float[Array, "b 3"],
    sizes_b: Float[Array, "b 3"],
    rotations_b: Float[Array, "b 3 3"],
) -> Bool[Array, "a b"]:
    """Returns true where no face of a is a separating plane; false for NaN or all-zero pairs."""
    offsets = jnp.einsum(
        "aco,abc->abo", rotations_a, centers_b[None] - centers_a[:, None], precision=HIGHEST
    )
    edges = jnp.einsum("aco,bce,be->abeo", rotations_a, rotations_b, sizes_b, precision=HIGHEST)
    return jnp.all(2 * jnp.abs(offsets) < sizes_a[:, None] + jnp.abs(edges).sum(axis=2), axis=2)


def _compute_iou(
    center_a: Float[Array, "3"],
    size_a: Float[Array, "3"],
    rotation_a: Float[Array, "3 3"],
    center_b: Float[Array, "3"],
    size_b: Float[Array, "3"],
    rotation_b: Float[Array, "3 3"],
) -> Float[Array, ""]:
    # Subtracting the centres first preserves precision far from the origin.
    corners_in_a = cuboid_corners(
        jnp.matmul(rotation_a.T, center_b - center_a, precision=HIGHEST),
        size_b,
        jnp.matmul(rotation_a.T, rotation_b, precision=HIGHEST),
    )
    fluxes = jax.vmap(_compute_face_flux, in_axes=(0, None))(corners_in_a[FACE_CORNERS], size_a / 2)
    volume_a, volume_b = jnp.prod(size_a), jnp.prod(size_b)
    # A reflection reverses the winding of every face, which only changes the sign.
    intersection = jnp.minimum(jnp.abs(jnp.sum(fluxes)), jnp.minimum(volume_a, volume_b))
    union = volume_a + volume_b - intersection
    # Beyond a's +x face the fluxes cancel, but only to within rounding.
    overlaps = (intersection > 0) & (jnp.min(corners_in_a[:, 0]) < size_a[0] / 2)
    iou = intersection / jnp.where(overlaps, union, 1.0)
    return jnp.where(overlaps, jnp.minimum(iou, 1.0), 0.0)


def _compute_face_flux(face: Float[Array, "4 3"], half_size: Float[Array, "3"]) -> Float[Array, ""]:
    """Computes the flux (see the module docstring) through a face of b, given in a's frame."""

    def clip_to_plane(
        polygon: _Polygon, plane: tuple[Array, Array]
    ) -> tuple[_Polygon, tuple[Array, Array]]:
        axis, sign = plane
        vertices, count = _clip_polygon(polygon, half_size[axis] - sign * polygon[0][:, axis])
        return (vertices, count), _compute_x_area_and_moment(vertices)

    padded = face[np.pad(np.arange(4), (0, _POLYGON_SLOTS - 4))]
    unclipped: _Polygon = (padded, jnp.int32(4))
    planes = (jnp.asarray(_CLIP_AXES), jnp.asarray(_CLIP_SIGNS))
    areas, moments = jax.lax.scan(clip_to_plane, unclipped, planes)[1]
    flux_inside = moments[-1] + half_size[0] * areas[-1]
    flux_beyond = 2 * half_size[0] * (areas[-2] - areas[-1])
    return flux_inside + flux_beyond


def _clip_polygon(polygon: _Polygon, signed_distances: Float[Array, " slots"]) -> _Polygon:
    """Clips `polygon` to `signed_distances >= 0` (one Sutherland-Hodgman step)."""
    vertices, count = polygon
    slots = jnp.arange(_POLYGON_SLOTS)
    next_vertices, next_distances = jnp.roll(vertices, -1, axis=0), jnp.roll(signed_distances, -1)
    inside = signed_distances >= 0
    crosses = inside != (next_distances >= 0)
    fractions = signed_distances / jnp.where(crosses, signed_distances - next_distances, 1.0)
    crossings = vertices + fractions[:, None] * (next_vertices - vertices)

    candidates = jnp.stack([vertices, crossings], axis=1).reshape(-1, 3)
    is_retained = jnp.stack([inside & (slots < count), crosses], axis=1).reshape(-1)
    retained_counts = jnp.cumsum(is_retained, dtype=jnp.int32)
    count = retained_counts[-1]
    ranks = jnp.where(slots < count, slots, 0)
    # If no vertex is retained, every slot takes the first candidate and the area is zero.
    candidate_indices = jnp.where(
        count > 0, jnp.sum(retained_counts[None, :] <= ranks[:, None], axis=1), 0
    )
    return candidates[candidate_indices], count


def _compute_x_area_and_moment(
    vertices: Float[Array, "slots 3"],
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Returns the signed area of a polygon's yz projection, and the integral of x over it."""
    offsets_from_first = vertices - vertices[:1]
    first, second = offsets_from_first[1:-1], offsets_from_first[2:]
    areas = (first[:, 1] * second[:, 2] - first[:, 2] * second[:, 1]) / 2
    mean_x = vertices[0, 0] + (first[:, 0] + second[:, 0]) / 3
    return jnp.sum(areas), jnp.sum(areas * mean_x)
