"""The posterior standard deviations of the combined estimates."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from relnet_jax.combiner import dense, normal_equations
from relnet_jax.combiner.normal_equations import Solver
from relnet_jax.combiner.problem import Problem, map_scenes, pad_scene


@pad_scene
@functools.partial(jax.jit, static_argnames="solver")
def posterior_std(
    unary: ArrayLike,
    relative: ArrayLike,
    mask: ArrayLike | None = None,
    lam: ArrayLike = 1.0,
    unary_precision: ArrayLike | None = None,
    pair_precision: ArrayLike | None = None,
    solver: Solver = "lstsq",
    confident: ArrayLike | None = None,
) -> Float[Array, "*batch objects dims"]:
    """Returns the standard deviation of each coordinate of `combine`'s result.

    It assumes independent errors, with variances `1 / (lam^2 p)` and `1 / w`.

    Args:
        unary, relative, mask, lam, unary_precision, pair_precision, solver, confident: As in
            `combine`. Only the shapes of `unary` and `relative` are used.

    Returns:
        `[..., N, D]`, in the unit of the estimates. Padding gives zero, and an object that is
        connected to no unary estimate gives infinity.

    Raises:
        ValueError: If an argument has the wrong shape, or `solver` is unknown.
    """
    normal_equations.validate_solver(solver)
    return map_scenes(
        functools.partial(_compute_scene_std, solver=solver),
        *(unary, relative, mask, lam, unary_precision, pair_precision, confident),
    )


def _compute_scene_std(problem: Problem, solver: Solver) -> Float[Array, "objects dims"]:
    equations, _ = dense.assemble_confident_equations(problem)
    identity = jnp.eye(len(problem.mask), dtype=problem.unary.dtype)
    inverse = normal_equations.factorize_equations(equations, solver)(identity)
    covariance = inverse + equations.compute_gauge_covariance()
    variance, is_bounded = jnp.diagonal(covariance), equations.component_weight > 0
    if problem.confident is not None:
        pair_weights = dense.get_dependent_weights(problem)
        pair_weights += pair_weights.T
        total_weight = problem.unary_weights + pair_weights.sum(axis=1)
        divisor = jnp.where(total_weight > 0, total_weight, 1)
        mean_weights = pair_weights / divisor[:, None]
        # A dependent object is a weighted mean: its measurement noise plus its neighbours' errors.
        propagated = normal_equations.multiply_matrices(mean_weights, covariance) * mean_weights
        variance = jnp.where(problem.confident, variance, 1 / divisor + propagated.sum(axis=1))
        has_bounded_neighbours = ((pair_weights == 0) | is_bounded[None, :]).all(axis=1)
        is_bounded = jnp.where(
            problem.confident, is_bounded, (total_weight > 0) & has_bounded_neighbours
        )
    std = jnp.where(is_bounded, jnp.sqrt(variance), jnp.inf)
    return jnp.broadcast_to(jnp.where(problem.mask, std, 0)[:, None], problem.unary.shape)
