"""Measures this machine's peak throughput and this process's peak memory."""

import ctypes
import functools
import os
import platform
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import measure_best_seconds


def _time_jitted(function: jax.stages.Wrapped, *arguments: jax.Array) -> float:
    calls = {"call": lambda: function(*arguments).block_until_ready()}
    return measure_best_seconds(calls, rounds=5, min_seconds=0.02)["call"]


@functools.cache
def measure_dispatch_seconds() -> float:
    """Returns the duration of a trivial jitted call."""
    return _time_jitted(jax.jit(jnp.negative), jnp.zeros(1))


@functools.cache
def measure_flops_per_second(dtype: str = "float32", matrix_size: int = 2048) -> float:
    """Returns the FLOP/s of multiplying two `[matrix_size, matrix_size]` matrices of `dtype`."""
    matrix = jnp.ones((matrix_size, matrix_size), dtype)
    return 2 * matrix_size**3 / _time_jitted(jax.jit(jnp.matmul), matrix, matrix)


@functools.cache
def measure_bytes_per_second() -> float:
    """Returns the bytes read plus written per second in copying an array larger than any cache."""
    source, target = np.ones((2, 2**27), np.uint8)
    return (
        2
        * source.nbytes
        / measure_best_seconds({"copy": lambda: np.copyto(target, source)}, 5)["copy"]
    )


def describe_machine() -> str:
    """Returns the CPU model, the JAX version and the measured throughputs as one paragraph."""
    cpu_model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of "
        f"{cpu_model[1] if cpu_model else platform.machine()}, JAX {jax.__version__}. "
        f"A matrix product runs at {measure_flops_per_second() / 1e9:.0f} GFLOP/s, "
        f"a copy at {measure_bytes_per_second() / 1e9:.0f} GB/s, and an empty jitted call takes "
        f"{measure_dispatch_seconds() * 1e6:.0f} µs."
    )


def read_peak_megabytes() -> float:
    """Returns this process's peak RSS. `getrusage` would report the parent's if that is higher."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def reset_peak_memory() -> float:
    """Releases freed memory to the OS, resets the peak RSS, and returns its new value in MB."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return read_peak_megabytes()
