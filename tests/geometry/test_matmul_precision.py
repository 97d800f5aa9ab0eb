"""Accelerators multiply float32 at reduced precision by default, which a CPU cannot show."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from relnet_jax import combiner, geometry
from tests.geometry.public_calls import make_calls

LEARNED_LAYERS = {"graph_convolution"}
HOST_FUNCTIONS = {"extract_mesh", "icosphere", "isosurface", "voxelize"}


def count_imprecise_products(jaxpr):
    count = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            count += equation.params["precision"] != (jax.lax.Precision.HIGHEST,) * 2
        # `custom_linear_solve` holds its jaxprs in a tuple, and `cond` its branches.
        count += sum(map(count_imprecise_products, jaxprs_in_params(equation.params)))
    return count


def find_imprecise_functions(calls):
    return [
        name
        for name, (function, arguments) in calls.items()
        if count_imprecise_products(jax.make_jaxpr(function)(*arguments).jaxpr)
    ]


def test_default_precision_is_detected_in_nested_jaxprs():
    def solve(matrix):
        return jax.lax.custom_linear_solve(lambda x: matrix @ x, matrix[0], lambda _, b: b)

    def branch(matrix):
        return jax.lax.cond(matrix[0, 0] > 0, jax.jit(lambda x: x @ x), jnp.negative, matrix)

    calls = {"solve": (solve, (np.eye(2),)), "branch": (branch, (np.eye(2),))}
    assert find_imprecise_functions(calls) == ["solve", "branch"]


def test_toolbox_products_have_highest_precision():
    calls = make_calls()
    public_functions = {name for name in geometry.__all__ if name.islower()}
    assert public_functions - calls.keys() == LEARNED_LAYERS | HOST_FUNCTIONS
    assert find_imprecise_functions(calls) == []


def test_combiner_products_have_highest_precision():
    unary, relative = np.zeros((3, 3)), np.zeros((3, 3, 3))
    precisions = {"unary_precision": np.ones((3, 3)), "pair_precision": np.ones((3, 3, 3))}
    calls = {
        f"{function.__name__}, {solver}": (
            functools.partial(function, solver=solver, **precisions),
            (unary, relative),
        )
        for function in (combiner.combine, combiner.combine_robust, combiner.posterior_std)
        for solver in ("lstsq", "cholesky")
    }
    calls["combine_rotations"] = combiner.combine_rotations, (unary, *[relative] * 3, unary)
    assert find_imprecise_functions(calls) == []
