import jax
import numpy as np
import pytest

from relnet_jax.geometry.padding import masked_mean

VALUES = np.float32([[1, 2], [6, np.nan]])


@pytest.mark.parametrize(
    ("mask", "expected", "expected_gradient"),
    [
        ([[True, True], [True, False]], 3, [[1 / 3, 1 / 3], [1 / 3, 0]]),
        ([True, False], [1, 2], [[1, 1], [0, 0]]),
        ([[False, False], [False, False]], 0, [[0, 0], [0, 0]]),
    ],
)
def test_masked_mean_reduces_the_mask_axes_and_ignores_nan(mask, expected, expected_gradient):
    def sum_means(values):
        mean = masked_mean(values, np.array(mask))
        return mean.sum(), mean

    gradient, mean = jax.jit(jax.grad(sum_means, has_aux=True))(VALUES)

    np.testing.assert_allclose(mean, np.float32(expected), strict=True)
    np.testing.assert_allclose(gradient, expected_gradient)
