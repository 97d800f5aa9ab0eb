"""The XLA options with which networks are compiled."""

from collections.abc import Callable
from typing import Any

import jax

_OPTIONS_BY_BACKEND: dict[str, dict[str, Any]] = {
    # This pass drops barriers before fusion, and Winograd's transforms would repeat their work.
    "cpu": {"xla_disable_hlo_passes": "cse_barrier_expander"},
}


def get_compiler_options() -> dict[str, Any]:
    """Returns the XLA options for the default backend. Results do not depend on them."""
    return _OPTIONS_BY_BACKEND.get(jax.default_backend(), {})


def jit_network(function: Callable[..., Any], **jit_options: Any) -> Any:
    """Compiles a network with `get_compiler_options()`.

    Args:
        function: The function to compile.
        **jit_options: Keyword arguments of `jax.jit`.

    Returns:
        The result of `jax.jit`.
    """
    return jax.jit(function, compiler_options=get_compiler_options(), **jit_options)
