"""Initial values of a network's variables."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import struct, traverse_util
from jaxtyping import Array, PRNGKeyArray

_WEIGHT_STDDEV = 0.02


class _NormalParam(struct.PyTreeNode, nn.meta.AxisMetadata):
    """Boxes a parameter that NumPy can sample. Linen unboxes it at every use."""

    value: Any

    def unbox(self) -> Any:
        return self.value

    def replace_boxed(self, val: Any) -> "_NormalParam":
        return _NormalParam(val)

    def add_axis(self, index: int, params: Any) -> "_NormalParam":
        return self

    def remove_axis(self, index: int, params: Any) -> "_NormalParam":
        return self


def init_normal(key: PRNGKeyArray, shape: Any, dtype: Any = np.float32, *_: Any) -> Any:
    """Samples N(0, 0.02²), the paper's initialiser, boxed for `initialize_variables`."""
    return _NormalParam(nn.initializers.normal(_WEIGHT_STDDEV)(key, shape, dtype))


def initialize_variables(init: Callable[[PRNGKeyArray], Any], seed: int) -> dict[str, Any]:
    """Runs a Linen `init` with little compilation.

    XLA would compile for seconds to sample the `init_normal` parameters, so NumPy samples those.
    All other variables come from their own initialisers.

    Args:
        init: Maps a PRNG key to Linen variables.
        seed: Seed of both JAX and NumPy.

    Returns:
        The variables, as a nested dictionary of NumPy arrays.
    """
    normal_shapes: dict[tuple[str, ...], tuple[int, ...]] = {}

    def init_remaining(key: PRNGKeyArray) -> dict[tuple[str, ...], Array]:
        flat_variables = traverse_util.flatten_dict(init(key))
        normal_shapes.update(
            {
                path: x.value.shape
                for path, x in flat_variables.items()
                if isinstance(x, _NormalParam)
            }
        )
        return {path: x for path, x in flat_variables.items() if path not in normal_shapes}

    values = jax.tree.map(np.array, jax.jit(init_remaining)(jax.random.key(seed)))
    for path, shape in normal_shapes.items():
        # Seeding by path gives variants of a model equal values for their common parameters.
        rng = np.random.default_rng([seed, *"/".join(path).encode()])
        values[path] = _WEIGHT_STDDEV * rng.standard_normal(shape, np.float32)
    return traverse_util.unflatten_dict(values)
