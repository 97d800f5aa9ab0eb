"""Times `combine` against the authors' per-scene method and a batched PyTorch solve.

python -m benchmarks.combiner_speed
"""

import argparse
import functools
import json
from collections.abc import Callable

import jax
import numpy as np
import torch

from benchmarks.timing import measure_best_seconds
from relnet_jax.cli import runtime
from relnet_jax.combiner import combine

OBJECT_COUNTS = (5, 16, 64, 256)
OBJECTS_PER_BATCH = 4096
DIMS = 3


def solve_numpy_loop(
    unary: np.ndarray, relative: np.ndarray, *precisions: np.ndarray
) -> np.ndarray:
    """One `lstsq` per scene on the stacked system of Eq. 1, whose rows are built only once."""
    object_count = unary.shape[1]
    m, n = np.nonzero(~np.eye(object_count, dtype=bool))
    identity = np.eye(object_count, dtype=np.float32)
    rows = np.concatenate([identity, identity[n] - identity[m]])
    solution = np.empty_like(unary)
    for scene in range(len(unary)):
        system = rows, np.concatenate([unary[scene], relative[scene, m, n]])
        if precisions:
            sqrt_precisions = np.sqrt(
                np.concatenate([precisions[0][scene], precisions[1][scene, m, n]])
            )
            system = tuple(sqrt_precisions[:, None] * side for side in system)
        solution[scene] = np.linalg.lstsq(*system)[0]
    return solution


def solve_torch_batched(
    unary: torch.Tensor, relative: torch.Tensor, *precisions: torch.Tensor
) -> torch.Tensor:
    """Cholesky on the normal equations. It has no guard for padding, NaN or a small lambda."""
    if not precisions:
        # One matrix serves the whole batch, and the diagonal of `relative` cancels.
        scene_count, object_count, dims = unary.shape
        factor, _ = torch.linalg.cholesky_ex((1 + 2 * object_count) * torch.eye(object_count) - 2)
        rhs = unary + relative.sum(1) - torch.ones(object_count) @ relative
        solution = torch.cholesky_solve(rhs.transpose(0, 1).reshape(object_count, -1), factor)
        return solution.reshape(object_count, scene_count, dims).transpose(0, 1)
    unary_precision, pair_precision = precisions
    edge_weights = pair_precision + pair_precision.mT
    factor, _ = torch.linalg.cholesky_ex(
        torch.diag_embed(unary_precision + edge_weights.sum(-1)) - edge_weights
    )
    weighted_relative = pair_precision[..., None] * relative
    pair_rhs = weighted_relative.sum(1) - torch.ones(unary.shape[1]) @ weighted_relative
    return torch.cholesky_solve(unary_precision[..., None] * unary + pair_rhs, factor)


def solve_relnet(
    solver: str, unary: jax.Array, relative: jax.Array, *precisions: jax.Array
) -> jax.Array:
    return combine(unary, relative, None, 1.0, *precisions, solver=solver)


def make_problem(scene_count: int, object_count: int, weighted: bool) -> list[np.ndarray]:
    rng = np.random.default_rng(object_count)
    unary_shape, pair_shape = (scene_count, object_count), (scene_count, object_count, object_count)
    arrays = [rng.normal(size=(*unary_shape, DIMS)), rng.normal(size=(*pair_shape, DIMS))]
    arrays += (
        [rng.uniform(0.5, 2, unary_shape), rng.uniform(0.5, 2, pair_shape)] if weighted else []
    )
    return [array.astype(np.float32) for array in arrays]


