"""Monitors training: logs steps, reports non-finite ones, and schedules checkpoints."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from relnet_jax import progress
from relnet_jax.errors import InputError
from relnet_jax.structures import Batch
from relnet_jax.training.logs import MetricsLog
from relnet_jax.training.step import StepReport

_MAX_CONSECUTIVE_FAILURES = 3
_SAVE_INTERVAL_SECONDS = 60.0
_MAX_SAVE_TIME_FRACTION = 0.02  # Slow saves lengthen the interval to stay below this fraction.
_MAX_VALID_MAGNITUDE = 1e6  # Far above any valid label in metres or pixels.


class StepResult(NamedTuple):
    """The inputs and outputs of one training step that `StepMonitor` reads."""

    step: int
    stage_name: str
    learning_rate: float
    batch: Batch
    report: StepReport
    subsampled_fraction: jax.Array  # Of the photos in the global batch.


@contextlib.contextmanager
def capture_stop_signals() -> Iterator[threading.Event]:
    """Yields an event that SIGTERM or SIGINT sets. A second SIGINT runs the previous handler."""
    stop_requested = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGTERM, signal.SIGINT) if is_main_thread else ()
    previous_handlers = {
        signal_number: signal.getsignal(signal_number) for signal_number in signal_numbers
    }

    def request_stop(signal_number: int, _: Any) -> None:
        stop_requested.set()
        if signal_number == signal.SIGINT:
            signal.signal(signal_number, previous_handlers[signal.SIGINT])

    for signal_number in signal_numbers:
        signal.signal(signal_number, request_stop)
    try:
        yield stop_requested
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


class CheckpointTimer:
    """Requests checkpoints by elapsed time, which bounds the work lost in a crash."""

    def __init__(self) -> None:
        self._deadline = math.inf

    def start(self) -> None:
        """Starts the timer on the first call. Call it after each step, to exclude compilation."""
        if self._deadline == math.inf:
            self._deadline = time.monotonic() + _SAVE_INTERVAL_SECONDS

    def is_overdue(self) -> bool:
        """Returns whether the deadline for the next checkpoint has passed."""
        return time.monotonic() > self._deadline

    @contextlib.contextmanager
    def measure_save(self) -> Iterator[None]:
        """Times the enclosed save, and sets the next deadline from its duration."""
        start = time.monotonic()
        yield
        now = time.monotonic()
        self._deadline = now + max(_SAVE_INTERVAL_SECONDS, (now - start) / _MAX_SAVE_TIME_FRACTION)


def implies_timed_save(entries: list[dict[str, Any]]) -> bool:
    """Returns whether `CheckpointTimer` requested a save that finished before the last entry."""
    # The timer starts after the first step, and a save follows its request by two steps.
    durations = (entry.get("seconds") for entry in entries[1:-3])
    return (
        sum(seconds for seconds in durations if isinstance(seconds, float)) > _SAVE_INTERVAL_SECONDS
    )


def find_suspect_photos(batch: Batch) -> list[str]:
    """Returns the names of the photos in `batch` with a non-finite or out-of-range value.

    If there are none, returns all names, because BatchNorm propagates a NaN across the batch.
    """
    invalid_mask = np.zeros(len(batch.names), bool)
    for values in jax.tree.leaves(batch.example):
        if values.dtype.kind == "f":
            invalid_mask |= ~(np.abs(np.float32(values)) < _MAX_VALID_MAGNITUDE).reshape(
                len(invalid_mask), -1
            ).all(axis=1)
    return [
        name for name, is_invalid in zip(batch.names, invalid_mask, strict=True) if is_invalid
    ] or batch.names


class StepMonitor:
    """Logs each step, if `log` is not None, and counts consecutive non-finite steps."""

    def __init__(self, log: MetricsLog | None) -> None:
        self._log = log
        self._failure_count = 0
        self._last_time = time.perf_counter()

    def record_step(self, result: StepResult) -> None:
        """Logs a step, and reports it if its update was skipped.

        Args:
            result: The step's result. Reading it blocks until the device has computed it.

        Raises:
            InputError: After `_MAX_CONSECUTIVE_FAILURES` consecutive skipped updates.
        """
        step, stage_name, learning_rate, batch, report, subsampled_fraction = result
        report = jax.device_get(report)
        now = time.perf_counter()
        if self._log:
            values = {**report.losses, "gradient_norm": report.gradient_norm}
            self._log.write(
                {"step": step, "stage": stage_name}
                | {
                    name: float(value) if math.isfinite(value) else None
                    for name, value in values.items()
                }
                | {
                    "learning_rate": learning_rate,
                    "subsampled": float(subsampled_fraction),
                    "skipped": not report.applied,
                    "seconds": round(now - self._last_time, 4),
                }
            )
        self._last_time = now

        self._failure_count = 0 if report.applied else self._failure_count + 1
        if not self._failure_count:
            return
        photo_names = ", ".join(find_suspect_photos(batch))
        message = f"step {step}: the loss or its gradient is not finite on {photo_names}"
        if self._failure_count >= _MAX_CONSECUTIVE_FAILURES:
            raise InputError(
                f"{message}. That is {self._failure_count} steps in a row, none of which updated "
                "the weights; check these photos' labels or lower config.optimizer.learning_rate"
            )
        progress.print_notice(f"{message}; the step was skipped")
