import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from relnet_jax.combiner import (
    combine,
    combine_robust,
    normal_equations,
    pmap_combine,
    posterior_std,
)
from tests.combiner import oracle

solvers = pytest.mark.parametrize("solver", ["lstsq", "cholesky"])
LAMBDAS = (1e-3, 0.05, 1.0, 30.0, 1e3)
assert_close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-3, equal_nan=False)


def test_two_objects_by_hand():
    # The pairs estimate a gap of 4 and the unaries 2: g minimises (g - 2)^2 / 2 + 2 (g - 4)^2.
    assert_close(
        combine(np.array([[0], [2]]), np.array([[[0], [4]], [[-4], [0]]])), [[-0.8], [2.8]]
    )


@solvers
@pytest.mark.parametrize("objects", [0, 1, 2, 7, 64, 256])
def test_equal_weights_match_the_closed_form_far_from_the_origin(objects, solver):
    _, unary, relative = oracle.make_scene(objects, objects, origin=500)
    relative[np.diag_indices(objects)] = 0
    pair_terms = relative.sum(axis=0, dtype=float) - relative.sum(axis=1, dtype=float)
    relative[np.diag_indices(objects)] = np.nan
    for lam in LAMBDAS:
        expected = (
            lam**2 * np.float64(unary) + pair_terms + 2 * unary.sum(axis=0, dtype=float)
        ) / (lam**2 + 2 * objects)
        assert_close(combine(unary, relative, lam=lam, solver=solver), expected)


def make_graph(kind, objects):
    m, n = np.indices((objects, objects))
    return {
        "full": m != n,
        "chain": n == m + 1,
        "star": m == 0,
        "islands": (m % 3 == n % 3) & (m > 0) & (n > 0),
        "bridge": (m % 2 == n % 2) | (m + n == 1),
        "sparse": np.random.default_rng(0).random(m.shape) < 1 / objects,
        "none": m < 0,
    }[kind]


@pytest.mark.parametrize("objects", [9, 256])
@pytest.mark.parametrize("kind", ["full", "chain", "star", "islands", "bridge", "sparse", "none"])
def test_weighted_graphs_match_eq_1_in_float64(kind, objects):
    _, unary, relative = oracle.make_scene(1, objects, origin=-300)
    p = oracle.sample_precisions(2, objects)
    w = oracle.sample_precisions(3, objects, objects) * make_graph(kind, objects)
    relative[w == 0] = np.nan
    for lam in LAMBDAS if objects < 100 else LAMBDAS[::2]:
        expected = oracle.solve_least_squares(unary, relative, lam, p, w)
        for solver in "lstsq", "cholesky":
            assert_close(combine(unary, relative, None, lam, p, w, solver), expected)


def test_an_svd_that_does_not_converge_falls_back_to_cholesky(monkeypatch):
    monkeypatch.setattr(jnp.linalg, "lstsq", lambda matrix, *_, **__: [matrix * np.nan])
    invert = jax.jit(lambda matrix: normal_equations._invert_by_lstsq(matrix)(jnp.eye(2)))
    assert_close(invert(np.float32([[2, 1], [1, 1]])), [[1, -1], [-1, 2]])


@pytest.mark.parametrize("function", [combine, combine_robust])
@pytest.mark.parametrize("seed", range(5))
def test_equivariance_recovery_and_padding(function, seed):
    rng = np.random.default_rng(seed)
    ground_truth, unary, relative = oracle.make_scene(seed, 6)
    p, w = oracle.sample_precisions(seed, 6), oracle.sample_precisions(seed, 6, 6)
    solve = functools.partial(function, lam=0.7, solver="cholesky")
    x = np.asarray(solve(unary, relative, unary_precision=p, pair_precision=w))

    order = rng.permutation(6)
    pairs = np.ix_(order, order)
    assert_close(
        solve(unary[order], relative[pairs], unary_precision=p[order], pair_precision=w[pairs]),
        x[order],
    )

    shift = np.float32(rng.uniform(-200, 200, 3))
    assert_close(solve(unary + shift, relative, unary_precision=p, pair_precision=w), x + shift)

    exact = oracle.make_scene(seed, 6, noise=0)[1:]
    assert_close(solve(*exact, unary_precision=p, pair_precision=w), ground_truth)

    indices = np.sort(rng.choice(9, 6, replace=False))

    def pad_with_nan(values, axes):
        result = np.full((9,) * axes + values.shape[axes:], np.nan, np.float32)
        result[np.ix_(*[indices] * axes)] = values
        return result

    mask = np.isin(np.arange(9), indices)
    actual = solve(
        pad_with_nan(unary, 1),
        pad_with_nan(relative, 2),
        mask,
        unary_precision=pad_with_nan(p, 1),
        pair_precision=pad_with_nan(w, 2),
    )
    assert_close(actual, np.nan_to_num(pad_with_nan(x, 1)))