def make_solvers(arrays: list[np.ndarray], with_gradients: bool) -> dict[str, Callable[[], object]]:
    """Returns a blocking function per solver, after checking that JAX and PyTorch agree."""
    device_arrays = jax.device_put(arrays)
    tensors = [torch.tensor(array, requires_grad=with_gradients) for array in arrays]

    def run_torch() -> object:
        solution = solve_torch_batched(*tensors)
        return torch.autograd.grad(solution.square().sum(), tensors) if with_gradients else solution

    def make_jax_solver(solver: str) -> Callable[[], object]:
        def compute_loss(arrays: list[jax.Array]) -> jax.Array:
            return (solve_relnet(solver, *arrays) ** 2).sum()

        function = jax.jit(
            jax.grad(compute_loss)
            if with_gradients
            else lambda arrays: solve_relnet(solver, *arrays)
        )
        return lambda: jax.block_until_ready(function(device_arrays))

    functions = {
        "cholesky": make_jax_solver("cholesky"),
        "lstsq": make_jax_solver("lstsq"),
        "pytorch": run_torch,
    }
    for actual, expected in zip(functions["cholesky"](), run_torch(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)
    return functions


def measure_solvers(
    scene_count: int, object_count: int, weighted: bool, with_gradients: bool
) -> dict[str, object]:
    arrays = make_problem(scene_count, object_count, weighted)
    functions = make_solvers(arrays, with_gradients)
    # The loop's time is linear in `scene_count`, so the largest size is timed on two scenes.
    loop_scene_count = min(scene_count, 2) if object_count > 100 else scene_count
    if not with_gradients:
        functions["numpy_loop"] = functools.partial(
            solve_numpy_loop, *(x[:loop_scene_count] for x in arrays)
        )
    seconds = measure_best_seconds(
        functions, rounds=3 if object_count > 100 else 5, min_seconds=0.05
    )
    per_scene = {
        name: 1e6 * total_seconds / (loop_scene_count if name == "numpy_loop" else scene_count)
        for name, total_seconds in seconds.items()
    }
    return {
        "objects": object_count,
        "scenes": scene_count,
        "weighted": weighted,
        "gradients": with_gradients,
        "microseconds_per_scene": per_scene,
    }


def measure_scratch_bytes(object_count: int) -> int:
    """Returns the scratch memory of one weighted scene with gradients, as XLA plans it."""
    gradient = jax.grad(lambda arrays: (solve_relnet("cholesky", *arrays) ** 2).sum())
    compiled = jax.jit(gradient).lower(make_problem(1, object_count, True)).compile()
    return compiled.memory_analysis().temp_size_in_bytes


def format_number(value: float) -> str:
    decimals = 0 if value >= 100 else 1 if value >= 1 else 2
    return f"{value:,.{decimals}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    runtime.retain_freed_memory()  # Applies to every solver in this process.
    as_json = parser.parse_args().json
    rows = [
        measure_solvers(
            scene_count or OBJECTS_PER_BATCH // object_count, object_count, weighted, with_gradients
        )
        for scene_count in (None, 1)
        for weighted in (False, True)
        for with_gradients in (False, True)
        for object_count in OBJECT_COUNTS
    ]
    memory = {object_count: measure_scratch_bytes(object_count) for object_count in (64, 256, 2560)}
    if as_json:
        print(json.dumps({"times": rows, "working_bytes": memory}))
        return
    print(
        "| Scenes | N | Precisions | Pass | cholesky | lstsq | PyTorch | Loop "
        "| PyTorch / cholesky | Loop / cholesky |"
    )
    print("|---" * 10 + "|")
    for row in rows:
        times = row["microseconds_per_scene"]
        cells = [row["scenes"], row["objects"], "weighted" if row["weighted"] else "equal"]
        cells.append("gradients" if row["gradients"] else "forward")
        reference_times = [times["pytorch"], times.get("numpy_loop")]
        for value in (
            times["cholesky"],
            times["lstsq"],
            *reference_times,
            *(
                reference_time and reference_time / times["cholesky"]
                for reference_time in reference_times
            ),
        ):
            cells.append("" if value is None else format_number(value))
        print("|", " | ".join(map(str, cells)), "|")
    print(
        "\nScratch bytes per pair:",
        {object_count: round(size / object_count**2, 1) for object_count, size in memory.items()},
    )


if __name__ == "__main__":
    main()
