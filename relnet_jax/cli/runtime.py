"""Sets up the process for a command: memory, the compilation cache and the hosts of a pod."""

import argparse
import ctypes
import importlib.util
import os
import platform
import sys
from typing import Any

import jax

from relnet_jax.cache import cache_compiled_programs
from relnet_jax.errors import InputError
from relnet_jax.terminal import EscapingStream

_CLUSTER_DETECTION_METHODS = {"slurm": "slurm", "tpu": "gcetpu"}
# M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX: only the main arena can hold a large block.
_MALLOC_OPTIONS = {-1: -1, -4: 0, -8: 1}


def retain_freed_memory() -> None:
    """Makes glibc reuse freed memory. Call it before JAX starts its threads.

    By default each step's scratch memory goes back to the kernel and is faulted in again page by
    page, which takes a fifth of the time on a CPU.
    """
    # With an accelerator there is no gain, and many decoding threads would contend for one lock.
    # Asking JAX for its backend would start it, before the hosts have joined.
    has_accelerator = any(importlib.util.find_spec(name) for name in ("jax_plugins", "libtpu"))
    if platform.libc_ver()[0] == "glibc" and not has_accelerator:
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def _report_unraisable(unraisable: Any) -> None:
    # When a checkpoint fails, each of its other arrays reports to Orbax's closed event loop.
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def set_up_process() -> None:
    """Configures the allocator and the compilation cache. Call it before JAX computes."""
    retain_freed_memory()
    sys.unraisablehook = _report_unraisable
    cache_compiled_programs()


def join_hosts(arguments: argparse.Namespace) -> None:
    """Initialises `jax.distributed` if `arguments` ask for it. Otherwise it opens no port.

    Raises:
        InputError: If the host options are inconsistent, or the other hosts cannot be reached.
    """
    explicit = arguments.coordinator, arguments.hosts, arguments.host_index
    provided_count = sum(value is not None for value in explicit)
    if provided_count not in (0, 3) or (provided_count and arguments.cluster):
        raise InputError("give --coordinator, --hosts and --host-index together, or only --cluster")
    if provided_count and not 0 <= arguments.host_index < arguments.hosts:
        raise InputError(f"--host-index must be from 0 to {arguments.hosts - 1}")
    try:
        if arguments.cluster:
            jax.distributed.initialize(
                cluster_detection_method=_CLUSTER_DETECTION_METHODS[arguments.cluster]
            )
        elif provided_count:
            jax.distributed.initialize(
                *explicit,
                coordinator_bind_address=arguments.coordinator,
                cluster_detection_method="deactivate",
            )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"could not join the other hosts: {error}") from error
    if provided_count or arguments.cluster:
        # The collectives' C++ code prints to standard output, which must hold results alone.
        sys.stdout = EscapingStream(os.fdopen(os.dup(1), "w", buffering=1))
        os.dup2(2, 1)
