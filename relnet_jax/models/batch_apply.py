"""Applies a model to inference batches, sharded over this host's devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from relnet_jax import distributed
from relnet_jax.layers.compilation import jit_network
from relnet_jax.models.scene_model import SceneModel, Variables
from relnet_jax.structures import Inputs
from relnet_jax.tree_utils import pad_rows

_OBJECTS_PER_DEVICE = 40


def get_batch_size(capacity: int) -> int:
    """Returns this host's photos per batch. Pairs dominate memory, so it falls with `capacity`."""
    return max(_OBJECTS_PER_DEVICE // capacity, 1) * jax.local_device_count()


def pad_batch(inputs: Inputs) -> Inputs:
    """Pads `inputs` to the batch size of its object capacity, so that batches share a program."""
    return pad_rows(inputs, get_batch_size(inputs.mask.shape[1]))


@functools.lru_cache(maxsize=8)
def _compile_method(method: Callable[..., Any], model: SceneModel) -> Callable[..., Any]:
    return jit_network(functools.partial(model.apply, method=method))


def bind_method(
    method: Callable[..., Any], model: SceneModel, variables: Variables
) -> Callable[[Any], Any]:
    """Compiles `method(model, batch)` as a function of `batch` alone.

    Args:
        method: A function to run inside `model.apply`.
        model: The model.
        variables: Its weights, which are replicated on this host's devices.

    Returns:
        A function from a tree of arrays, whose first axis is a multiple of the local device
        count, to the output of `method` as NumPy arrays.
    """
    compiled = _compile_method(method, model)
    weights = jax.device_put(variables, distributed.make_local_sharding())
    batch_sharding = distributed.make_local_sharding("batch")
    return lambda batch: jax.device_get(compiled(weights, jax.device_put(batch, batch_sharding)))
