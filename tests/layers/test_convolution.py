import functools

import jax
import numpy as np
import pytest

from relnet_jax.layers import convolution
from relnet_jax.layers.compilation import jit_network


def assert_same_values_and_gradients(implementation, reference, *arrays):
    cotangent = np.random.default_rng(1).normal(size=jax.eval_shape(reference, *arrays).shape)

    def compute_values_and_gradients(function, *arrays):
        y, vjp = jax.vjp(function, *arrays)
        return y, function(*arrays), *vjp(np.float32(cotangent))

    actual = jit_network(functools.partial(compute_values_and_gradients, implementation))(*arrays)
    for a, b in zip(
        actual,
        jax.jit(functools.partial(compute_values_and_gradients, reference))(*arrays),
        strict=True,
    ):
        np.testing.assert_allclose(a, b, atol=5e-5 * np.abs(b).max())


@pytest.mark.parametrize(
    ("shape", "side", "outputs", "stride"),
    [
        ((2, 13, 10, 64), 3, 65, 1),  # Winograd, with partial tiles.
        ((3, 96, 96, 64), 3, 64, 1),  # Winograd, in several groups.
        ((2, 8, 12, 3), 7, 4, 2),
        ((2, 7, 9, 4), 3, 5, 2),
        ((2, 7, 8, 4), 1, 5, 2),
        ((2, 3, 4, 5, 2), 3, 3, 1),
    ],
)
def test_cpu_convolution_matches_xla(shape, side, outputs, stride):
    rng = np.random.default_rng(0)
    kernel = rng.standard_normal((*[side] * (len(shape) - 2), shape[-1], outputs), np.float32)
    implementation, reference = (
        functools.partial(convolve, stride=stride)
        for convolve in (convolution.convolve, convolution.xla_convolve)
    )
    assert_same_values_and_gradients(
        implementation, reference, rng.standard_normal(shape, np.float32), kernel
    )


@pytest.mark.parametrize("shape", [(2, 8, 6, 3), (1, 7, 5, 2)])
def test_cpu_max_pool_matches_xla_with_ties_and_negative_values(shape):
    x = np.float32(np.random.default_rng(0).integers(-3, 0, shape))
    assert_same_values_and_gradients(convolution.max_pool, convolution.xla_max_pool, x)
