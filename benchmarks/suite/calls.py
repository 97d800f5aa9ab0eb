"""Times a function in this process, called as a user would: without an enclosing `jit`."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import machine
from benchmarks.suite.cases import Case, Measurement, check_condition
from benchmarks.timing import measure_best_seconds

_CACHE_ROOT = tempfile.TemporaryDirectory()
_SLOW_SECONDS = 0.5  # A longer call varies little, and is not repeated.


class Reference(NamedTuple):
    """Another library's implementation of the same operation."""

    name: str
    function: Callable[[], Any]
    is_comparable: bool = True  # Whether it returns the case's first output, up to rounding.


class Call(NamedTuple):
    """A function's arguments, and the expected properties of its result."""

    arguments: tuple[Any, ...]
    shape: tuple[int, ...] | None  # Of the first output. None if that depends on the values.
    flops: float = 0.0  # The minimum that any algorithm needs.
    reference: Reference | None = None
    options: dict[str, Any] | None = None


@contextlib.contextmanager
def record_compilations() -> Iterator[list[float]]:
    """Yields a list that collects the duration in seconds of each XLA compilation."""
    durations: list[float] = []

    def on_event(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            durations.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(on_event)
    try:
        yield durations
    finally:
        jax.monitoring.unregister_event_duration_listener(on_event)


def clear_compilation_caches() -> None:
    """Clears JAX's in-memory caches, and points `RELNET_CACHE` at an empty directory."""
    jax.clear_caches()
    os.environ["RELNET_CACHE"] = tempfile.mkdtemp(dir=_CACHE_ROOT.name)


def time_call(
    function: Callable[[], Any], reference: Reference | None = None, is_cold: bool = True
) -> tuple[Any, dict[str, Any]]:
    """Times `function` and `reference`. If `is_cold`, the first call starts from empty caches.

    Returns:
        The result of `function`, and the timing and memory fields of a `Measurement`.
    """
    if is_cold:
        clear_compilation_caches()
    with record_compilations() as compile_durations:
        start = time.perf_counter()
        result = function()
        first_seconds = time.perf_counter() - start
    baseline_mb, start = machine.reset_peak_memory(), time.perf_counter()
    function()
    single_call_seconds = time.perf_counter() - start
    peak_mb = machine.read_peak_megabytes() - baseline_mb
    functions = {"reference_seconds": reference.function} if reference else {}
    if single_call_seconds < _SLOW_SECONDS:
        functions["warm_seconds"] = function
    fields = measure_best_seconds(functions, rounds=3, min_seconds=0.02, pause_seconds=0.01)
    return result, fields | {
        "warm_seconds": min(single_call_seconds, fields.get("warm_seconds", single_call_seconds)),
        "first_call_seconds": first_seconds if is_cold else None,
        "compile_count": len(compile_durations),
        "peak_mb": peak_mb,
        "reference_name": reference.name if reference else "",
    }


def _check_result(result: Any, call: Call) -> None:
    outputs = [np.asarray(leaf) for leaf in jax.tree.leaves(result)]
    check_condition(all(np.isfinite(output).all() for output in outputs), "finite outputs")
    check_condition(outputs[0].any(), "an output that is not all zero")
    check_condition(
        call.shape in (None, outputs[0].shape), f"shape {call.shape}, got {outputs[0].shape}"
    )
    if call.reference and call.reference.is_comparable:
        expected = np.asarray(call.reference.function(), float)
        is_close = np.allclose(outputs[0], expected, 0, 1e-3 * np.abs(expected).max())
        check_condition(is_close, f"the output of {call.reference.name}")


def _measure_call(function: Callable[..., Any], call: Call, on_host: bool) -> Measurement:
    def to_device(leaf: Any) -> Any:
        return jax.device_put(leaf) if isinstance(leaf, np.ndarray) and not on_host else leaf

    arguments, options = jax.tree.map(to_device, (call.arguments, call.options or {}))
    result, fields = time_call(
        lambda: jax.block_until_ready(function(*arguments, **options)), call.reference
    )
    _check_result(result, call)
    leaves = jax.tree.leaves((arguments, options, result))
    byte_count = sum(getattr(leaf, "nbytes", 0) for leaf in leaves)
    bounds = {
        "copying": byte_count / machine.measure_bytes_per_second(),
        "arithmetic": call.flops / machine.measure_flops_per_second(),
    }
    work_amount = max(bounds.values())
    bounds["an empty call"] = machine.measure_dispatch_seconds()
    lower_bound_name = max(bounds, key=bounds.__getitem__)
    return Measurement(
        lower_bound_seconds=bounds[lower_bound_name],
        lower_bound_name=lower_bound_name,
        work_amount=work_amount,
        **fields,
    )


def make_function_case(
    function: Callable[..., Any],
    size: tuple[str, dict[str, int]],
    make_call: Callable[[int], Call],
    variant: str = "",
    on_host: bool = False,
) -> Case:
    """Builds the case that times `function` and checks its result.

    Args:
        function: The function to time.
        size: The unit of the input size, and the amount for each size name.
        make_call: Builds the arguments for one amount.
        variant: A suffix for the case's name.
        on_host: Whether to pass NumPy arrays instead of device arrays.
    """
    name = f"{function.__name__}, {variant}" if variant else function.__name__
    return Case(name, *size, lambda _, amount: _measure_call(function, make_call(amount), on_host))
