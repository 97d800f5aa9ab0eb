import subprocess
import sys

# Two concurrent batched solves can exhaust the thread pool of two cores.
PROGRAM = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np
from relnet_jax.combiner import combine, posterior_std

rng = np.random.default_rng(0)
shapes = (4, 160, 3), (4, 160, 160, 3), (4, 160), (4, 160, 160)

@jax.jit
def run_solves(unary, relative, unary_precision, pair_precision):
    variants = (combine, "cholesky"), (posterior_std, "cholesky"), (combine, "lstsq")
    return [
        function(unary, relative, None, lam, unary_precision, pair_precision, solver)
        for lam, (function, solver) in enumerate(variants, 1)
    ]

arrays = [np.float32(rng.uniform(0.5, 2, shape)) for shape in shapes]
for _ in range(30):
    assert np.isfinite(run_solves(*arrays)).all()
"""


def test_several_batched_solves_in_one_program_finish():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=120)
