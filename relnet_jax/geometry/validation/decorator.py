"""The decorator that applies one `Spec` to each argument of a function.

Shapes and dtypes are checked on every call. Values are checked in NumPy, with no compilation, if
they are concrete; if they are traced, a violation makes the floating-point outputs NaN.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from relnet_jax.geometry.meshes.topology import Topology
from relnet_jax.geometry.validation.call import Call, Spec, is_concrete

_ORIGIN_SAMPLE_COUNT = 32  # Rows per argument.
# Positions are centred if their median is this many times farther from zero than from them.
_MIN_CENTERING_RATIO = 4
# Beyond this ratio, float32 outputs would lose more than 8 of their 24 significant bits.
_MAX_FLOAT32_RATIO = 256


def validate_arguments[F: Callable[..., Any]](
    *checks: Callable[[Call], None], output_positions: str | None = None, **specs: Spec
) -> Callable[[F], F]:
    """Makes a decorator that converts, checks and centres a function's arguments.

    Args:
        *checks: Checks that involve several arguments, which run after those of `specs`.
        output_positions: The field of the output that holds positions in the frame of the inputs,
            or "" for the output itself. By default the output is translation-invariant.
        **specs: The spec of each argument, by parameter name. Other arguments are unchanged.

    Returns:
        The decorator.
    """

    def decorate(function: F) -> F:
        parameters = inspect.signature(function).parameters
        parameter_names = list(parameters)
        optional_names = {name for name in specs if parameters[name].default is None}
        required_names = {
            name for name in parameters if parameters[name].default is inspect.Parameter.empty
        }

        @functools.wraps(function, updated=())
        def call_validated(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(zip(parameter_names, args, strict=False)) | kwargs
            if len(arguments) < len(args) + len(kwargs) or not required_names <= arguments.keys():
                return function(*args, **kwargs)  # Raises Python's TypeError.
            call = Call(arguments)
            active_specs = {
                name: spec
                for name, spec in specs.items()
                if name in arguments and not (arguments[name] is None and name in optional_names)
            }
            with np.errstate(invalid="ignore", over="ignore"):  # Padding may hold any value.
                for name, spec in active_specs.items():
                    arguments[name] = spec.convert(call, name, arguments[name])
                for name, spec in active_specs.items():
                    spec.check(call, name, arguments[name])
                for check in checks:
                    check(call)
                origin = _center_positions(call, active_specs)
            values = list(arguments.values())
            output = function(*values[: len(args)], **{name: arguments[name] for name in kwargs})
            if origin is not None and output_positions is not None:
                output = _restore_origin(output, output_positions, origin)
            return _propagate_violations(output, call.conditions) if call.conditions else output

        return call_validated  # type: ignore[return-value]

    return decorate


def _center_positions(call: Call, specs: dict[str, Spec]) -> np.ndarray | None:
    """Subtracts a common origin from distant float64 positions, before JAX rounds them to float32.

    Returns the origin, or None if the arguments are unchanged.
    """
    positions = {
        name: entry
        for name, spec in specs.items()
        if (entry := spec.get_positions(call, call.arguments[name])) is not None
    }
    samples = [
        _sample_rows(points, mask)
        for points, mask in positions.values()
        if isinstance(points, np.ndarray)
        and points.dtype == np.float64
        and points.size
        and is_concrete(mask)
    ]
    if not samples or jax.config.jax_enable_x64:
        return None
    rows = np.concatenate(samples)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) == 0:
        return None
    # A median ignores outliers. Rounding it lets float32 arguments be shifted by the same amount.
    origin = np.sort(rows, axis=0)[len(rows) // 2].astype(np.float32)
    if not _is_distant(origin, rows - origin, _MIN_CENTERING_RATIO):
        return None
    # If some positions are near zero but not on it, the distant ones may be unmasked padding.
    magnitudes = np.abs(rows).max(axis=1)
    if ((magnitudes > 0) & (magnitudes < np.abs(origin).max() / _MAX_FLOAT32_RATIO)).any():
        return None
    for name, (points, _) in positions.items():
        points = np.asarray(points, np.float64) if is_concrete(points) else points
        centered = points - np.expand_dims(origin, tuple(range(points.ndim - 1)))
        call.arguments[name] = specs[name].replace_positions(call.arguments[name], centered)
    return origin


def _sample_rows(points: np.ndarray, mask: Any = None) -> np.ndarray:
    """Returns evenly spaced valid rows of `points` `[..., D]`."""
    rows = points.reshape(-1, points.shape[-1])
    if mask is None:
        return rows[:: len(rows) // _ORIGIN_SAMPLE_COUNT + 1]
    indices = np.flatnonzero(np.asarray(mask))
    return rows[indices[:: len(indices) // _ORIGIN_SAMPLE_COUNT + 1]]


def _is_distant(origin: np.ndarray, offsets: np.ndarray, ratio: float) -> bool:
    """Returns whether `origin` is over `ratio` times the median of `offsets`, in maximum norm."""
    distances = np.sort(np.abs(offsets).max(axis=1))
    return len(distances) > 0 and np.abs(origin).max() > ratio * distances[len(distances) // 2]


def _restore_origin(output: Any, field: str, origin: np.ndarray) -> Any:
    """Adds `origin` to the valid positions; in NumPy float64 if float32 cannot resolve them."""
    points = getattr(output, field) if field else output
    mask = getattr(output, "vertex_mask", getattr(output, "mask", None))
    offset = np.expand_dims(origin, tuple(range(points.ndim - 1)))
    if is_concrete(points):
        centered = np.asarray(points, np.float64)
        points = centered + (offset if mask is None else offset * np.asarray(mask)[:, None])
        if not _is_distant(origin, _sample_rows(centered, mask), _MAX_FLOAT32_RATIO):
            points = jax.device_put(points)
    else:
        points = points + (offset if mask is None else offset * mask[:, None])
    return output._replace(**{field: points}) if field else points


@jax.jit
def _propagate_violations(output: Any, conditions: Sequence[jax.Array]) -> Any:
    """Makes the floating-point outputs and their gradients NaN unless all `conditions` hold."""
    is_valid = functools.reduce(jnp.logical_and, conditions)
    if isinstance(output, Topology):
        return output._replace(complete=output.complete & is_valid)
    factor = jnp.where(is_valid, 1.0, jnp.nan)
    return jax.tree.map(
        lambda array: array * factor if jnp.issubdtype(array.dtype, jnp.floating) else array, output
    )
