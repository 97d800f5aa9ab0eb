"""Eq. 1 of 3D-RelNet, with precisions, padding and a detection mode."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from relnet_jax.combiner import normal_equations
from relnet_jax.combiner.normal_equations import NormalEquations, Solver
from relnet_jax.combiner.problem import Problem, map_scenes, pad_scene

_MAX_UNROLLED_OBJECTS = 8


@pad_scene
@functools.partial(jax.jit, static_argnames="solver")
def combine(
    unary: ArrayLike,
    relative: ArrayLike,
    mask: ArrayLike | None = None,
    lam: ArrayLike = 1.0,
    unary_precision: ArrayLike | None = None,
    pair_precision: ArrayLike | None = None,
    solver: Solver = "lstsq",
    confident: ArrayLike | None = None,
) -> Float[Array, "*batch objects dims"]:
    """Returns the `x` that best agrees with per-object and pairwise estimates.

    It minimises `sum_n lam^2 p[n] |x[n] - unary[n]|^2` plus
    `sum_{m != n} w[m, n] |x[n] - x[m] - relative[m, n]|^2`.

    Args:
        unary: `[..., N, D]`, an estimate of each `x[n]`.
        relative: `[..., N, N, D]`; `relative[m, n]` estimates `x[n] - x[m]`. The diagonal is
            never read.
        mask: `[..., N]`, true for real objects. Padding may hold NaN; its result is zero.
        lam: The weight of the unary estimates: a scalar, or one per scene.
        unary_precision: `p`, as a scalar, `[..., N]` or `[..., N, D]`. One by default.
        pair_precision: `w`, as a scalar, `[..., N, N]` or `[..., N, N, D]`. One by default. Zero
            leaves a pair out: its estimate may be NaN, and neither gets a gradient.
        solver: "lstsq" (`jnp.linalg.lstsq`) or the faster "cholesky". Both give one result.
        confident: `[..., N]` selects detection mode: these objects are solved alone, then each
            other object against them, held fixed.

    Returns:
        `[..., N, D]` in float32, or in float64 if an estimate is.

    Raises:
        ValueError: If an argument has the wrong shape, or `solver` is unknown.
    """
    normal_equations.validate_solver(solver)
    return map_scenes(
        functools.partial(solve_scene, solver=solver),
        *(unary, relative, mask, lam, unary_precision, pair_precision, confident),
    )


def _select_pair_weights(
    problem: Problem, pair_mask: Bool[Array, "objects objects"]
) -> Float[Array, "objects objects"]:
    """Returns the precisions of the off-diagonal pairs in `pair_mask`, and zero elsewhere."""
    is_used = pair_mask & ~jnp.eye(len(pair_mask), dtype=bool)
    if problem.pair_precision is None:
        return is_used.astype(problem.unary.dtype)
    return jnp.where(is_used & (problem.pair_precision != 0), problem.pair_precision, 0)


def _get_confident_mask(problem: Problem) -> Bool[Array, " objects"]:
    return problem.mask if problem.confident is None else problem.mask & problem.confident


def get_confident_weights(problem: Problem) -> Float[Array, "objects objects"]:
    """Returns the weights of the pairs of two confident objects, which are solved jointly."""
    is_confident = _get_confident_mask(problem)
    return _select_pair_weights(problem, is_confident[:, None] & is_confident[None, :])


def get_dependent_weights(problem: Problem) -> Float[Array, "objects objects"]:
    """Returns the weights of the pairs of one confident object and one that depends on it."""
    is_confident = _get_confident_mask(problem)
    is_mixed = (problem.mask & ~is_confident)[:, None] & is_confident[None, :]
    return _select_pair_weights(problem, is_mixed | is_mixed.T)


def assemble_confident_equations(
    problem: Problem,
) -> tuple[NormalEquations, Float[Array, "objects objects"]]:
    """Returns the normal equations of the confident objects, and their pair weights."""
    pair_weights = get_confident_weights(problem)
    equations = normal_equations.assemble_equations(
        problem.unary_weights, pair_weights, is_complete=problem.pair_precision is None
    )
    return equations, pair_weights


def compute_residuals(
    problem: Problem,
    estimate: Float[Array, "objects dims"],
    pair_weights: Float[Array, "objects objects"],
) -> Float[Array, "dims objects objects"]:
    """Returns `relative[m, n] - (estimate[n] - estimate[m])`, or zero for zero-weight pairs.

    Coordinates come first, which leaves a long last axis to vectorise.
    """
    differences = estimate.T[:, None, :] - estimate.T[:, :, None]
    return jnp.where(pair_weights[None] != 0, problem.relative.transpose(2, 0, 1) - differences, 0)


def _compute_normal_rhs(
    problem: Problem,
    estimate: Float[Array, "objects dims"],
    pair_weights: Float[Array, "objects objects"],
) -> Float[Array, "objects dims"]:
    """Returns the pair terms of `A^T W (b - A x)` at `x = estimate`."""
    weighted = pair_weights[None] * compute_residuals(problem, estimate, pair_weights)
    if len(estimate) <= _MAX_UNROLLED_OBJECTS:
        # Unrolled, this fuses into one loop; a reduction over so short an axis is far slower.
        terms = (weighted[:, index] - weighted[:, :, index] for index in range(len(estimate)))
        return jnp.asarray(sum(terms)).T
    return (weighted.sum(axis=1) - weighted.sum(axis=2)).T


def solve_scene(problem: Problem, solver: Solver) -> Float[Array, "objects dims"]:
    """Solves Eq. 1 for one scene. Padding gives zero."""
    # Solving for the correction keeps the distance from the origin out of the rounding error.
    unary = jnp.where(problem.mask[:, None], problem.unary, 0)
    equations, pair_weights = assemble_confident_equations(problem)
    solve = normal_equations.factorize_equations(equations, solver)
    estimate = unary + solve(_compute_normal_rhs(problem, unary, pair_weights))
    if problem.pair_precision is not None and len(unary) > _MAX_UNROLLED_OBJECTS:
        # A long chain amplifies rounding, so one step of iterative refinement follows. That step
        # is exact from any start, and therefore carries the whole derivative.
        start = jax.lax.stop_gradient(estimate)
        pair_terms = _compute_normal_rhs(problem, start, pair_weights)
        estimate = start + solve(pair_terms - equations.apply_unary_terms(start - unary))
    if problem.confident is None:
        return estimate
    pair_weights = get_dependent_weights(problem)
    total_weight = problem.unary_weights + (pair_weights + pair_weights.T).sum(axis=1)
    divisor = jnp.where(total_weight > 0, total_weight, 1)[:, None]
    correction = _compute_normal_rhs(problem, estimate, pair_weights) / divisor
    return jnp.where(problem.confident[:, None], estimate, estimate + correction)
