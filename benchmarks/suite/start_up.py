"""The cases that measure process start-up."""

import sys

from benchmarks.suite.cases import Case, Measurement
from benchmarks.suite.processes import RELNET_EXECUTABLE, run_process

_ROUNDS = 5


def _make_case(name: str, argv: tuple[object, ...], baseline_code: str, baseline_name: str) -> Case:
    def measure(*_: object) -> Measurement:
        rounds = [
            (run_process(*argv), run_process(sys.executable, "-c", baseline_code))
            for _ in range(_ROUNDS)
        ]
        best, baseline = map(min, zip(*rounds, strict=True))
        return Measurement(
            best.seconds, best.peak_mb, baseline.seconds, baseline_name, work_amount=1
        )

    return Case(name, "process", {"usual": 1}, measure)


CASES = [
    _make_case("relnet --help", (RELNET_EXECUTABLE, "--help"), "pass", "bare Python"),
    *[
        _make_case(code, (sys.executable, "-c", code), "import jax", "importing JAX")
        for code in ("import relnet_jax.combiner", "import relnet_jax.geometry")
    ],
]
