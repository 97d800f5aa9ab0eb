"""The state of one validated call, and the interface of an argument's spec."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_concrete(*arrays: Any) -> bool:
    """Returns whether this process can read the values of all `arrays`."""
    return not any(
        isinstance(array, jax.core.Tracer) or not getattr(array, "is_fully_addressable", True)
        for array in arrays
    )


def is_known_within(array: Any, low: float, high: float) -> bool:
    """Returns whether `array` is concrete, free of NaN and in [low, high]. It allocates nothing."""
    if not is_concrete(array):
        return False
    values = np.asarray(array)
    return values.size == 0 or (low <= float(values.min()) and float(values.max()) <= high)


@functools.cache
def _is_real(dtype: np.dtype) -> bool:
    return any(jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_))


@functools.cache
def _parse_shape(shape: str) -> tuple[str, tuple[int | str, ...]]:
    """Splits a shape pattern into its variadic prefix, which may be empty, and its other axes."""
    axes = shape.split()
    prefix = axes.pop(0) if axes and axes[0][0] in ".*" else ""
    return prefix, tuple(int(axis) if axis.isdigit() else axis for axis in axes)


_jit_predicate = functools.cache(jax.jit)


@dataclasses.dataclass
class Call:
    """The arguments of one call, and what their specs have established about them."""

    arguments: dict[str, Any]
    # The length of each named axis, and the parameter that first had it.
    axes: dict[str, tuple[Any, str]] = dataclasses.field(default_factory=dict)
    # The traced results of value checks.
    conditions: list[jax.Array] = dataclasses.field(default_factory=list)

    def convert_array(self, name: str, value: Any, shape: str = "...") -> Any:
        """Returns `value` as a NumPy or JAX array of real numbers.

        Args:
            name: The parameter's name, for error messages.
            value: An array or a nested sequence.
            shape: Space-separated axes: numbers, or names whose length all arguments share. The
                first may be "..." for any axes, or "*name" for any axes that arguments share.

        Raises:
            ValueError: If `value` is not such an array.
        """
        if isinstance(value, np.ma.MaskedArray):
            raise ValueError(f"{name} must not be a masked array; use its `filled` method")
        if not isinstance(value, jax.Array):
            is_traced = isinstance(value, list | tuple) and not is_concrete(*jax.tree.leaves(value))
            value = jnp.asarray(value) if is_traced else np.asarray(value)
            if not value.dtype.isnative:  # As read from big-endian files.
                value = value.astype(value.dtype.newbyteorder("="))
        if not _is_real(value.dtype):
            raise ValueError(f"{name} must be an array of real numbers, got dtype {value.dtype}")

        prefix, axes = _parse_shape(shape)
        extra_axis_count = value.ndim - len(axes)
        is_match = extra_axis_count == 0 or (extra_axis_count > 0 and bool(prefix))
        hint = "; batch with jax.vmap" if extra_axis_count > 0 and not prefix else ""
        lengths = list(zip(axes, value.shape[extra_axis_count:], strict=True)) if is_match else []
        if is_match and prefix.startswith("*"):
            lengths.append((prefix, value.shape[:extra_axis_count]))
        for axis, length in lengths:
            if isinstance(axis, int):
                is_match &= axis == length
            elif self.axes.setdefault(axis, (length, name))[0] != length:
                expected, source = self.axes[axis]
                is_match, hint = False, f", but {axis} is {expected} in {source}"
        if not is_match:
            pattern = ", ".join(shape.split())
            raise ValueError(f"{name} must have shape [{pattern}], got {value.shape}{hint}")
        return value

    def require(self, predicate: Callable[..., Any], message: str, *arrays: Any) -> None:
        """Checks values: at once if `arrays` are concrete, and otherwise through `conditions`.

        Args:
            predicate: A module-level function of `arrays`, NumPy or JAX, that returns a boolean.
            message: The error message.
            *arrays: Arrays, or None.

        Raises:
            ValueError: If `arrays` are concrete and `predicate` is false.
        """
        if not is_concrete(*arrays):
            self.conditions.append(_jit_predicate(predicate)(*arrays))
        elif not predicate(*(None if array is None else np.asarray(array) for array in arrays)):
            raise ValueError(message)


class Spec:
    """How one argument is converted and checked. The default methods accept anything."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        """Checks the shape and dtype of `value`, and returns it as the function expects it."""
        return value

    def check(self, call: Call, name: str, value: Any) -> None:
        """Checks the values of the converted argument, after all arguments are converted."""

    def get_positions(self, call: Call, value: Any) -> tuple[Any, Any] | None:
        """Returns the argument's translatable positions `[..., D]` and their mask, if any."""
        return None

    def replace_positions(self, value: Any, positions: Any) -> Any:
        """Returns the argument with translated `positions`."""
        return positions
