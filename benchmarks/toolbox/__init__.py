"""Times the 3D toolbox against PyTorch3D on the CPU, and checks that their outputs agree.

    python -m benchmarks.toolbox --peer-python PATH [--slow] [NAME...]

PATH is a Python interpreter with PyTorch3D 0.7.4, which runs as a subprocess. A NAME selects the
cases whose "group: name size" contains it. `--slow` also runs PyTorch3D where it takes minutes.

Each entry of `GROUPS` is a pair of modules in this package:

- `GROUP_relnet.py` defines `CASES`, a list of `Case`.
- `GROUP_reference.py` defines the functions that `Case.reference` names. Like this file, it must
  run on Python 3.9 without JAX.

Both hold setup functions. A setup function takes the case's inputs as keyword arguments (NumPy
arrays or scalars), does the untimed preparation, and returns a `Workload`: a function without
arguments that returns an array or a flat tuple of arrays. The runner blocks on the results.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

GROUPS = ("points_meshes", "volumes")

Workload = Callable[[], Any]


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    name: str
    size: str
    make_inputs: Callable[[], dict[str, Any]]
    setup_relnet: Callable[..., Workload]
    # The name of a setup function in GROUP_reference.py, or None if PyTorch3D has no equivalent.
    reference: str | None
    is_training_size: bool = False
    # Relative to the largest magnitude in the reference output. None skips the check.
    tolerance: float | None = 1e-4
    # Applied, untimed, to each implementation's NumPy outputs, to make them comparable.
    canonicalize: Callable[..., Any] | None = None
    setup_kd_tree: Callable[..., Workload] | None = None  # The same search with SciPy's k-d tree.
    is_reference_slow: bool = False  # Whether the reference runs only with --slow.
    report_memory: bool = False  # Whether to report relnet's peak memory in a new process.


def to_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, (tuple, list)) else (outputs,)
