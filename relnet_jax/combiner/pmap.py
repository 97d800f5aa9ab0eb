"""`combine`, distributed over this host's devices."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from relnet_jax.combiner.dense import combine
from relnet_jax.combiner.normal_equations import Solver
from relnet_jax.combiner.problem import pad_scene


@functools.cache
def _build_pmapped_combine(solver: Solver) -> Callable[..., Array]:
    return jax.pmap(functools.partial(combine, solver=solver), devices=jax.local_devices())


@functools.partial(jax.jit, static_argnames="solver")
def _split_scenes(arguments: dict[str, Array], solver: Solver) -> dict[str, Array]:
    """Adds a leading device axis to every argument, padding with copies of the last scene."""
    # Validates before reshaping, so that an error quotes the caller's shapes.
    batch_shape = jax.eval_shape(functools.partial(combine, solver=solver), **arguments).shape[:-2]
    scene_count, device_count = math.prod(batch_shape), jax.local_device_count()
    padded_count = -(-scene_count // device_count) * device_count
    indices = np.minimum(np.arange(padded_count), scene_count - 1).reshape(device_count, -1)

    def split_array(array: Array) -> Array:
        if array.ndim == 0:
            return jnp.broadcast_to(array, (device_count,))
        return array.reshape(scene_count, *array.shape[len(batch_shape) :])[indices]

    return jax.tree.map(split_array, arguments)


@functools.partial(jax.jit, static_argnames="shape")
def _merge_scenes(per_device: Array, shape: tuple[int, ...]) -> Array:
    return per_device.reshape(-1, *shape[-2:])[: math.prod(shape[:-2])].reshape(shape)


@pad_scene
def pmap_combine(
    unary: ArrayLike,
    relative: ArrayLike,
    mask: ArrayLike | None = None,
    lam: ArrayLike = 1.0,
    unary_precision: ArrayLike | None = None,
    pair_precision: ArrayLike | None = None,
    solver: Solver = "lstsq",
    confident: ArrayLike | None = None,
) -> Float[Array, "*batch objects dims"]:
    """Computes `combine` with the scenes split evenly over the local devices by `jax.pmap`.

    Args:
        unary, relative, mask, lam, unary_precision, pair_precision, solver, confident: As in
            `combine`. The batch size need not be a multiple of the device count.

    Returns:
        `[..., N, D]`, equal to `combine`'s result.

    Raises:
        ValueError: If an argument has the wrong shape, or `solver` is unknown.
    """
    arguments = {
        "unary": unary,
        "relative": relative,
        "mask": mask,
        "lam": lam,
        "unary_precision": unary_precision,
        "pair_precision": pair_precision,
        "confident": confident,
    }
    if 0 in np.shape(unary):
        return combine(**arguments, solver=solver)
    return _merge_scenes(
        _build_pmapped_combine(solver)(**_split_scenes(arguments, solver)), np.shape(unary)
    )
