"""Shape bucketing, so that direct calls with different object counts reuse one compilation."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_MIN_CAPACITY, _MAX_CAPACITY_STEP = 8, 32


def _round_up_to_bucket(count: int) -> int:
    """Rounds `count` up to a power of two or a multiple of 32, whichever is smaller; at least 8."""
    power_of_two = max(1 << (count - 1).bit_length(), _MIN_CAPACITY)
    return min(power_of_two, -(-count // _MAX_CAPACITY_STEP) * _MAX_CAPACITY_STEP)


def _is_on_host(value: Any) -> bool:
    if isinstance(value, jax.core.Tracer):
        return False
    return not isinstance(value, jax.Array) or jax.default_backend() == "cpu"


def _infer_object_counts(
    arrays: dict[str, np.ndarray], axes: dict[str, str]
) -> dict[str, int] | None:
    """Returns the length of each labelled axis, or None if one is zero, missing or inconsistent."""
    counts: dict[str, int] = {}
    for name, array in arrays.items():
        if array.ndim < len(axes[name]):
            return None
        for axis, length in zip(axes[name], array.shape, strict=False):
            if length == 0 or counts.setdefault(axis, length) != length:
                return None
    return counts


def _pad_leading_axes(array: np.ndarray, axis_count: int) -> np.ndarray:
    """Zero-pads each of the first `axis_count` axes to its bucket."""
    shape = *map(_round_up_to_bucket, array.shape[:axis_count]), *array.shape[axis_count:]
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def pad_to_buckets(
    output_axes: str, **input_axes: str
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a decorator that zero-pads one scene's object axes on the host and trims the output.

    Batched calls, traced calls and arrays on an accelerator are passed through unpadded.

    Args:
        output_axes: One letter for each leading axis of the output that counts objects.
        **input_axes: The same for each array argument, by parameter name. The first argument must
            have exactly one more axis; otherwise the call is treated as batched. An omitted
            argument named `mask` defaults to all true before padding.

    Returns:
        The decorator, for a function that returns one array.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        parameter_names = list(inspect.signature(function).parameters)
        first_input, first_axes = next(iter(input_axes.items()))

        @functools.wraps(function)
        def call_padded(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(zip(parameter_names, args, strict=False)) | kwargs
            has_extra_arguments = len(arguments) < len(args) + len(kwargs)
            if has_extra_arguments or not all(map(_is_on_host, jax.tree.leaves(arguments))):
                return function(*args, **kwargs)
            arrays = {
                name: np.asarray(arguments[name])
                for name in input_axes
                if arguments.get(name) is not None
            }
            arrays = {name: array for name, array in arrays.items() if array.ndim}
            counts = _infer_object_counts(arrays, input_axes)
            is_unbatched = first_input in arrays and arrays[first_input].ndim == len(first_axes) + 1
            if counts is None or not is_unbatched:
                return function(**arguments)
            if "mask" in input_axes and arguments.get("mask") is None:
                arrays["mask"] = np.ones(counts[input_axes["mask"]], bool)
            padded = {
                name: _pad_leading_axes(array, len(input_axes[name]))
                for name, array in arrays.items()
            }
            try:
                output = function(**arguments | padded)
            except (TypeError, ValueError):
                output = None
            if output is None:
                # Raises again, with the unpadded shapes in the message.
                return function(**arguments)
            valid_slices = tuple(slice(counts[axis]) for axis in output_axes)
            if not _is_on_host(output):
                return output[valid_slices]
            # Slicing on the device, and `jnp.asarray`, would compile for each count.
            return jax.device_put(np.asarray(output)[valid_slices])

        return call_padded

    return decorate
