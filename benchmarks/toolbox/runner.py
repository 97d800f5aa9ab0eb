"""Runs the cases and prints their table. The package's docstring says how to add one."""

import argparse
import dataclasses
import functools
import importlib
import json
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import machine, toolbox
from benchmarks.timing import measure_mean_seconds
from benchmarks.toolbox import GROUPS, Case, Workload, to_tuple

_ROUNDS, _MIN_SAMPLE_SECONDS = 3, 0.05
_SLOW_SECONDS = 1.0  # A reference whose first call takes this long is not timed again.
_COLUMNS = [
    "Operation",
    "Size",
    "Training size",
    "relnet, ms",
    "PyTorch3D, ms",
    "Speedup",
    "k-d tree, ms",
    "relnet first call, ms",
    "Agree",
]


class ReferenceProcess:
    """The process that runs PyTorch3D."""

    def __init__(self, process: subprocess.Popen[str], directory: Path) -> None:
        self._process, self._array_path = process, directory / "arrays.npz"

    def _send_request(self, **request: Any) -> float:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        response = self._process.stdout.readline()
        if not response:
            raise SystemExit("The reference process exited. Does --peer-python have PyTorch3D?")
        return float(response)

    def run_first_call(
        self, group: str, function: str, inputs: dict[str, Any]
    ) -> tuple[float, tuple]:
        np.savez(self._array_path, **inputs)
        seconds = self._send_request(group=group, function=function, file=str(self._array_path))
        with np.load(self._array_path) as stored:
            return seconds, tuple(stored.values())

    def measure_mean_seconds(self, min_seconds: float) -> float:
        return self._send_request(min_seconds=min_seconds)


def _load_cases(group: str) -> list[Case]:
    return importlib.import_module(f"benchmarks.toolbox.{group}_relnet").CASES


def _make_blocking(workload: Workload) -> Workload:
    return lambda: jax.block_until_ready(workload())


def _check_agreement(case: Case, actual: tuple, expected: tuple, tolerance: float) -> bool:
    actual = tuple(np.asarray(output) for output in actual)
    if case.canonicalize:
        actual = to_tuple(case.canonicalize(*actual))
        expected = to_tuple(case.canonicalize(*expected))
    pairs = [
        (np.asarray(a, float), np.asarray(b, float)) for a, b in zip(actual, expected, strict=True)
    ]
    return all(
        a.shape == b.shape and np.allclose(a, b, 0, tolerance * np.abs(b).max(initial=0))
        for a, b in pairs
    )


def _format_milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def _measure_case(group: str, case: Case, reference: ReferenceProcess) -> list[str]:
    inputs = case.make_inputs()
    workload = _make_blocking(case.setup_relnet(**inputs))
    start = time.perf_counter()
    outputs = to_tuple(workload())
    first_call_seconds = time.perf_counter() - start

    timers: dict[str, Callable[[float], float]] = {
        "relnet": functools.partial(measure_mean_seconds, workload)
    }
    best_seconds, agreement = {}, ""
    if case.setup_kd_tree:
        timers["tree"] = functools.partial(measure_mean_seconds, case.setup_kd_tree(**inputs))
    if case.reference:
        best_seconds["reference"], expected = reference.run_first_call(
            group, case.reference, inputs
        )
        if best_seconds["reference"] < _SLOW_SECONDS:
            timers["reference"] = reference.measure_mean_seconds
        if case.tolerance is not None:
            agreement = "yes" if _check_agreement(case, outputs, expected, case.tolerance) else "NO"
    # The implementations are interleaved, so that drift affects all equally.
    for _ in range(_ROUNDS):
        for implementation, timer in timers.items():
            time.sleep(0.02)  # Lets the previous library's threads stop spinning.
            best_seconds[implementation] = min(
                best_seconds.get(implementation, np.inf), timer(_MIN_SAMPLE_SECONDS)
            )
    return [
        case.name,
        case.size,
        "yes" if case.is_training_size else "",
        _format_milliseconds(best_seconds["relnet"]),
        _format_milliseconds(best_seconds.get("reference")),
        f"{best_seconds['reference'] / best_seconds['relnet']:,.1f}" if case.reference else "",
        _format_milliseconds(best_seconds.get("tree")),
        _format_milliseconds(first_call_seconds),
        agreement,
    ]


def _measure_peak_megabytes(group: str, case_index: int) -> float:
    case = _load_cases(group)[case_index]
    jax.block_until_ready(case.setup_relnet(**case.make_inputs())())
    return machine.read_peak_megabytes()


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.toolbox", description=(toolbox.__doc__ or "").splitlines()[0]
    )
    parser.add_argument("--peer-python", required=True, help="an interpreter with PyTorch3D")
    parser.add_argument("names", nargs="*", metavar="NAME", help="part of a group or case's name")
    parser.add_argument("--slow", action="store_true", help="run PyTorch3D's slowest cases")
    arguments = parser.parse_args()
    names = [name.lower() for name in arguments.names] or [""]
    selected_cases = [
        (group, case_index, case)
        for group in GROUPS
        for case_index, case in enumerate(_load_cases(group))
        if any(name in f"{group}: {case.name} {case.size}".lower() for name in names)
    ]
    if not selected_cases:
        parser.error("no case matches NAME")

    print("| " + " | ".join(_COLUMNS) + " |\n" + "|---" * len(_COLUMNS) + "|")
    command = [arguments.peer_python, "-m", "benchmarks.toolbox.reference"]
    root, pipe, has_mismatch = Path(__file__).parents[2], subprocess.PIPE, False
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, text=True) as process,
    ):
        reference = ReferenceProcess(process, Path(directory))
        for group, _, case in selected_cases:
            if case.is_reference_slow and not arguments.slow:
                case = dataclasses.replace(case, reference=None)
            row = _measure_case(group, case, reference)
            has_mismatch |= row[-1] == "NO"
            print("| " + " | ".join(row) + " |", flush=True)
    for group, case_index, case in selected_cases:
        if case.report_memory:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peak = pool.apply(_measure_peak_megabytes, (group, case_index))
            print(f"\n{case.name}, {case.size}: peak process memory is {peak:,.0f} MB.")
    return int(has_mismatch)