@pytest.mark.parametrize(
    ("unary_dims", "pair_dims"), [((), ()), ((2,), ()), ((), (2,)), ((2,), (2,))]
)
def test_batch_axes_and_precisions_per_coordinate(unary_dims, pair_dims):
    scenes = [oracle.make_scene(seed, 4, dims=2) for seed in range(6)]
    unary = np.reshape([scene[1] for scene in scenes], (2, 3, 4, 2))
    relative = np.reshape([scene[2] for scene in scenes], (2, 3, 4, 4, 2))
    lam, p = oracle.sample_precisions(0, 2, 3), oracle.sample_precisions(1, 2, 3, 4, *unary_dims)
    w = oracle.sample_precisions(2, 2, 3, 4, 4, *pair_dims)

    x = np.asarray(combine(unary, relative, None, lam, p, w))

    for *index, axis in np.ndindex(2, 3, 2):
        index = tuple(index)
        scene_p = p[index][..., axis] if unary_dims else p[index]
        scene_w = w[index][..., axis] if pair_dims else w[index]
        assert_close(
            x[index][:, axis],
            oracle.solve_least_squares(unary[index], relative[index], lam[index], scene_p, scene_w)[
                :, axis
            ],
        )


def test_objects_without_a_unary_estimate_follow_their_relations():
    ground_truth, unary, _ = oracle.make_scene(0, 4)
    relative = ground_truth[None] - ground_truth[:, None]
    anchored = combine(unary, relative, unary_precision=np.float32([0, 1, 0, 0]))
    assert_close(anchored, ground_truth + unary[1] - ground_truth[1])
    floating = combine(unary, relative, unary_precision=np.float32([0, 0, 0, 0]))
    assert_close(floating, ground_truth + (unary - ground_truth).mean(axis=0))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_low_precision_is_solved_in_float32(dtype):
    unary, relative = (jnp.asarray(x, dtype) for x in oracle.make_scene(0, 8)[1:])
    x = combine(unary, relative, lam=1e-2)
    assert x.dtype == jnp.float32
    assert_close(
        x, oracle.solve_least_squares(np.float64(unary), np.float64(relative), 1e-2), atol=1e-5
    )


def test_unconfident_objects_depend_on_confident_ones_without_influencing_them():
    _, unary, relative = oracle.make_scene(0, 6)
    p, w = oracle.sample_precisions(1, 6), oracle.sample_precisions(1, 6, 6)
    confident = np.arange(6) < 3

    x = np.asarray(combine(unary, relative, None, 2.0, p, w, confident=confident))

    confident_x = oracle.solve_least_squares(unary[:3], relative[:3, :3], 2.0, p[:3], w[:3, :3])
    assert_close(x[:3], confident_x)
    for n in range(3, 6):
        estimates = [unary[n], *(confident_x + relative[:3, n]), *(confident_x - relative[n, :3])]
        assert_close(x[n], np.average(estimates, axis=0, weights=[4 * p[n], *w[:3, n], *w[n, :3]]))
    assert_close(combine(unary, relative, None, 2.0, p, w, confident=np.zeros(6, bool)), unary)


