"""Specs of array and scalar arguments. `Call.convert_array` defines the shape patterns."""

import dataclasses
import operator
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from relnet_jax.geometry.validation.call import Call, Spec, is_concrete, is_known_within

MAX_FLOAT = sys.float_info.max
_PROBABILITY_TOLERANCE = 1e-3  # Interpolation and half precision overshoot slightly.
_MIN_NORMAL_LENGTH = 1e-2


def cast_array(array: Any, dtype: Any) -> Any:
    """Casts `array`; in NumPy if it is in host memory, since JAX would compile for each shape."""
    is_on_host = is_concrete(array) and jax.default_backend() == "cpu"
    return np.asarray(array, dtype) if is_on_host else array.astype(dtype)


def _is_half_precision(array: Any) -> bool:
    return array.dtype.itemsize < 4 and jnp.issubdtype(array.dtype, jnp.floating)


def _is_finite(points: Any, mask: Any) -> Any:
    is_valid = (abs(points) < np.inf).all(axis=-1)
    return (is_valid if mask is None else is_valid | ~mask).all()


def _is_non_negative(values: Any) -> Any:
    return (values >= 0).all()


def _is_not_nan(values: Any) -> Any:
    return (values == values).all()


def _is_8_bit_mask(values: Any) -> Any:
    return ((values == 0) | (values == 255)).all()


def _is_binary(values: Any) -> Any:
    return ((values == 0) | (values == 1)).all() | _is_8_bit_mask(values)


def _is_probability(values: Any) -> Any:
    return (abs(values - 0.5) <= 0.5 + _PROBABILITY_TOLERANCE).all()


@dataclasses.dataclass(frozen=True)
class Reals(Spec):
    """An array of any real dtype."""

    shape: str

    def convert(self, call: Call, name: str, value: Any) -> Any:
        return call.convert_array(name, value, self.shape)


class Floats(Reals):
    """An array that is promoted to at least float32."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        array = super().convert(call, name, value)
        if array.dtype in (np.float32, np.float64):
            return array
        if array.dtype.itemsize >= 4 and is_concrete(array):
            return np.asarray(array, np.float64)  # Float32 would round integers beyond 2**24.
        return cast_array(array, np.float32)


class Features(Reals):
    """Network activations: integers are promoted to float32, and half precision is preserved."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        array = super().convert(call, name, value)
        return array if jnp.issubdtype(array.dtype, jnp.floating) else cast_array(array, np.float32)


@dataclasses.dataclass(frozen=True)
class Grid(Reals):
    """A scalar field. Half precision is promoted, since it would round the threshold."""

    shape: str = "X Y Z"
    allow_nan: bool = True

    def convert(self, call: Call, name: str, value: Any) -> Any:
        array = super().convert(call, name, value)
        if array.size == 0:
            raise ValueError(f"{name} must have at least one cell, got shape {array.shape}")
        return cast_array(array, np.float32) if _is_half_precision(array) else array

    def check(self, call: Call, name: str, value: Any) -> None:
        if not self.allow_nan:
            call.require(_is_not_nan, f"{name} must not contain NaN", value)


@dataclasses.dataclass(frozen=True)
class Positions(Floats):
    """Coordinates that may be translated, together with all other positions of the call.

    Attributes:
        mask: The name of the parameter that masks them.
        require_finite: Whether to check for NaN and infinity, if the output would not show them.
    """

    mask: str = ""
    require_finite: bool = False

    def check(self, call: Call, name: str, value: Any) -> None:
        if self.require_finite and not is_known_within(value, -MAX_FLOAT, MAX_FLOAT):
            message = f"{name} must be finite; exclude invalid points with {self.mask}"
            call.require(_is_finite, message, value, call.arguments.get(self.mask))

    def get_positions(self, call: Call, value: Any) -> tuple[Any, Any]:
        return value, call.arguments.get(self.mask)


