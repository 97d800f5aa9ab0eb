"""The combiner's cases, on one scene."""

import functools

import numpy as np
from scipy import linalg
from scipy.spatial.transform import Rotation

from benchmarks import samples
from benchmarks.suite.calls import Call, Reference, make_function_case
from benchmarks.suite.cases import make_amounts
from relnet_jax import combiner

_OBJECTS = "objects", make_amounts(7, 23)
_BIN_COUNT, _ROBUST_SOLVE_COUNT = 24, 8


def make_estimates(object_count: int) -> tuple[np.ndarray, np.ndarray]:
    true_centers = 3 * samples.sample_normal(0, object_count, 3)
    relative = (
        true_centers[None]
        - true_centers[:, None]
        + 0.1 * samples.sample_normal(1, object_count, object_count, 3)
    )
    return true_centers + 0.3 * samples.sample_normal(2, object_count, 3), relative


def make_rotation_inputs(object_count: int) -> tuple[np.ndarray, ...]:
    rotations = Rotation.random(_BIN_COUNT, rng=0).as_matrix().astype(np.float32)
    logits = (
        samples.sample_normal(3, object_count, _BIN_COUNT),
        samples.sample_normal(4, object_count, object_count, _BIN_COUNT),
    )
    return *logits, make_estimates(object_count)[1], rotations, rotations[:, 0]


def _build_normal_matrix(weights: np.ndarray) -> np.ndarray:
    edge_weights = weights + weights.T
    return np.diag(1 + edge_weights.sum(axis=1)) - edge_weights


def _solve_with_scipy(unary: np.ndarray, relative: np.ndarray, weights: np.ndarray) -> np.ndarray:
    pair_rhs = np.einsum("mn,mnd->nd", weights, relative) - (weights[:, None] @ relative)[:, 0]
    factor = linalg.cho_factor(_build_normal_matrix(weights), check_finite=False)
    return linalg.cho_solve(factor, unary + pair_rhs, check_finite=False)


def _make_weights(object_count: int) -> np.ndarray:
    return np.exp(0.3 * samples.sample_normal(5, object_count, object_count))


def _count_solve_flops(object_count: int) -> float:
    return object_count**3 / 3 + 18 * object_count**2


def _make_combine_call(object_count: int, weighted: bool = False, **options: object) -> Call:
    weights = (
        _make_weights(object_count)
        if weighted
        else np.ones((object_count, object_count), np.float32)
    )
    options |= {"pair_precision": weights} if weighted else {}
    arguments = make_estimates(object_count)
    reference = Reference(
        "SciPy's Cholesky", functools.partial(_solve_with_scipy, *arguments, weights)
    )
    return Call(arguments, (object_count, 3), _count_solve_flops(object_count), reference, options)


def _make_posterior_call(object_count: int) -> Call:
    weights = _make_weights(object_count)

    def invert_normal_matrix() -> np.ndarray:
        return np.sqrt(np.diag(np.linalg.inv(_build_normal_matrix(weights))))[:, None]

    reference = Reference("NumPy's inverse", invert_normal_matrix)
    options = {"pair_precision": weights}
    return Call(
        make_estimates(object_count), (object_count, 3), 2 * object_count**3 / 3, reference, options
    )


CASES = [
    make_function_case(combiner.combine, _OBJECTS, _make_combine_call),
    make_function_case(
        combiner.combine,
        _OBJECTS,
        functools.partial(_make_combine_call, weighted=True, solver="cholesky"),
        "weighted, cholesky",
    ),
    make_function_case(combiner.pmap_combine, _OBJECTS, _make_combine_call),
    make_function_case(combiner.posterior_std, _OBJECTS, _make_posterior_call),
    make_function_case(
        combiner.combine_robust,
        _OBJECTS,
        lambda n: Call(make_estimates(n), (n, 3), _ROBUST_SOLVE_COUNT * _count_solve_flops(n)),
    ),
    make_function_case(
        combiner.combine_rotations,
        _OBJECTS,
        lambda n: Call(make_rotation_inputs(n), (n, _BIN_COUNT), 6 * n**2 * _BIN_COUNT**2),
    ),
]
