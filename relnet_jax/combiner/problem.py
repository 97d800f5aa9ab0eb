"""Validates the combiner's arguments and maps a single-scene function over their batch axes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, Float

from relnet_jax.geometry.bucketing import pad_to_buckets

pad_scene = pad_to_buckets(
    "n", unary="n", relative="nn", mask="n", unary_precision="n", pair_precision="nn", confident="n"
)


class Problem(NamedTuple):
    """Eq. 1 for one scene, in which all coordinates have the same precisions."""

    unary: Float[Array, "objects dims"]
    relative: Float[Array, "objects objects dims"]
    mask: Bool[Array, " objects"]
    unary_weights: Float[Array, " objects"]  # `lam**2 * unary_precision`.
    pair_precision: Float[Array, "objects objects"] | None  # None means all ones.
    confident: Bool[Array, " objects"] | None


def validate_shape(
    name: str, value: ArrayLike, dtype: DTypeLike, *allowed_shapes: tuple[int, ...]
) -> Array:
    """Converts the argument `name` to an array of `dtype`.

    Raises:
        ValueError: If its shape is not among `allowed_shapes`.
    """
    array = jnp.asarray(value, dtype)
    if array.shape not in allowed_shapes:
        expected = " or ".join(str(shape) for shape in dict.fromkeys(allowed_shapes))
        raise ValueError(f"`{name}` has shape {array.shape}; expected {expected}")
    return array


def map_scenes(
    solve_scene: Callable[[Problem], Float[Array, "objects dims"]],
    unary: ArrayLike,
    relative: ArrayLike,
    mask: ArrayLike | None,
    lam: ArrayLike,
    unary_precision: ArrayLike | None,
    pair_precision: ArrayLike | None,
    confident: ArrayLike | None,
) -> Float[Array, "*batch objects dims"]:
    """Applies `solve_scene` to every scene, and to every coordinate that has separate precisions.

    The other arguments are those of `combine`.

    Raises:
        ValueError: If an argument's shape does not match `unary`'s.
    """
    dtype = jnp.result_type(jnp.float32, unary, relative)
    unary = jnp.asarray(unary, dtype)
    if unary.ndim < 2:
        raise ValueError(f"`unary` has shape {unary.shape}; expected (..., objects, dims)")
    batch_shape, (object_count, dim_count) = unary.shape[:-2], unary.shape[-2:]
    object_shape = (*batch_shape, object_count)
    pair_shape = (*object_shape, object_count)

    relative = validate_shape("relative", relative, dtype, (*pair_shape, dim_count))
    # Arguments common to all scenes get no batch axes, so that one factorisation can serve them.
    is_batched = [True, True, mask is not None]
    if mask is None:
        mask = jnp.ones(object_count, bool)
    else:
        mask = validate_shape("mask", mask, bool, object_shape)

    def validate_weights(
        name: str, value: ArrayLike, scene_shape: tuple[int, ...], *shapes: tuple[int, ...]
    ) -> Array:
        weights = validate_shape(name, value, dtype, (), *shapes)
        is_batched.append(weights.ndim > 0)
        return weights if weights.ndim else jnp.broadcast_to(weights, scene_shape)

    lam = validate_weights("lam", lam, (), batch_shape)
    unary_precision = validate_weights(
        "unary_precision",
        1.0 if unary_precision is None else unary_precision,
        object_shape[-1:],
        object_shape,
        (*object_shape, dim_count),
    )
    if pair_precision is None:
        is_batched.append(False)
    else:
        pair_precision = validate_weights(
            "pair_precision", pair_precision, pair_shape[-2:], pair_shape, (*pair_shape, dim_count)
        )
    if confident is not None:
        confident = validate_shape("confident", confident, bool, object_shape)
    if unary.size == 0:
        return unary

    def solve_coordinates(
        unary: Array,
        relative: Array,
        mask: Array,
        lam: Array,
        unary_precision: Array,
        pair_precision: Array | None,
        confident: Array | None,
    ) -> Array:
        unary_axis = 1 if unary_precision.ndim == 2 else None
        pair_axis = 2 if pair_precision is not None and pair_precision.ndim == 3 else None
        precision_mask = mask if unary_axis is None else mask[:, None]
        unary_weights = lam**2 * jnp.where(precision_mask, unary_precision, 0)
        if unary_axis is None and pair_axis is None:
            return solve_scene(
                Problem(unary, relative, mask, unary_weights, pair_precision, confident)
            )
        per_coordinate = Problem(
            unary[..., None], relative[..., None], mask, unary_weights, pair_precision, confident
        )
        in_axes = Problem._make([1, 2, None, unary_axis, pair_axis, None])
        return jax.vmap(solve_scene, (in_axes,), 1)(per_coordinate)[..., 0]

    solve_batch = solve_coordinates
    for _ in batch_shape:
        solve_batch = jax.vmap(solve_batch, [0 if flag else None for flag in (*is_batched, True)])
    return solve_batch(unary, relative, mask, lam, unary_precision, pair_precision, confident)
