"""Eq. 2 of 3D-RelNet: neighbours vote on each object's rotation bin."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from relnet_jax.combiner.problem import validate_shape
from relnet_jax.geometry.bucketing import pad_to_buckets
from relnet_jax.geometry.order_statistics import select_max
from relnet_jax.geometry.padding import take_rows
from relnet_jax.geometry.transforms.rotations import HIGHEST, normalize_vectors

_MAX_COSINES_PER_CHUNK = 2**20


def _compute_vote_costs(
    unit_offsets: Float[Array, "pairs 3"],
    log_directions: Float[Array, "pairs directions"],
    bins_camera: Float[Array, "bins directions 3"],
) -> Float[Array, "pairs bins"]:
    def compute_pair_cost(pair: tuple[Array, Array]) -> Array:
        cosines = jnp.einsum("c,bdc->bd", pair[0], bins_camera, precision=HIGHEST)
        return 1 - select_max(cosines, axis=-1) - take_rows(pair[1], cosines.argmax(axis=-1))

    pairs, chunk_size = (
        (unit_offsets, log_directions),
        _MAX_COSINES_PER_CHUNK // bins_camera[..., 0].size + 1,
    )
    if len(unit_offsets) <= chunk_size:
        return jax.vmap(compute_pair_cost)(pairs)
    # With many objects, the cosines would fill hundreds of megabytes.
    return jax.lax.map(compute_pair_cost, pairs, batch_size=chunk_size)


@pad_to_buckets(
    "n", rotation_logits="n", direction_logits="nn", relative="nn", mask="n", confident="n"
)
@jax.jit
def combine_rotations(
    rotation_logits: ArrayLike,
    direction_logits: ArrayLike,
    relative: ArrayLike,
    rotation_bins: ArrayLike,
    direction_bins: ArrayLike,
    mask: ArrayLike | None = None,
    confident: ArrayLike | None = None,
    full_votes: ArrayLike = 5.0,
) -> Float[Array, "*batch objects bins"]:
    """Returns each object's log-probabilities over rotation bins, after its neighbours' votes.

    Under rotation R, object m sees its neighbour n in the direction `R^T t`, where t is the unit
    relative translation. With d the nearest direction bin, the vote costs
    `-log p(d) + 1 - cos(d, R^T t)`. Votes are weighted by `min(full_votes / neighbours, 1)`.

    Args:
        rotation_logits: `[..., N, B]`.
        direction_logits: `[..., N, N, C]`; at `[m, n]`, where n lies in m's frame.
        relative: `[..., N, N, 3]`; at `[m, n]`, n's centre minus m's in the camera frame.
        rotation_bins: `[B, 3, 3]`, each `camera_from_object`.
        direction_bins: `[C, 3]` unit vectors.
        mask: `[..., N]`, true for real objects. Padding may hold NaN; its result is uniform.
        confident: `[..., N]`; when given, only these objects vote.
        full_votes: The maximum total weight of an object's neighbours.

    Returns:
        `[..., N, B]` log-probabilities.

    Raises:
        ValueError: If an argument has the wrong shape.
    """
    dtype = jnp.result_type(jnp.float32, rotation_logits)
    logits = jnp.asarray(rotation_logits, dtype)
    if logits.ndim < 2:
        raise ValueError(
            f"`rotation_logits` has shape {logits.shape}; expected (..., objects, bins)"
        )
    object_shape, bin_count = logits.shape[:-1], logits.shape[-1]
    pair_shape = (*object_shape, object_shape[-1])
    direction_shape = jnp.shape(direction_bins)[:1]
    rotation_bins = validate_shape("rotation_bins", rotation_bins, dtype, (bin_count, 3, 3))
    direction_bins = validate_shape("direction_bins", direction_bins, dtype, (*direction_shape, 3))
    direction_logits = validate_shape(
        "direction_logits", direction_logits, dtype, (*pair_shape, *direction_shape)
    )
    relative = validate_shape("relative", relative, dtype, (*pair_shape, 3))
    mask = (
        jnp.ones(object_shape, bool)
        if mask is None
        else validate_shape("mask", mask, bool, object_shape)
    )
    voter_mask = (
        mask
        if confident is None
        else mask & validate_shape("confident", confident, bool, object_shape)
    )

    vote_mask = (
        mask[..., :, None] & voter_mask[..., None, :] & ~jnp.eye(object_shape[-1], dtype=bool)
    )
    unit_offsets = normalize_vectors(jnp.where(vote_mask[..., None], relative, 0))
    log_directions = jax.nn.log_softmax(jnp.where(vote_mask[..., None], direction_logits, 0))

    bins_camera = jnp.einsum("bco,do->bdc", rotation_bins, direction_bins, precision=HIGHEST)
    costs = _compute_vote_costs(
        unit_offsets.reshape(-1, 3), log_directions.reshape(-1, *direction_shape), bins_camera
    )
    costs = jnp.where(vote_mask[..., None], costs.reshape(*pair_shape, bin_count), 0).sum(axis=-2)

    weight = jnp.minimum(full_votes / jnp.maximum(vote_mask.sum(axis=-1, keepdims=True), 1), 1)
    return jax.nn.log_softmax(jnp.where(mask[..., None], logits, 0) - weight * costs)
