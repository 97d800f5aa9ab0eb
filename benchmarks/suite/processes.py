"""Times whole processes."""

import functools
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.suite.cases import IncorrectResultError

RELNET_EXECUTABLE = Path(sys.executable).with_name("relnet")

# A child's peak memory is inherited from its parent, so a minimal interpreter launches the child.
_LAUNCHER = """\
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss * 1024 / 1e6}")
sys.exit(status != 0)
"""


class ProcessResult(NamedTuple):
    seconds: float
    peak_mb: float  # Of the largest process, if it starts others.
    output: str


def run_process(*argv: object, cache_directory: Path | None = None) -> ProcessResult:
    """Runs `argv` with `RELNET_CACHE=cache_directory`. Raises `IncorrectResultError` on failure."""
    environment = os.environ | ({"RELNET_CACHE": str(cache_directory)} if cache_directory else {})
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [str(argument) for argument in argv]
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    process = subprocess.run(launcher, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise IncorrectResultError(f"`{' '.join(command)}` failed:\n{process.stderr[-2000:]}")
    output, _, usage = process.stdout.rstrip().rpartition("\n")
    seconds, peak_mb = map(float, usage.split())
    return ProcessResult(seconds, peak_mb, output)


@functools.cache
def measure_import_seconds(libraries: str) -> float:
    return run_process(sys.executable, "-c", f"import {libraries}").seconds
