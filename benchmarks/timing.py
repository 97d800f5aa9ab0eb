"""Timing helpers. The PyTorch3D process imports them: they must run on Python 3.9 without JAX."""

import time
from collections.abc import Callable, Mapping


def measure_mean_seconds(function: Callable[[], object], min_seconds: float) -> float:
    """Calls `function` repeatedly for at least `min_seconds`, and returns the mean per call."""
    call_count, start = 0, time.perf_counter()
    while call_count == 0 or time.perf_counter() - start < min_seconds:
        function()
        call_count += 1
    return (time.perf_counter() - start) / call_count


def measure_best_seconds(
    functions: Mapping[str, Callable[[], object]],
    rounds: int,
    min_seconds: float = 0.0,
    pause_seconds: float = 0.05,
) -> dict[str, float]:
    """Times several functions after a warm-up call, interleaved so that drift affects all equally.

    Args:
        functions: The functions by name. Each must block until its result is ready.
        rounds: The number of samples per function.
        min_seconds: The minimum duration of a sample, which is a mean over repeated calls.
        pause_seconds: The sleep before each sample, in which the previous library's worker
            threads stop spinning.

    Returns:
        Each function's lowest sample, in seconds per call.
    """
    for function in functions.values():
        function()
    seconds_by_name: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            time.sleep(pause_seconds)
            seconds_by_name[name].append(measure_mean_seconds(function, min_seconds))
    return {name: min(samples) for name, samples in seconds_by_name.items()}