@pytest.mark.parametrize(
    ("function", "solver", "objects", "is_detection_mode", "order"),
    [
        (combine, "lstsq", 10, False, 2),
        (combine, "cholesky", 5, True, 2),
        (posterior_std, "lstsq", 5, True, 1),
        (combine_robust, "cholesky", 5, False, 1),
    ],
)
def test_gradients_match_finite_differences_at_equal_weights_with_padding(
    function, solver, objects, is_detection_mode, order
):
    mask = np.arange(objects) < objects - 1
    pairs = mask[:, None] & mask[None] & ~np.eye(objects, dtype=bool)
    confident = np.arange(objects) != 2 if is_detection_mode else None

    def solve(unary, relative, lam, p, w):
        # Added, not selected, so that a NaN in a gradient would come through.
        padding, pair_padding = np.where(mask, 0, np.nan), np.where(pairs, 0, np.nan)
        return function(
            unary + padding[:, None],
            relative + pair_padding[..., None],
            mask,
            lam,
            p + padding,
            w + pair_padding,
            solver,
            confident,
        )

    with jax.enable_x64():
        _, unary, relative = oracle.make_scene(0, objects, dims=2)
        arguments = (
            np.float64(unary),
            np.float64(relative),
            np.float64(1),
            np.ones(objects),
            np.ones((objects, objects)),
        )
        oracle.check_derivatives(solve, arguments, second_order=order == 2)


@solvers
@pytest.mark.parametrize("lam", [1e-3, 1.0, 1e3])
def test_float32_gradients_match_float64(solver, lam):
    _, unary, relative = oracle.make_scene(0, 12, origin=100)
    probe = np.random.default_rng(0).standard_normal(unary.shape, np.float32)
    arguments = (
        unary,
        relative,
        np.float32(lam),
        np.ones(12, "f"),
        np.float32(make_graph("islands", 12)),
    )

    def objective(unary, relative, lam, p, w):
        return (combine(unary, relative, None, lam, p, w, solver) * probe).sum()

    gradient = jax.jit(jax.grad(objective, range(5)))
    single = gradient(*arguments)
    with jax.enable_x64():
        double = gradient(*map(np.float64, arguments))
    for actual, expected in zip(single, double, strict=True):
        assert_close(np.asarray(actual), np.asarray(expected))


@pytest.mark.parametrize("function", [combine, combine_robust, posterior_std, pmap_combine])
@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        ({"unary": np.zeros(4)}, r"`unary` has shape \(4,\); expected \(\.\.\., objects, dims\)"),
        ({"relative": np.zeros((2, 4, 3))}, r"`relative` .* expected \(2, 4, 4, 3\)"),
        ({"mask": np.ones(4, bool)}, r"`mask` .* expected \(2, 4\)"),
        ({"lam": np.ones(4)}, r"`lam` .* expected \(\) or \(2,\)"),
        ({"unary_precision": np.ones((4, 3))}, r"`unary_precision` .* \(2, 4\) or \(2, 4, 3\)"),
        ({"pair_precision": np.ones((2, 4))}, r"`pair_precision` .* \(2, 4, 4\)"),
        ({"confident": np.ones((2, 3), bool)}, r"`confident` .* expected \(2, 4\)"),
        ({"solver": "qr"}, "`solver` is 'qr'"),
    ],
)
def test_a_wrong_shape_names_the_argument(function, invalid, message):
    with pytest.raises(ValueError, match=message):
        function(**{"unary": np.zeros((2, 4, 3)), "relative": np.zeros((2, 4, 4, 3))} | invalid)


def test_a_shape_error_quotes_the_unpadded_shapes():
    with pytest.raises(ValueError, match=r"`relative` has shape \(3, 3, 1\); expected \(3, 3, 2\)"):
        combine(np.zeros((3, 2)), np.zeros((3, 3, 1)))


ON_FOUR_DEVICES = """
import jax, numpy as np
from relnet_jax.combiner import combine, pmap_combine
assert jax.local_device_count() == 4
rng = np.random.default_rng(0)
for batch in (), (0,), (3,), (2, 5):
    arguments = dict(
        unary=rng.normal(size=(*batch, 5, 3)), relative=rng.normal(size=(*batch, 5, 5, 3)),
        mask=rng.random((*batch, 5)) < 0.8, lam=0.5, pair_precision=rng.random((*batch, 5, 5)),
        confident=rng.random((*batch, 5)) < 0.8,
    )
    np.testing.assert_allclose(pmap_combine(**arguments), combine(**arguments), atol=1e-5)
def compute_gradient(function):
    return jax.jit(jax.grad(lambda lam: (function(**arguments | {"lam": lam}) ** 2).sum()))(0.5)
np.testing.assert_allclose(compute_gradient(pmap_combine), compute_gradient(combine), rtol=1e-4)
"""


def test_four_devices_give_the_result_of_one():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", ON_FOUR_DEVICES], env=environment, check=True)
