"""The normal equations of Eq. 1: a weighted graph Laplacian plus a diagonal.

Pair terms do not constrain the common offset of a connected component, so with a small `lam` the
matrix is singular in float32. But the correction to a component's weighted mean is provably zero.
A quadratic penalty on that correction (the gauge term) therefore leaves the solution unchanged,
and makes the matrix well conditioned.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from relnet_jax.geometry.transforms.rotations import HIGHEST

Solver = Literal["lstsq", "cholesky"]
Columns = Float[Array, "objects columns"]


def multiply_matrices(left: Array, right: Array) -> Array:
    """Returns `left @ right` at the highest precision, also on accelerators."""
    return jnp.matmul(left, right, precision=HIGHEST)


def _sum_over_components(values: Array, components: Int[Array, " objects"]) -> Array:
    """Returns, for every object, the sum of `values` over its connected component."""
    sums = jax.ops.segment_sum(values, components, len(components), mode="promise_in_bounds")
    return sums.at[components].get(mode="promise_in_bounds")


class NormalEquations(NamedTuple):
    """The matrix `diag(diagonal + degree) - adjacency`, plus the gauge term."""

    diagonal: Float[Array, " objects"]  # The unary weights; one for unconstrained objects.
    adjacency: Float[Array, "objects objects"]  # Symmetric pair weights with a zero diagonal.
    degree: Float[Array, " objects"]
    components: Int[Array, " objects"]
    mean_weights: Float[Array, " objects"]  # The object's weight in its component's mean.
    gauge_weight: Float[Array, " objects"]  # Of the penalty on that mean.
    component_weight: Float[Array, " objects"]  # The total unary weight of the component.

    def mask_across_components(self, values: Float[Array, "#objects #objects"]) -> Array:
        """Zeroes the entries whose row and column are in different components."""
        return jnp.where(self.components[:, None] == self.components[None, :], values, 0)

    def apply_unary_terms(self, correction: Columns) -> Columns:
        """Multiplies `correction` by the diagonal and gauge terms, leaving out the Laplacian."""
        means = _sum_over_components(self.mean_weights[:, None] * correction, self.components)
        gauge = (self.gauge_weight * self.mean_weights)[:, None] * means
        return self.diagonal[:, None] * correction + gauge

    def compute_gauge_covariance(self) -> Float[Array, "objects objects"]:
        """Returns what the gauge term subtracts from the inverse, where `component_weight > 0`."""
        weight = jnp.where(self.component_weight > 0, self.component_weight, 1)
        variance = self.gauge_weight / (weight + self.gauge_weight) / weight
        return self.mask_across_components(variance[:, None])


def _label_components(
    adjacency: Float[Array, "objects objects"], is_complete: bool
) -> Int[Array, " objects"]:
    """Returns the lowest index in every object's connected component, by label propagation."""

    def propagate_labels(labels: Array) -> Array:
        neighbour_labels = jnp.where(adjacency > 0, labels[:, None], len(adjacency))
        return jnp.minimum(labels, neighbour_labels.min(axis=0))

    def run_iteration(state: tuple[Array, Array]) -> tuple[Array, Array]:
        labels = propagate_labels(state[0])
        return labels, (labels != state[0]).any()

    labels = propagate_labels(jnp.arange(len(adjacency)))
    if is_complete:
        return labels
    # If every object is adjacent to object 0, the first pass has converged.
    return jax.lax.while_loop(lambda state: state[1], run_iteration, (labels, labels.any()))[0]


def assemble_equations(
    unary_weights: Float[Array, " objects"],
    pair_weights: Float[Array, "objects objects"],
    is_complete: bool,
) -> NormalEquations:
    """Builds the normal equations from non-negative weights.

    Args:
        unary_weights: `lam**2 * unary_precision`, zero for padding.
        pair_weights: The weight of every ordered pair, zero on the diagonal.
        is_complete: Whether every component is a complete graph, which saves the propagation.
    """
    adjacency = pair_weights + pair_weights.T
    degree = adjacency.sum(axis=1)
    components = _label_components(adjacency, is_complete)
    summands = jnp.stack([unary_weights, degree, jnp.ones_like(degree)], axis=1)
    component_weight, component_degree, component_size = _sum_over_components(
        summands, components
    ).T
    is_anchored = component_weight > 0
    return NormalEquations(
        diagonal=jnp.where(component_weight + degree > 0, unary_weights, 1),
        adjacency=adjacency,
        degree=degree,
        components=components,
        mean_weights=jnp.where(
            is_anchored,
            unary_weights / jnp.where(is_anchored, component_weight, 1),
            1 / component_size,
        ),
        # Any gauge weight gives the same solution; this one matches the Laplacian's scale.
        gauge_weight=jax.lax.stop_gradient(component_degree),
        component_weight=component_weight,
    )


def _invert_by_cholesky(matrix: Array) -> Callable[[Columns], Columns]:
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lambda columns: jax.scipy.linalg.cho_solve((factor, True), columns)


def _invert_by_lstsq(matrix: Array) -> Callable[[Columns], Columns]:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    # The matrix has full rank, so no singular value may be truncated.
    svd_inverse = jnp.linalg.lstsq(matrix, identity, rcond=0.0)[0]
    # LAPACK's SVD can fail to converge on clustered singular values, which a large `lam` causes.
    inverse = jax.lax.cond(
        jnp.isnan(svd_inverse).any(),
        lambda: _invert_by_cholesky(matrix)(identity),
        lambda: svd_inverse,
    )
    return lambda columns: multiply_matrices(inverse, columns)


_SOLVERS = {"lstsq": _invert_by_lstsq, "cholesky": _invert_by_cholesky}


def validate_solver(solver: str) -> None:
    """Raises `ValueError` unless `solver` is a known name."""
    if solver not in _SOLVERS:
        raise ValueError(f"`solver` is {solver!r}; expected one of {list(_SOLVERS)}")


def factorize_equations(equations: NormalEquations, solver: Solver) -> Callable[[Columns], Columns]:
    """Returns a function that solves `equations` for right-hand sides.

    Its derivatives are implicit, since those of `lstsq` are NaN at repeated singular values.
    """
    diagonal = equations.diagonal + equations.degree
    gauge = equations.gauge_weight * equations.mean_weights
    matrix = jnp.where(jnp.eye(len(diagonal), dtype=bool), diagonal[None, :], -equations.adjacency)
    matrix += equations.mask_across_components(gauge[:, None] * equations.mean_weights[None, :])
    scale = jax.lax.stop_gradient(jax.lax.rsqrt(diagonal + gauge * equations.mean_weights))[:, None]
    # The matrix is symmetric, and its transpose is already in LAPACK's column-major order.
    apply_inverse = _SOLVERS[solver]((scale * jax.lax.stop_gradient(matrix) * scale.T).T)
    return lambda right_hand_sides: jax.lax.custom_linear_solve(
        lambda columns: multiply_matrices(matrix, columns),
        right_hand_sides,
        lambda _, columns: scale * apply_inverse(scale * columns),
        symmetric=True,
    )
