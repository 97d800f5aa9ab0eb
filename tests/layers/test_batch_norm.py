import jax
import jax.numpy as jnp
import numpy as np
import pytest

from relnet_jax.layers.normalization import BatchNorm

RNG = np.random.default_rng(0)
VARIABLES = {
    "params": {"affine": np.float32([[2, 3, 4], [1, 0, -1]])},
    "batch_stats": {"moments": np.float32([[0, 0, 0], [1, 1, 1]])},
}


def apply_batch_norm(x, counts, variables=VARIABLES):
    y, updates = BatchNorm().apply(variables, x, True, counts, mutable="batch_stats")
    return y, updates["batch_stats"]["moments"]


@pytest.mark.parametrize("counts", [None, np.array([2, 0, 1, 3])])
def test_counts_act_as_repeated_rows_in_values_and_gradients(counts):
    x = RNG.normal(5, 2, (4, 2, 3)).astype(np.float32)
    repeats = np.ones(4, int) if counts is None else counts
    cotangent = RNG.normal(size=x.shape) * (repeats > 0)[:, None, None]

    def compute_reference(x, affine):
        repeated = jnp.repeat(x, repeats, axis=0)
        standardized = (x - repeated.mean((0, 1))) / jnp.sqrt(repeated.var((0, 1)) + 1e-5)
        return ((standardized * affine[0] + affine[1]) * cotangent).sum()

    def compute_actual(x, affine):
        return (
            apply_batch_norm(x, counts, VARIABLES | {"params": {"affine": affine}})[0] * cotangent
        ).sum()

    affine = VARIABLES["params"]["affine"]
    actual, expected = (
        jax.jit(jax.value_and_grad(function, (0, 1)))(x, affine)
        for function in (compute_actual, compute_reference)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), actual, expected)
    rows = np.repeat(x, repeats, axis=0).reshape(-1, 3)
    moments = [0.1 * rows.mean(0), 0.9 + 0.1 * rows.var(0, ddof=1)]
    np.testing.assert_allclose(apply_batch_norm(x, counts)[1], moments, rtol=1e-5)


def test_all_padding_batch_leaves_moments_unchanged():
    y, moments = apply_batch_norm(np.full((2, 3), np.nan, np.float32), np.zeros(2, bool))
    assert np.isfinite(y).all()
    np.testing.assert_array_equal(moments, VARIABLES["batch_stats"]["moments"])
