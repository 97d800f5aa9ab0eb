"""Eq. 1 with outliers down-weighted, by iteratively reweighted least squares."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from relnet_jax.combiner import dense, normal_equations
from relnet_jax.combiner.normal_equations import Solver
from relnet_jax.combiner.problem import Problem, map_scenes, pad_scene
from relnet_jax.geometry.order_statistics import select_by_rank

# Keeps the weights smooth when the relations agree to rounding error.
_MIN_SQUARED_RESIDUAL = 1e-6


@pad_scene
@functools.partial(jax.jit, static_argnames=("solver", "iterations"))
def combine_robust(
    unary: ArrayLike,
    relative: ArrayLike,
    mask: ArrayLike | None = None,
    lam: ArrayLike = 1.0,
    unary_precision: ArrayLike | None = None,
    pair_precision: ArrayLike | None = None,
    solver: Solver = "lstsq",
    confident: ArrayLike | None = None,
    tolerance: ArrayLike = 5.0,
    iterations: int = 8,
) -> Float[Array, "*batch objects dims"]:
    """Like `combine`, but a relation that disagrees with the rest loses its weight.

    Args:
        unary, relative, mask, lam, unary_precision, pair_precision, solver, confident: As in
            `combine`. Unary estimates are trusted as their precisions say.
        tolerance: A relation whose residual is this many times the scene's median keeps a quarter
            of its weight. Residuals are measured in standard deviations.
        iterations: The number of reweighted solves.

    Returns:
        `[..., N, D]`, as from `combine`.

    Raises:
        ValueError: If an argument has the wrong shape, or `solver` is unknown.
    """
    normal_equations.validate_solver(solver)
    return map_scenes(
        functools.partial(
            _reweight_scene, solver=solver, tolerance=tolerance, iterations=iterations
        ),
        *(unary, relative, mask, lam, unary_precision, pair_precision, confident),
    )


def _compute_lower_median(
    values: Float[Array, "objects objects"], mask: Bool[Array, "objects objects"]
) -> Array:
    return jnp.where(mask.any(), select_by_rank(values, mask, (mask.sum() - 1) // 2), 0)


def _reweight_scene(
    problem: Problem, solver: Solver, tolerance: ArrayLike, iterations: int
) -> Float[Array, "objects dims"]:
    confident_weights = dense.get_confident_weights(problem)
    dependent_weights = dense.get_dependent_weights(problem)
    precision = confident_weights + dependent_weights

    def run_iteration(estimate: Array, is_convex: Array) -> tuple[Array, None]:
        squared = precision * jnp.sum(dense.compute_residuals(problem, estimate, precision) ** 2, 0)
        median = _compute_lower_median(squared, confident_weights > 0)
        if problem.confident is not None:
            # Dependent objects get a separate scale, or they would influence the confident ones.
            dependent_median = _compute_lower_median(squared, dependent_weights > 0)
            median = jnp.where(confident_weights > 0, median, dependent_median)
        ratio = squared / (median + _MIN_SQUARED_RESIDUAL)
        robust_weights = jnp.where(
            is_convex, (1 + ratio) ** -0.5, (1 + ratio / jnp.square(tolerance)) ** -2
        )
        reweighted = problem._replace(pair_precision=precision * robust_weights)
        return dense.solve_scene(reweighted, solver), None

    # Starting from the unary estimates, no outlier is ever solved at full weight. The convex
    # pseudo-Huber loss finds the consensus; the Geman-McClure loss then rejects the outliers.
    start = jnp.where(problem.mask[:, None], problem.unary, 0)
    return jax.lax.scan(run_iteration, start, jnp.arange(iterations) < iterations // 2)[0]