class DepthMaps(Floats):
    """Depth maps or their logarithms. A trailing channel axis of length 1 is removed."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        array = call.convert_array(name, value)
        has_channel_axis = array.ndim > 2 and array.shape[-1] == 1
        return super().convert(call, name, array[..., 0] if has_channel_axis else array)


class Normals(Floats):
    """Directions of any length. Concrete ones are rescaled if they are all very short."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        array = call.convert_array(name, value)
        if array.dtype.kind == "u":
            raise ValueError(
                f"{name} must be signed, got dtype {array.dtype}; decode a normal image to [-1, 1]"
            )
        array = super().convert(call, name, array)
        if not is_concrete(array):
            return array
        values = np.asarray(array)
        # Most arrays have a component of ordinary magnitude among a few of their vectors.
        for sample in values.flat[:: values.size // 100 * 3 + 1], values:
            magnitude = np.abs(sample).max(initial=0, where=np.isfinite(sample))
            if magnitude >= _MIN_NORMAL_LENGTH:
                return array
        return values / magnitude if magnitude else array


class Distances(Floats):
    """Non-negative lengths."""

    def check(self, call: Call, name: str, value: Any) -> None:
        call.require(_is_non_negative, f"{name} must be non-negative", value)


class Mask(Reals):
    """Booleans, or numbers that are all 0 and 1, or all 0 and 255."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        array = super().convert(call, name, value)
        if array.dtype == bool:
            return array
        call.require(_is_binary, f"{name} must hold booleans, 0 and 1, or 0 and 255", array)
        return cast_array(array, bool)


class Probabilities(Reals):
    """Booleans, numbers in [0, 1], or numbers that are all 0 and 255."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        array = super().convert(call, name, value)
        if array.dtype == bool or is_known_within(array, 0, 1):
            return array
        if not is_concrete(array):
            array = array.astype(jnp.result_type(array, jnp.float32))
            array = jnp.where(_is_8_bit_mask(array), array / 255, array)
        elif _is_8_bit_mask(np.asarray(array)):
            return np.asarray(array) != 0
        message = f"{name} must hold booleans, probabilities in [0, 1], or only 0 and 255"
        call.require(_is_probability, f"{message}; threshold logits and distances first", array)
        return array


class Indices(Reals):
    """Integers, which are widened to at least int32. Concrete floats must be whole numbers."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        array = super().convert(call, name, value)
        if array.dtype in (np.int32, np.int64):
            return array
        if array.dtype.kind not in "iu" and (
            array.dtype == bool or not is_concrete(array) or (np.asarray(array) % 1 != 0).any()
        ):
            raise ValueError(f"{name} must hold integer indices, got dtype {array.dtype}")
        return cast_array(array, np.int32)


class Threshold(Spec):
    """A scalar. An integer becomes a float, since JAX would cast it to a grid's narrower dtype."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        if not is_concrete(value):
            return value * 1.0
        threshold = float(call.convert_array(name, value, ""))
        if np.isnan(threshold):
            raise ValueError(f"{name} must not be NaN")
        return threshold


@dataclasses.dataclass(frozen=True)
class Count(Spec):
    """A static integer."""

    minimum: int = 1

    def convert(self, call: Call, name: str, value: Any) -> int:
        if not hasattr(value, "__index__") or operator.index(value) < self.minimum:
            raise ValueError(f"{name} must be an integer of at least {self.minimum}, got {value!r}")
        return operator.index(value)


@dataclasses.dataclass(frozen=True)
class StaticShape(Spec):
    """A static sequence of `length` positive integers."""

    length: int

    def convert(self, call: Call, name: str, value: Any) -> tuple[int, ...]:
        if np.shape(value) != (self.length,) or any(size < 1 or size % 1 for size in value):
            raise ValueError(f"{name} must be {self.length} positive integers, got {value!r}")
        return tuple(map(int, value))


def require_unbatched(name: str, array: Any, axis_count: int) -> None:
    """Raises `ValueError` if more than `axis_count` axes of `array` are longer than 1."""
    if sum(length > 1 for length in array.shape) > axis_count:
        raise ValueError(
            f"{name} must have {axis_count} axes, got shape {array.shape}; batch with jax.vmap"
        )
