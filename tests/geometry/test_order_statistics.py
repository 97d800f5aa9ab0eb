import jax
import numpy as np

from relnet_jax.geometry.order_statistics import select_by_rank


def test_select_by_rank_ignores_padding_and_routes_the_gradient():
    values = np.float32([2.5, -np.inf, -1, 0, np.nan, -3, 1e-30])
    mask = np.array([1, 0, 1, 1, 0, 1, 1], bool)
    select_with_gradient = jax.jit(jax.value_and_grad(select_by_rank))
    for rank, index in enumerate([5, 2, 3, 6, 0]):
        value, gradient = select_with_gradient(values, mask, rank)
        assert value == values[index]
        np.testing.assert_array_equal(gradient, np.arange(7) == index)
