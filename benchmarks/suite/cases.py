"""The definition of a benchmark case, and the records that a case returns."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

SIZES = ("small", "usual", "large")


class Measurement(NamedTuple):
    """The timing of one case at one size."""

    warm_seconds: float
    peak_mb: float
    lower_bound_seconds: float
    lower_bound_name: str
    work_amount: float  # In any unit: its ratio between two sizes is the necessary growth in time.
    first_call_seconds: float | None = None
    compile_count: int = 0  # Programs compiled in the first call.
    reference_seconds: float | None = None
    reference_name: str = ""
    recompile_count: int = 0  # Programs compiled in the warm run of a command.


class CompilationCounts(NamedTuple):
    """The compilations in a sequence of calls, each with a new input shape."""

    call_count: int
    compiling_call_count: int
    program_count: int
    seconds: float


class Case(NamedTuple):
    """A command or function, and how to measure it at each size."""

    name: str  # The command or function, then any variant after a comma.
    unit: str
    amounts: dict[str, int]  # The input size in `unit`, for each of `SIZES`.
    # Takes a scratch directory and an amount.
    measure: Callable[[Path, int], Measurement | CompilationCounts]


def make_amounts(small: int, usual: int, large: int | None = None) -> dict[str, int]:
    """Returns `Case.amounts`. `large` defaults to ten times `usual`."""
    return dict(zip(SIZES, (small, usual, large or 10 * usual), strict=True))


class IncorrectResultError(Exception):
    """A case failed or returned an incorrect result, so its timing is invalid."""


def check_condition(condition: object, expectation: str) -> None:
    """Raises `IncorrectResultError`, naming `expectation`, unless `condition` is true."""
    if not condition:
        raise IncorrectResultError(f"expected {expectation}")
