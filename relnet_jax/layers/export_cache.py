"""A disk cache of exported networks.

JAX's compilation cache is keyed by the trace, and for one photo tracing takes several times as long
as running the network.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
import jaxlib
from jax import export

from relnet_jax import cache
from relnet_jax.layers.compilation import jit_network

_TRACE_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision")


def register_output_types(*output_types: type) -> None:
    """Registers named tuples for serialisation, so that cached programs can return them."""
    for output_type in output_types:
        export.register_namedtuple_serialization(output_type, serialized_name=output_type.__name__)


@functools.cache
def _compute_code_digest() -> str:
    digest = hashlib.sha256(f"{jax.__version__} {jaxlib.__version__} {flax.__version__}".encode())
    for path in sorted(Path(cache.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def jit_with_disk_cache(function: Callable[..., Any], identity: str) -> Callable[..., Any]:
    """Compiles like `jit_network`, and caches the trace on disk.

    The key covers `identity`, every source file, the JAX version and the argument shapes, so a
    stale trace is never read.

    Args:
        function: A function of array pytrees that depends only on this package's code.
        identity: A string that identifies `function` and everything that it closes over.

    Returns:
        The compiled function. It takes positional arguments only.
    """

    @functools.cache
    def load_program(treedef: Any, leaf_specs: tuple[Any, ...]) -> Callable[..., Any]:
        settings = [jax.config.values[name] for name in _TRACE_SETTINGS]
        key_fields = (
            _compute_code_digest(),
            jax.default_backend(),
            settings,
            identity,
            treedef,
            leaf_specs,
        )
        disk_cache, key = cache.open_cache(), cache.Key("traces", repr(key_fields))
        if (trace := disk_cache.read_entry(key)) is None:
            flat_function = jax.jit(lambda *leaves: function(*treedef.unflatten(leaves)))
            exported = export.export(flat_function)(
                *(jax.ShapeDtypeStruct(*spec) for spec in leaf_specs)
            )
            trace = bytes(exported.serialize())
            disk_cache.write_entry(key, trace)
        return jit_network(export.deserialize(bytearray(trace)).call)

    def call(*arguments: Any) -> Any:
        leaves, treedef = jax.tree.flatten(arguments)
        leaf_specs = tuple((x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in leaves)
        return load_program(treedef, leaf_specs)(*leaves)

    return call
